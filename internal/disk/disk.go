// Package disk is the part of a filesystem that durable code needs, behind an
// interface so that tests can lose what was never synced.
package disk

import (
	"errors"
	"io"
	"io/fs"
	"path/filepath"
	"syscall"
)

// ErrLocked is returned by [FS.Lock] when the lock has another holder.
var ErrLocked = errors.New("in use by another process")

// FS is a filesystem. What it creates is private to its owner. A change to a
// directory is durable only after SyncDir.
type FS interface {
	// Open opens an existing file to read and write.
	Open(path string) (File, error)
	// Create opens a file to read and write, new or emptied.
	Create(path string) (File, error)
	Remove(path string) error
	Rename(from, to string) error
	Mkdir(dir string) error
	// List returns the names in dir, sorted.
	List(dir string) ([]string, error)
	SyncDir(dir string) error
	// Lock takes an exclusive lock, which ends with the process at the latest.
	Lock(path string) (io.Closer, error)
	Space(dir string) (Space, error)
}

// A File is an open file. A change to it is durable only after Sync.
type File interface {
	io.ReaderAt
	io.WriterAt
	io.Closer
	Size() (int64, error)
	Truncate(size int64) error
	// Allocate sets space aside for a range, where the system can.
	Allocate(offset, length int64) error
	Sync() error
	// Uncache hints that the synced bytes before end will not be read soon.
	Uncache(end int64)
}

// Space describes a filesystem, in bytes.
type Space struct {
	Free, Total int64
}

// Reserve is how much of the filesystem intake leaves free by default, so that
// there is room to deliver what was accepted.
func (s Space) Reserve() int64 { return min(256<<20, s.Total/8) }

// MakeDir durably creates dir and any missing parents.
func MakeDir(fsys FS, dir string) error {
	dir = filepath.Clean(dir)
	parent := filepath.Dir(dir)
	if _, err := fsys.List(dir); errors.Is(err, fs.ErrNotExist) && parent != dir {
		if err := MakeDir(fsys, parent); err != nil {
			return err
		}
		if err := fsys.Mkdir(dir); err != nil && !errors.Is(err, fs.ErrExist) {
			return err
		}
	}
	// Even if dir was there, the process that made it may have died before this
	// step. A parent that we could not have written to needs no sync.
	err := fsys.SyncDir(parent)
	if errors.Is(err, fs.ErrPermission) || errors.Is(err, syscall.EROFS) || errors.Is(err, syscall.EINVAL) {
		return nil
	}
	return err
}

// WriteFile durably creates a file with what write puts in it. After a crash
// the file is either whole or absent.
func WriteFile(fsys FS, path string, write func(io.Writer) error) error {
	temporary := path + ".tmp"
	file, err := fsys.Create(temporary)
	if err != nil {
		return err
	}
	if err = write(io.NewOffsetWriter(file, 0)); err == nil {
		err = file.Sync()
	}
	if err = errors.Join(err, file.Close()); err == nil {
		err = fsys.Rename(temporary, path)
	}
	if err != nil {
		_ = fsys.Remove(temporary) // If it stays, the next attempt empties it.
		return err
	}
	return fsys.SyncDir(filepath.Dir(path))
}
