package main

import "io/fs"

// ownedByUs is always true, since new files take the permissions of their directory.
func ownedByUs(fs.FileInfo) bool { return true }
