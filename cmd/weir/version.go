package main

import (
	"cmp"
	"fmt"
	"runtime"
	"runtime/debug"
)

type versionCommand struct{}

func (versionCommand) Run() error {
	var version string
	if info, ok := debug.ReadBuildInfo(); ok {
		version = info.Main.Version
	}
	_, err := fmt.Println("weir", cmp.Or(version, "(devel)"), runtime.Version(), runtime.GOOS+"/"+runtime.GOARCH)
	return err
}
