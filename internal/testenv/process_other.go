//go:build !linux

package testenv

import "os/exec"

// commandsIn returns a maker of commands that run in dir.
func commandsIn(dir string) (func(program string, args ...string) *exec.Cmd, error) {
	return func(program string, args ...string) *exec.Cmd {
		cmd := exec.Command(program, args...)
		cmd.Dir = dir
		return cmd
	}, nil
}
