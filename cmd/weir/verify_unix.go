//go:build unix

package main

import (
	"io/fs"
	"os"
	"syscall"
)

// ownedByUs is false only for the superuser in another's directory. Any other user
// who can write there is the one that the relay runs as.
func ownedByUs(info fs.FileInfo) bool {
	return os.Geteuid() != 0 || info.Sys().(*syscall.Stat_t).Uid == 0
}
