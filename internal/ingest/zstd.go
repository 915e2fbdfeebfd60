package ingest

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"sync"

	"github.com/klauspost/compress/zstd"

	"github.com/weirflow/weir"
)

// maxWindow is the most that RFC 9659 lets an HTTP sender ask of zstd.
const maxWindow = 8 << 20

var errZstdWindow = fmt.Errorf("%w: the zstd window is over the limit of 8 MiB", weir.ErrTooLarge)

// zstdFor goes by the first frame. Senders declare windows far larger than their bodies, and a
// later frame may ask for the largest. A small body needs no window but its own output.
func zstdFor(head []byte) (small, large decoder, _ error) {
	var frame zstd.Header
	_ = frame.Decode(head) // The decoder says what is wrong.
	switch {
	case frame.FrameContentSize > MaxBody:
		return small, large, errBodyTooLarge
	case frame.WindowSize > maxWindow:
		return small, large, errZstdWindow
	case frame.FrameContentSize <= smallBody:
		small = decoder{smallBody + smallBody/2, withSmallZstd}
	}
	return small, decoder{maxWindow + 1<<20, withZstd}, nil
}

var smallZstdDecoder = sync.OnceValues(func() (*zstd.Decoder, error) {
	return zstd.NewReader(nil, zstd.WithDecoderLowmem(true), zstd.WithDecoderMaxWindow(maxWindow), zstd.WithDecodeAllCapLimit(true))
})

func withSmallZstd(body *io.SectionReader, use func(io.Reader) error) error {
	z, err := smallZstdDecoder()
	if err != nil {
		return errSwells
	}
	in, out := getBuffer(roundUp(int(body.Size()))), getBuffer(smallBody)
	defer putBuffer(in)
	defer putBuffer(out)
	if _, err := io.ReadFull(body, (*in)[:body.Size()]); err != nil {
		return errSwells
	}
	plain, err := z.DecodeAll((*in)[:body.Size()], *out)
	if err != nil {
		return errSwells // The other decoder says what is wrong, if anything is.
	}
	return use(bytes.NewReader(plain))
}

var zstdDecoders weakPool[zstd.Decoder]

func withZstd(body *io.SectionReader, use func(io.Reader) error) (err error) {
	z := zstdDecoders.get()
	if z == nil {
		z, err = zstd.NewReader(nil, zstd.WithDecoderConcurrency(1), zstd.WithDecoderLowmem(true), zstd.WithDecoderMaxWindow(maxWindow))
		if err != nil {
			return err
		}
	}
	defer zstdDecoders.put(z)
	if err = z.Reset(body); err == nil {
		err = use(z)
	}
	if errors.Is(err, zstd.ErrWindowSizeExceeded) || errors.Is(err, zstd.ErrDecoderSizeExceeded) {
		return errZstdWindow
	}
	return err
}
