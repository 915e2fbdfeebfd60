package disk

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// Sync leaves out the file's times, which would cost a filesystem commit each call.
func (f osFile) Sync() error { return f.call("fdatasync", unix.Fdatasync) }

func (f osFile) Allocate(offset, length int64) error {
	err := f.call("fallocate", func(fd int) error { return unix.Fallocate(fd, 0, offset, length) })
	if errors.Is(err, errors.ErrUnsupported) {
		return nil
	}
	return err
}

func (f osFile) Uncache(end int64) { _ = unix.Fadvise(int(f.Fd()), 0, end, unix.FADV_DONTNEED) }

func (f osFile) call(op string, syscall func(fd int) error) error {
	for {
		switch err := syscall(int(f.Fd())); {
		case err == nil:
			return nil
		case !errors.Is(err, unix.EINTR):
			return &os.PathError{Op: op, Path: f.Name(), Err: err}
		}
	}
}
