package testenv

import (
	"os"
	"os/exec"
	"os/user"
	"strconv"
	"syscall"
)

// commandsIn returns a maker of commands that run in dir and do not outlive this
// process. Root hands them and dir to nobody, since databases refuse to be root.
func commandsIn(dir string) (func(program string, args ...string) *exec.Cmd, error) {
	attributes := syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	if os.Geteuid() == 0 {
		nobody, err := user.Lookup("nobody")
		if err != nil {
			return nil, err
		}
		uid, gid := Must(strconv.Atoi(nobody.Uid)), Must(strconv.Atoi(nobody.Gid))
		if err := os.Chown(dir, uid, gid); err != nil {
			return nil, err
		}
		attributes.Credential = &syscall.Credential{Uid: uint32(uid), Gid: uint32(gid)}
	}
	return func(program string, args ...string) *exec.Cmd {
		cmd := exec.Command(program, args...)
		cmd.Dir, cmd.SysProcAttr = dir, &attributes
		return cmd
	}, nil
}
