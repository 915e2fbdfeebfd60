package main

import (
	"cmp"
	"fmt"
	"runtime"
	"runtime/debug"
)

// version is stamped by scripts/release. Other builds have their module's.
var version string

type versionCommand struct{}

func (versionCommand) Run() error {
	var module string
	if info, ok := debug.ReadBuildInfo(); ok {
		module = info.Main.Version
	}
	_, err := fmt.Println("weir", cmp.Or(version, module, "(devel)"), runtime.Version(), runtime.GOOS+"/"+runtime.GOARCH)
	return err
}
