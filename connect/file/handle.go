package file

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"

	"github.com/weirflow/weir"
)

var errLocked = weir.Busy(0, errors.New("another writer has locked it"))

// A handle is a file open for appending. Tests put a failing disk behind it.
type handle interface {
	io.ReaderAt
	io.WriteCloser
	Stat() (fs.FileInfo, error)
	Sync() error
	Truncate(size int64) error
}

// openLocked opens or creates a file, and holds its advisory lock until it is
// closed. Without that, another sink's write in progress would look torn.
func openLocked(path string) (handle, error) {
	f, err := os.OpenFile(path, os.O_RDWR|os.O_APPEND|os.O_CREATE, 0o600)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("its directory does not exist: %w", err)
	} else if err != nil {
		return nil, err
	}
	locked, err := lock(f)
	if err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return locked, nil
}
