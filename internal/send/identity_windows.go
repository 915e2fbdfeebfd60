package send

import (
	"io/fs"
	"os"

	"golang.org/x/sys/windows"
)

// openShared leaves others free to rename or delete the file, as os.Open does not.
func openShared(path string) (*os.File, error) {
	name, err := windows.UTF16PtrFromString(path)
	if err != nil {
		return nil, err
	}
	const everyone = windows.FILE_SHARE_READ | windows.FILE_SHARE_WRITE | windows.FILE_SHARE_DELETE
	h, err := windows.CreateFile(name, windows.GENERIC_READ, everyone, nil, windows.OPEN_EXISTING, windows.FILE_ATTRIBUTE_NORMAL, 0)
	if err != nil {
		return nil, &fs.PathError{Op: "open", Path: path, Err: err}
	}
	return os.NewFile(uintptr(h), path), nil
}

// identify needs no time of birth, since a file's index counts its own reuses.
func identify(file *os.File, _ fs.FileInfo) (id identity, deleted bool, _ error) {
	var info windows.ByHandleFileInformation
	err := windows.GetFileInformationByHandle(windows.Handle(file.Fd()), &info)
	return identity{Inode: uint64(info.FileIndexHigh)<<32 | uint64(info.FileIndexLow)}, info.NumberOfLinks == 0, err
}
