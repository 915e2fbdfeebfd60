package journal

import (
	"bufio"
	"errors"
	"io"
	"slices"
	"sync"
)

var readBuffers = sync.Pool{New: func() any { return bufio.NewReaderSize(nil, 128<<10) }}

// A scanner walks the frames of one segment, up to a byte limit.
type scanner struct {
	file  io.ReaderAt
	salt  salt
	limit int64
	at    position // where the next frame begins
	in    *bufio.Reader
}

func newScanner(file io.ReaderAt, s salt, from position, limit int64) *scanner {
	sc := &scanner{file: file, salt: s, limit: limit, in: readBuffers.Get().(*bufio.Reader)}
	sc.seek(from)
	return sc
}

func (s *scanner) release() {
	s.in.Reset(nil)
	readBuffers.Put(s.in)
}

func (s *scanner) seek(to position) {
	s.at = to
	s.in.Reset(io.NewSectionReader(s.file, to.Byte, max(s.limit-to.Byte, 0)))
}

// peek returns the header of the next frame, or errInvalid if there is none.
func (s *scanner) peek() (frame, error) {
	header, err := s.in.Peek(frameHeaderSize)
	if err != nil {
		return frame{}, invalidIfShort(err)
	}
	f, ok := parseFrame(header, s.salt, s.at.Byte)
	if !ok || f.offset != s.at.Offset || s.after(f).Byte > s.limit {
		return frame{}, errInvalid
	}
	return f, nil
}

func (s *scanner) after(f frame) position {
	return position{s.at.Byte + frameHeaderSize + int64(f.length), f.offset + uint64(f.count)}
}

// skip passes the frame that peek returned.
func (s *scanner) skip(f frame) {
	if n := frameHeaderSize + f.length; n <= s.in.Buffered() {
		_, _ = s.in.Discard(n) // Cannot fail within what is buffered.
		s.at = s.after(f)
	} else {
		s.seek(s.after(f))
	}
}

// read fills payload from the frame that peek returned, and passes the frame.
// After an error the scanner is still at that frame.
func (s *scanner) read(f frame, payload []byte) error {
	_, _ = s.in.Discard(frameHeaderSize) // Cannot fail after peek.
	_, err := io.ReadFull(s.in, payload)
	if err == nil && checksum(payload) != f.checksum {
		err = errInvalid
	}
	if err != nil {
		s.seek(s.at)
		return invalidIfShort(err)
	}
	s.at = s.after(f)
	return nil
}

// next reads the next frame, reusing the memory of payload.
func (s *scanner) next(payload *[]byte) (frame, error) {
	f, err := s.peek()
	if err != nil {
		return f, err
	}
	*payload = slices.Grow((*payload)[:0], f.length)[:f.length]
	return f, s.read(f, *payload)
}

// resync moves from an invalid frame to the next valid header. If there is none
// it moves to the limit, where the offset is known to be end.
func (s *scanner) resync(end uint64) error {
	for at := s.at.Byte; ; at++ {
		header, err := s.in.Peek(frameHeaderSize)
		if errors.Is(err, io.EOF) {
			s.seek(position{s.limit, end})
			return nil
		} else if err != nil {
			return err
		}
		if f, ok := parseFrame(header, s.salt, at); ok && f.offset > s.at.Offset && f.offset < end {
			s.at = position{at, f.offset}
			return nil
		}
		_, _ = s.in.Discard(1) // Cannot fail after Peek.
	}
}

func invalidIfShort(err error) error {
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return errInvalid
	}
	return err
}
