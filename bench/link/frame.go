package main

import (
	"bufio"
	"encoding/binary"
	"fmt"
	"io"
	"time"

	"golang.org/x/sys/unix"
)

// A frame is its size (4 bytes), its kind (1), its place among its kind (4), the
// time at which it was sent (8) and padding.
const (
	smallFrame = 64
	bulkFrame  = 16 << 10

	controlKind = 0
	bulkKind    = 1
)

// monotonic is the clock that all processes share. It is Java's nanoTime.
func monotonic() time.Duration {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_MONOTONIC, &now)
	return time.Duration(now.Nano())
}

// A framer makes the frames of one kind, each in the same buffer.
type framer struct {
	frame []byte
	made  uint32
}

func newFramer(size int, kind byte) *framer {
	frame := make([]byte, size)
	binary.BigEndian.PutUint32(frame, uint32(size))
	frame[4] = kind
	return &framer{frame: frame}
}

func (f *framer) next() []byte {
	binary.BigEndian.PutUint32(f.frame[5:], f.made)
	f.made++
	return f.frame
}

// cut returns a next frame that is shorter than the buffer.
func (f *framer) cut(size int) []byte {
	binary.BigEndian.PutUint32(f.frame, uint32(size))
	return f.next()[:size]
}

func (f *framer) stamped() []byte {
	binary.BigEndian.PutUint64(f.frame[9:], uint64(monotonic()))
	return f.next()
}

// A frameReader checks that the frames of each kind arrive once each and in order.
type frameReader struct {
	in   *bufio.Reader
	seen [2]uint32
	size int // Of the last frame.
}

func newFrameReader(r io.Reader) *frameReader {
	return &frameReader{in: bufio.NewReaderSize(r, 256<<10)}
}

func (r *frameReader) next() (kind byte, sent time.Duration, err error) {
	head, err := r.in.Peek(smallFrame)
	if err != nil {
		return 0, 0, err
	}
	size, kind, place := binary.BigEndian.Uint32(head), head[4], binary.BigEndian.Uint32(head[5:])
	if kind > bulkKind || place != r.seen[kind] {
		return 0, 0, fmt.Errorf("frame %d of kind %d arrived after %v", place, kind, r.seen)
	}
	r.seen[kind]++
	sent = time.Duration(binary.BigEndian.Uint64(head[9:]))
	r.size, err = r.in.Discard(int(size))
	return kind, sent, err
}
