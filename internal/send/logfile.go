package send

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"time"
)

// markSize is how much of each end of some bytes stands for them all.
const markSize = 1024

// An identity stays with a file when it is renamed. Born tells a file from an
// earlier one with the same inode, and is zero where the system does not say.
type identity struct {
	Inode uint64 `json:"inode,string"`
	Born  int64  `json:"born,string"`
}

// A handle is an open regular file, as it was when last looked at.
type handle struct {
	file     *os.File
	id       identity
	size     int64
	modified time.Time
	deleted  bool
}

var errNotRegular = errors.New("only a regular file can be followed")

func openHandle(path string) (*handle, error) {
	// Looked at first, since opening a named pipe would block.
	if info, err := os.Stat(path); err != nil {
		return nil, err
	} else if !info.Mode().IsRegular() {
		return nil, errNotRegular
	}
	file, err := openShared(path)
	if err != nil {
		return nil, err
	}
	h := &handle{file: file}
	if err := h.look(); err != nil {
		file.Close()
		return nil, err
	}
	return h, nil
}

func (h *handle) look() error {
	info, err := h.file.Stat()
	if err != nil {
		return err
	}
	h.size, h.modified = info.Size(), info.ModTime()
	if h.id, h.deleted, err = identify(h.file, info); err != nil {
		return &fs.PathError{Op: "stat", Path: h.file.Name(), Err: err}
	}
	return nil
}

func (h *handle) close() {
	if h != nil {
		h.file.Close()
	}
}

// read returns what there is of a range.
func (h *handle) read(from, length int64) ([]byte, error) {
	b := make([]byte, max(length, 0))
	n, err := h.file.ReadAt(b, from)
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return b[:n], err
}

// marks stand for the first Offset bytes of a file.
type marks struct {
	Offset int64  `json:"offset"`
	Head   []byte `json:"head"`
	Tail   []byte `json:"tail"`
}

// marksAt returns the marks of the file up to an offset.
func (h *handle) marksAt(offset int64) (marks, error) {
	n := min(offset, markSize)
	head, headErr := h.read(0, n)
	tail, tailErr := h.read(offset-n, n)
	return marks{offset, head, tail}, errors.Join(headErr, tailErr)
}

// has reports whether the file begins with the bytes that m stands for.
func (h *handle) has(m marks) (bool, error) {
	own, err := h.marksAt(m.Offset)
	return bytes.Equal(own.Head, m.Head) && bytes.Equal(own.Tail, m.Tail), err
}

// extend moves m past the bytes that follow it.
func (m *marks) extend(raw []byte) {
	m.Offset += int64(len(raw))
	m.Head = append(m.Head, raw[:min(len(raw), markSize-len(m.Head))]...)
	m.Tail = append(m.Tail, raw[max(len(raw)-markSize, 0):]...)
	m.Tail = bytes.Clone(m.Tail[max(len(m.Tail)-markSize, 0):])
}

// short reports whether m may be no more than a banner, which other files share.
func (m *marks) short() bool { return m.Offset < markSize }

func (m *marks) digest() string {
	return fmt.Sprintf("%.12x", sha256.Sum256(fmt.Appendf(nil, "%d %s %s", m.Offset, m.Head, m.Tail)))
}

// A logFile is one of the files that have been at a followed path.
type logFile struct {
	ID identity `json:"id"`
	// Read is what has been turned into requests, and Syntax is how that ended.
	Read   marks  `json:"read"`
	Syntax syntax `json:"syntax"`
	// Rotated is set once it is no longer the file at the path.
	Rotated bool `json:"rotated"`

	handle  *handle   // nil until it is found
	drained int64     // the size at which it had no more whole events
	held    bool      // what it had then was the beginning of one
	active  time.Time // when it was last seen to change, or found
}

func (f *logFile) use(h *handle) {
	f.handle.close()
	f.handle, f.ID, f.drained, f.active = h, h.id, -1, time.Now()
}
