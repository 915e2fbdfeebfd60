// Package disktest is a filesystem in memory that knows what has been synced,
// and can lose the rest as a power cut would.
package disktest

import (
	"io"
	"io/fs"
	"maps"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"sync"
	"syscall"

	"github.com/weirflow/weir/internal/disk"
)

// An Op names an operation that changes the filesystem.
type Op string

// The operations that a hook sees.
const (
	Create   Op = "create"
	Remove   Op = "remove"
	Rename   Op = "rename"
	Mkdir    Op = "mkdir"
	SyncDir  Op = "syncdir"
	Write    Op = "write"
	Truncate Op = "truncate"
	Allocate Op = "allocate"
	Sync     Op = "sync"
)

// FS implements [disk.FS]. Paths are relative; "." always exists.
type FS struct {
	mu       sync.Mutex
	hook     func(Op, string) error
	visible  map[string]*inode
	durable  map[string]*inode
	locked   map[string]bool
	capacity int64
	read     int64
}

// New returns an empty filesystem of 64 GiB.
func New() *FS {
	return &FS{visible: map[string]*inode{}, durable: map[string]*inode{}, locked: map[string]bool{}, capacity: 64 << 30}
}

// SetHook has hook called before each change. An error from it fails the change.
func (f *FS) SetHook(hook func(op Op, path string) error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.hook = hook
}

// SetFree sets the free space, as another program filling or clearing the disk would.
func (f *FS) SetFree(free int64) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.capacity = f.used() + free
}

// BytesRead returns how much has been read from all files.
func (f *FS) BytesRead() int64 {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.read
}

// Kill returns the filesystem as the next process would find it if this one
// died now: all is visible, and what was not synced is still at risk.
func (f *FS) Kill() *FS {
	f.mu.Lock()
	defer f.mu.Unlock()
	after, copies := New(), map[*inode]*inode{}
	after.capacity = f.capacity
	copyInto := func(to, from map[string]*inode) {
		for path, node := range from {
			if copies[node] == nil {
				copies[node] = node.clone()
			}
			to[path] = copies[node]
		}
	}
	copyInto(after.visible, f.visible)
	copyInto(after.durable, f.durable)
	return after
}

// PowerCut returns the filesystem as it might be found after a power cut now.
// Each unsynced sector, size and directory entry survives with the given chance.
func (f *FS) PowerCut(rng *rand.Rand, chance float64) *FS {
	f.mu.Lock()
	defer f.mu.Unlock()
	survives := func() bool { return rng.Float64() < chance }
	after := New()
	after.capacity = f.capacity
	paths := slices.AppendSeq(slices.Collect(maps.Keys(f.visible)), maps.Keys(f.durable))
	slices.Sort(paths) // Parents come first, and a seed gives one result.
	for _, path := range slices.Compact(paths) {
		node := f.durable[path]
		if survives() {
			node = f.visible[path]
		}
		if node != nil && after.isDir(filepath.Dir(path)) {
			after.visible[path] = node.afterPowerCut(survives)
		}
	}
	after.durable = maps.Clone(after.visible)
	return after
}

func (f *FS) isDir(path string) bool {
	return path == "." || f.visible[path] != nil && f.visible[path].dir
}

func (f *FS) used() (bytes int64) {
	for _, node := range f.visible {
		bytes += int64(len(node.cached))
	}
	return bytes
}

// change runs the hook, and then apply with the hook's verdict.
func (f *FS) change(op Op, path string, apply func(fault error) error) error {
	f.mu.Lock()
	hook := f.hook
	f.mu.Unlock()
	var fault error
	if hook != nil {
		fault = hook(op, path)
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if err := apply(fault); err != nil {
		return &fs.PathError{Op: string(op), Path: path, Err: err}
	}
	return nil
}

// atomically is change for an operation that a fault leaves undone.
func (f *FS) atomically(op Op, path string, apply func() error) error {
	return f.change(op, path, func(fault error) error {
		if fault != nil {
			return fault
		}
		return apply()
	})
}

func (f *FS) add(path string, node *inode) error {
	switch {
	case !f.isDir(filepath.Dir(path)):
		return fs.ErrNotExist
	case f.used() >= f.capacity:
		return syscall.ENOSPC
	}
	f.visible[path] = node
	return nil
}

// Open implements [disk.FS].
func (f *FS) Open(path string) (disk.File, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.visible[path] == nil {
		return nil, &fs.PathError{Op: "open", Path: path, Err: fs.ErrNotExist}
	}
	return &file{fs: f, path: path, node: f.visible[path]}, nil
}

// Create implements [disk.FS].
func (f *FS) Create(path string) (disk.File, error) {
	err := f.atomically(Create, path, func() error {
		if node := f.visible[path]; node != nil {
			node.resize(0)
			return nil
		}
		return f.add(path, &inode{})
	})
	if err != nil {
		return nil, err
	}
	return f.Open(path)
}

// Mkdir implements [disk.FS].
func (f *FS) Mkdir(dir string) error {
	return f.atomically(Mkdir, dir, func() error {
		if f.isDir(dir) {
			return fs.ErrExist
		}
		return f.add(dir, &inode{dir: true})
	})
}

// Remove implements [disk.FS].
func (f *FS) Remove(path string) error {
	return f.atomically(Remove, path, func() error { return f.unlink(path) })
}

func (f *FS) unlink(path string) error {
	if f.visible[path] == nil {
		return fs.ErrNotExist
	}
	delete(f.visible, path)
	return nil
}

// Rename implements [disk.FS].
func (f *FS) Rename(from, to string) error {
	return f.atomically(Rename, from, func() error {
		if node := f.visible[from]; node != nil {
			f.visible[to] = node
		}
		return f.unlink(from)
	})
}

// List implements [disk.FS].
func (f *FS) List(dir string) (names []string, _ error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if !f.isDir(dir) {
		return nil, fs.ErrNotExist
	}
	for path := range f.visible {
		if filepath.Dir(path) == dir {
			names = append(names, filepath.Base(path))
		}
	}
	slices.Sort(names)
	return names, nil
}

// SyncDir implements [disk.FS].
func (f *FS) SyncDir(dir string) error {
	return f.atomically(SyncDir, dir, func() error {
		maps.DeleteFunc(f.durable, func(path string, _ *inode) bool { return filepath.Dir(path) == dir })
		for path, node := range f.visible {
			if filepath.Dir(path) == dir {
				f.durable[path] = node
			}
		}
		return nil
	})
}

// Space implements [disk.FS].
func (f *FS) Space(string) (disk.Space, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	return disk.Space{Free: max(f.capacity-f.used(), 0), Total: 64 << 30}, nil
}

// Lock implements [disk.FS].
func (f *FS) Lock(path string) (io.Closer, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.locked[path] {
		return nil, disk.ErrLocked
	}
	f.locked[path] = true
	return lock{f, path}, nil
}

type lock struct {
	fs   *FS
	path string
}

func (l lock) Close() error {
	l.fs.mu.Lock()
	defer l.fs.mu.Unlock()
	delete(l.fs.locked, l.path)
	return nil
}
