package disk

import (
	"errors"
	"os"

	"golang.org/x/sys/windows"
)

// IsFull reports whether err comes from a lack of space or quota.
func IsFull(err error) bool {
	return errors.Is(err, windows.ERROR_DISK_FULL) || errors.Is(err, windows.ERROR_HANDLE_DISK_FULL)
}

// SyncDir does nothing: Windows cannot sync a directory, and NTFS logs changes to one.
func (osFS) SyncDir(string) error { return nil }

func (osFS) Space(dir string) (Space, error) {
	path, err := windows.UTF16PtrFromString(dir)
	if err != nil {
		return Space{}, err
	}
	var free, total uint64
	if err := windows.GetDiskFreeSpaceEx(path, &free, &total, nil); err != nil {
		return Space{}, &os.PathError{Op: "GetDiskFreeSpaceEx", Path: dir, Err: err}
	}
	return Space{Free: int64(free), Total: int64(total)}, nil
}
