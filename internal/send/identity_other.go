//go:build unix && !linux

package send

import (
	"io/fs"
	"os"
	"syscall"
)

var openShared = os.Open

func identify(_ *os.File, info fs.FileInfo) (id identity, deleted bool, _ error) {
	stat := info.Sys().(*syscall.Stat_t)
	return identity{Inode: stat.Ino}, stat.Nlink == 0, nil
}
