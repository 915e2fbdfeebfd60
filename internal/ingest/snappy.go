package ingest

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"

	"github.com/klauspost/compress/s2"

	"github.com/weirflow/weir"
)

// snappyFor tells the two forms apart by their opening, since senders call both "snappy".
func snappyFor(head []byte) (small, large decoder, _ error) {
	const frame = 64 << 10
	if bytes.HasPrefix(head, []byte("\xff\x06\x00\x00sNaPpY")) {
		return always(decoder{4 * frame, func(body *io.SectionReader, use func(io.Reader) error) error {
			return use(s2.NewReader(body, s2.ReaderMaxBlockSize(frame)))
		}})(head)
	}
	size, width := binary.Uvarint(head)
	if width <= 0 {
		return small, large, &unreadableError{errSnappy}
	} else if size > MaxBody {
		return small, large, errBodyTooLarge
	}
	window := roundUp(int(min(size, maxWindow)))
	large = decoder{window, func(body *io.SectionReader, use func(io.Reader) error) error {
		in := bufio.NewReader(io.NewSectionReader(body, int64(width), body.Size()))
		ring := getBuffer(window)
		defer putBuffer(ring)
		return use(&snappyBlock{in: in, size: int(size), window: (*ring)[:window]})
	}}
	if size <= smallBody {
		small = large
	}
	return small, large, nil
}

var errSnappy = errors.New("snappy: corrupt input")

// A snappyBlock reads the unframed form through a window. Libraries hold all of it at once.
type snappyBlock struct {
	in         *bufio.Reader
	window     []byte // a ring, whose length is a power of two
	made, size int
	// What is left of the element being read: a copy from so far back, or at zero a literal.
	length, back int
}

func (b *snappyBlock) Read(p []byte) (n int, err error) {
	mask := len(b.window) - 1
	for n < len(p) && b.made < b.size {
		if b.length == 0 {
			if err := b.nextElement(); err != nil {
				return n, err
			}
		}
		piece := b.window[b.made&mask:]
		piece = piece[:min(len(piece), b.length, len(p)-n)]
		if from := b.window[(b.made-b.back)&mask:]; min(b.back, len(from)) >= len(piece) {
			copy(piece, from)
		} else if b.back > 0 {
			for i := range piece { // A copy may overlap itself.
				piece[i] = b.window[(b.made+i-b.back)&mask]
			}
		} else if _, err := io.ReadFull(b.in, piece); err != nil {
			return n, errSnappy
		}
		n, b.made, b.length = n+copy(p[n:], piece), b.made+len(piece), b.length-len(piece)
	}
	if b.made == b.size {
		if _, err = b.in.Peek(1); err == nil {
			err = errSnappy
		}
	}
	return n, err
}

func (b *snappyBlock) nextElement() error {
	head, _ := b.in.Peek(5) // The last element may be shorter.
	var padded [5]byte
	copy(padded[:], head)
	tag, operand := uint64(padded[0]), uint64(binary.LittleEndian.Uint32(padded[1:]))
	length, back, width := tag>>2+1, uint64(0), 0
	switch tag & 3 {
	case 0:
		if length > 60 {
			width = int(length - 60)
			length = operand&(1<<(8*width)-1) + 1
		}
	case 1:
		length, back, width = tag>>2&7+4, tag>>5<<8|operand&0xff, 1
	case 2:
		back, width = operand&0xffff, 2
	case 3:
		back, width = operand, 4
	}
	if _, err := b.in.Discard(1 + width); err != nil || length > uint64(b.size-b.made) || back > uint64(b.made) || back == 0 && tag&3 != 0 {
		return errSnappy
	} else if back > uint64(len(b.window)) {
		return fmt.Errorf("%w: the snappy window is over the limit of 8 MiB", weir.ErrTooLarge)
	}
	b.length, b.back = int(length), int(back)
	return nil
}
