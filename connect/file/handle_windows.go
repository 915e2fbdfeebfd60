package file

import (
	"errors"
	"io/fs"
	"math"
	"os"

	"golang.org/x/sys/windows"
)

func lock(f *os.File) (handle, error) {
	// Locks here keep readers out too, so this one covers a byte that no file has.
	beyond := windows.Overlapped{OffsetHigh: math.MaxInt32}
	const flags = windows.LOCKFILE_EXCLUSIVE_LOCK | windows.LOCKFILE_FAIL_IMMEDIATELY
	err := windows.LockFileEx(windows.Handle(f.Fd()), flags, 0, 1, 0, &beyond)
	if errors.Is(err, windows.ERROR_LOCK_VIOLATION) {
		return nil, errLocked
	}
	return appendOnly{f}, os.NewSyscallError("LockFileEx", err)
}

// appendOnly is a file whose handle may not truncate it. Its name is as good,
// since an open file can be neither renamed nor removed.
type appendOnly struct{ *os.File }

func (f appendOnly) Truncate(size int64) error { return os.Truncate(f.Name(), size) }

func unlinked(fs.FileInfo) bool { return false }
