package ingest

import (
	"bufio"
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"os"
	"time"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/limit"
)

const (
	// minBuffer is not charged to the budget: it is part of a connection's cost.
	minBuffer = 4 << 10
	// fileBuffer is what a spool that is on disk writes through, if it can get it.
	fileBuffer = 64 << 10
)

// A spool holds bytes in memory if the budget has room this instant, and in a
// temporary file if not. Because it never waits for memory, no mix of requests
// can deadlock, and one client's slowness cannot stop another.
type spool struct {
	intake   *Intake
	priority limit.Priority
	expect   int      // the likely size, or zero
	buf      []byte   // everything, or with a file what is not yet written to it
	pooled   *[]byte  // where buf came from
	file     *os.File // nil while all is in memory
	written  int64
	longest  int // of its records
}

func (s *spool) size() int64 { return s.written + int64(len(s.buf)) }

func charge(capacity int) int64 {
	if capacity <= minBuffer {
		return 0
	}
	return int64(capacity)
}

// resize moves the contents to a buffer of that size, if the budget allows.
func (s *spool) resize(size int) bool {
	if n := charge(size); n > 0 && !s.intake.holding.tryTake(s.priority, n) {
		return false
	}
	pooled := getBuffer(size)
	buf := append(*pooled, s.buf...)
	s.dropBuffer()
	s.buf, s.pooled = buf, pooled
	return true
}

func (s *spool) dropBuffer() {
	if n := charge(cap(s.buf)); n > 0 {
		s.intake.holding.give(s.priority, n)
	}
	if s.buf != nil {
		putBuffer(s.pooled)
		s.buf, s.pooled = nil, nil
	}
}

// makeRoom leaves at least a byte free in buf. Memory grows with what has really
// arrived, not with what a sender announces.
func (s *spool) makeRoom() error {
	if len(s.buf) < cap(s.buf) {
		return nil
	}
	if s.file == nil {
		size := roundUp(8 * cap(s.buf))
		if s.expect >= cap(s.buf) {
			size = min(size, roundUp(s.expect+1))
		}
		if (size == minBuffer || size <= s.intake.holding.total/4) && s.resize(size) {
			return nil
		}
	}
	if err := s.flush(); err != nil {
		return err
	}
	if cap(s.buf) != fileBuffer && !s.resize(fileBuffer) && cap(s.buf) > minBuffer {
		s.resize(minBuffer)
	}
	return nil
}

func (s *spool) flush() error {
	const lookEvery = 1 << 20
	if s.file == nil || s.written/lookEvery != s.size()/lookEvery {
		if err := CheckDisk(s.intake.dir, s.priority, lookEvery); err != nil {
			return err
		}
	}
	if s.file == nil {
		file, err := os.CreateTemp(s.intake.dir, "")
		if err != nil {
			return weir.Busy(time.Second, err)
		}
		s.file = file
	}
	if _, err := s.file.Write(s.buf); err != nil {
		return weir.Busy(time.Second, err)
	}
	s.written, s.buf = s.size(), s.buf[:0]
	return nil
}

// fill reads r to its end, or fails as soon as it passes [MaxBody] or the most that is expected.
func (s *spool) fill(r io.Reader, most int64) error {
	for {
		if err := s.makeRoom(); err != nil {
			return err
		}
		n, err := r.Read(s.buf[len(s.buf):cap(s.buf)])
		s.buf = s.buf[:len(s.buf)+n]
		switch {
		case s.size() > MaxBody:
			return errBodyTooLarge
		case s.size() > most:
			return errSwells
		case err == io.EOF:
			return nil
		case err != nil:
			return &unreadableError{err}
		}
	}
}

func (s *spool) write(p []byte) error {
	for len(p) > 0 {
		if err := s.makeRoom(); err != nil {
			return err
		}
		n := copy(s.buf[len(s.buf):cap(s.buf)], p)
		s.buf, p = s.buf[:len(s.buf)+n], p[n:]
	}
	return nil
}

// finish ends the writing. What is on disk then holds no memory.
func (s *spool) finish() error {
	if s.file == nil {
		return nil
	}
	defer s.dropBuffer()
	return s.flush()
}

// section reads part of a finished spool.
func (s *spool) section(start, end int64) *io.SectionReader {
	if s.file != nil {
		return io.NewSectionReader(s.file, start, end-start)
	}
	return io.NewSectionReader(bytes.NewReader(s.buf), start, end-start)
}

// release frees what the spool holds, and leaves it empty.
func (s *spool) release() {
	s.dropBuffer()
	if s.file != nil {
		s.file.Close()
		os.Remove(s.file.Name())
	}
	*s = spool{intake: s.intake, priority: s.priority, expect: s.expect}
}

const lengthSize = 4

// add appends a record: a length, and then the parts.
func (s *spool) add(head, tail []byte) error {
	n := len(head) + len(tail)
	s.longest = max(s.longest, n)
	if cap(s.buf)-len(s.buf) >= lengthSize+n {
		s.buf = append(append(binary.LittleEndian.AppendUint32(s.buf, uint32(n)), head...), tail...)
		return nil
	}
	var length [lengthSize]byte
	binary.LittleEndian.PutUint32(length[:], uint32(n))
	return errors.Join(s.write(length[:]), s.write(head), s.write(tail))
}

// records yields what add put in a finished spool. Each is valid until the next.
func (s *spool) records(yield func([]byte, error) bool) {
	if s.file != nil {
		s.fileRecords(yield)
		return
	}
	for rest := s.buf; len(rest) > 0; {
		end := lengthSize + int(binary.LittleEndian.Uint32(rest))
		if !yield(rest[lengthSize:end], nil) {
			return
		}
		rest = rest[end:]
	}
}

func (s *spool) fileRecords(yield func([]byte, error) bool) {
	size := roundUp(max(lengthSize+s.longest, fileBuffer))
	// Holders of this budget wait for nothing but the disk, so the wait is short.
	reading := job{s.priority, int64(size), s.written > smallBody}
	_ = s.intake.rereading.begin(reading, context.Background)
	defer s.intake.rereading.end(reading)
	buf := getBuffer(size)
	defer putBuffer(buf)

	in := bufio.NewScanner(s.section(0, s.written))
	in.Buffer(*buf, size)
	in.Split(func(data []byte, _ bool) (advance int, record []byte, _ error) {
		if len(data) >= lengthSize {
			if end := lengthSize + int(binary.LittleEndian.Uint32(data)); end <= len(data) {
				return end, data[lengthSize:end], nil
			}
		}
		return 0, nil, nil
	})
	for in.Scan() {
		if !yield(in.Bytes(), nil) {
			return
		}
	}
	if err := in.Err(); err != nil {
		yield(nil, err)
	}
}
