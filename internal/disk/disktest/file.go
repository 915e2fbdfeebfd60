package disktest

import (
	"bytes"
	"maps"
	"slices"
	"syscall"
)

// sector is the unit that a disk writes whole or not at all.
const sector = 512

type inode struct {
	dir    bool
	cached []byte       // what reads see
	stored []byte       // what the disk has
	dirty  map[int]bool // sectors that the next sync writes
}

func (n *inode) clone() *inode {
	return &inode{dir: n.dir, cached: bytes.Clone(n.cached), stored: bytes.Clone(n.stored), dirty: maps.Clone(n.dirty)}
}

func resized(b []byte, size int) []byte {
	if size <= len(b) {
		return b[:size]
	}
	return append(b, make([]byte, size-len(b))...)
}

func (n *inode) resize(size int) {
	if size < len(n.cached) {
		n.soil(size, len(n.cached)) // If the file grows again, this reads as zeros.
	}
	n.cached = resized(n.cached, size)
}

func (n *inode) soil(from, to int) {
	if n.dirty == nil {
		n.dirty = map[int]bool{}
	}
	for s := from / sector; s*sector < to; s++ {
		n.dirty[s] = true
	}
}

// writeBack copies the size, and each dirty sector, to the disk if chosen says so.
func (n *inode) writeBack(chosen func() bool) {
	if chosen() {
		n.stored = resized(n.stored, len(n.cached))
	}
	end := min(len(n.cached), len(n.stored))
	for _, s := range slices.Sorted(maps.Keys(n.dirty)) {
		if from := s * sector; from < end && chosen() {
			copy(n.stored[from:], n.cached[from:min(from+sector, end)])
		}
	}
	n.dirty = nil
}

func (n *inode) afterPowerCut(survives func() bool) *inode {
	after := n.clone()
	after.writeBack(survives)
	after.cached = bytes.Clone(after.stored)
	return after
}

type file struct {
	fs   *FS
	path string
	node *inode
}

func (f *file) Close() error { return nil }

func (f *file) Uncache(int64) {}

func (f *file) Size() (int64, error) {
	f.fs.mu.Lock()
	defer f.fs.mu.Unlock()
	return int64(len(f.node.cached)), nil
}

func (f *file) ReadAt(p []byte, offset int64) (int, error) {
	f.fs.mu.Lock()
	defer f.fs.mu.Unlock()
	n, err := bytes.NewReader(f.node.cached).ReadAt(p, offset)
	f.fs.read += int64(n)
	return n, err
}

func (f *file) grow(size int64) error {
	if more := size - int64(len(f.node.cached)); more > 0 {
		if f.fs.used()+more > f.fs.capacity {
			return syscall.ENOSPC
		}
		f.node.resize(int(size))
	}
	return nil
}

// WriteAt writes half of p if it is given a fault.
func (f *file) WriteAt(p []byte, offset int64) (n int, _ error) {
	err := f.fs.change(Write, f.path, func(fault error) error {
		if fault != nil {
			p = p[:len(p)/2]
		}
		if err := f.grow(offset + int64(len(p))); err != nil {
			return err
		}
		n = copy(f.node.cached[offset:], p)
		f.node.soil(int(offset), int(offset)+n)
		return fault
	})
	return n, err
}

func (f *file) Allocate(offset, length int64) error {
	return f.fs.atomically(Allocate, f.path, func() error { return f.grow(offset + length) })
}

func (f *file) Truncate(size int64) error {
	return f.fs.atomically(Truncate, f.path, func() error {
		f.node.resize(int(size))
		return nil
	})
}

// Sync, given a fault, does as Linux does: the sectors stay readable and are
// marked clean, so a later Sync succeeds without writing them.
func (f *file) Sync() error {
	return f.fs.change(Sync, f.path, func(fault error) error {
		f.node.writeBack(func() bool { return fault == nil })
		return fault
	})
}
