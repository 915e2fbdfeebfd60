package sqlite

import (
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"strings"
)

// files are what a connection has open: the database, its write-ahead log and
// the log's index. SQLite goes on writing to them after they lose their names.
type files struct {
	db, wal, shm file
	target       string // The database's path with links followed.
}

// A file is a path and what was there.
type file struct {
	path string
	info fs.FileInfo
}

func (f file) inPlace() bool {
	now, err := os.Stat(f.path)
	return err == nil && os.SameFile(f.info, now)
}

// createFiles creates the database if it is missing. The driver would make it
// readable by everyone.
func createFiles(path string) (*files, error) {
	db, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o600)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("its directory does not exist: %w", err)
	} else if err != nil {
		return nil, err
	}
	defer db.Close()
	info, err := db.Stat()
	if err != nil {
		return nil, err
	}
	if !info.Mode().IsRegular() {
		return nil, errors.New("not a regular file")
	}
	target, err := filepath.EvalSymlinks(path)
	if err != nil {
		return nil, err
	}
	return &files{db: file{path, info}, wal: file{path: target + "-wal"}, shm: file{path: target + "-shm"}, target: target}, nil
}

// uri names the database to the driver, and has the log take its permissions.
func (f *files) uri() string {
	path := strings.ReplaceAll(url.QueryEscape(f.target), "+", "%20")
	return "file:" + path + "?modeof=" + path
}

// noteSidecars records the log and its index, once SQLite has opened them.
func (f *files) noteSidecars() (err error) {
	if f.wal.info, err = os.Stat(f.wal.path); err != nil {
		return err
	}
	if f.shm.info, err = os.Stat(f.shm.path); err != nil {
		return err
	}
	// The driver's modeof leaves out the index. It holds no rows, and only its
	// owner may change it, so a refusal is no reason to stop.
	_ = os.Chmod(f.shm.path, f.db.info.Mode().Perm())
	return nil
}

func (f *files) inPlace() bool { return f.db.inPlace() && f.wal.inPlace() && f.shm.inPlace() }

// walTakenOver reports whether another program has put its own log at the path.
func (f *files) walTakenOver() bool {
	_, err := os.Stat(f.wal.path)
	return err == nil && !f.wal.inPlace()
}

// removeOrphans removes the log and index that a moved database left behind.
func (f *files) removeOrphans() (err error) {
	if f.db.inPlace() {
		return nil
	}
	for _, sidecar := range []file{f.wal, f.shm} {
		if sidecar.inPlace() {
			err = errors.Join(err, os.Remove(sidecar.path))
		}
	}
	return err
}
