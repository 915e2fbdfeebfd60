// Package rig runs the programs that benchmarks measure.
package rig

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"time"
)

// A Server is a child process.
type Server struct {
	process *os.Process
	log     string
	exited  chan struct{}
}

// StartServer runs a command in dir, and waits until ready succeeds.
func StartServer(ctx context.Context, dir string, ready func() error, command ...string) (*Server, error) {
	log, err := os.Create(filepath.Join(dir, "server.log"))
	if err != nil {
		return nil, err
	}
	defer log.Close()
	cmd := exec.Command(command[0], command[1:]...)
	cmd.Dir, cmd.Stdout, cmd.Stderr = dir, log, log
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	s := &Server{process: cmd.Process, log: log.Name(), exited: make(chan struct{})}
	go func() {
		defer close(s.exited)
		_ = cmd.Wait() // Every server ends by being killed.
	}()
	if err := s.Await(ctx, ready); err != nil {
		s.Kill()
		return nil, err
	}
	return s, nil
}

// Await polls until check succeeds.
func (s *Server) Await(ctx context.Context, check func() error) error {
	// Asking is work for the server, so a long wait asks less often.
	for began := time.Now(); ; {
		err := check()
		if err == nil {
			return nil
		}
		select {
		case <-time.After(max(5*time.Millisecond, time.Since(began)/50)):
			continue
		case <-s.exited:
			err = errors.Join(errors.New("the server exited"), err)
		case <-ctx.Done():
			err = errors.Join(ctx.Err(), err)
		}
		log, _ := os.ReadFile(s.log)
		return fmt.Errorf("%w\n%s", err, log[max(0, len(log)-2000):])
	}
}

// Pid is that of the process.
func (s *Server) Pid() int { return s.process.Pid }

// Kill is kill -9. It may be called again.
func (s *Server) Kill() {
	_ = s.process.Kill()
	<-s.exited
}

// PeakMiB is the most memory that the server has had resident.
func (s *Server) PeakMiB() (float64, error) {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", s.process.Pid))
	if err != nil {
		return 0, err
	}
	_, rest, _ := bytes.Cut(status, []byte("VmHWM:"))
	var kiB float64
	_, err = fmt.Sscan(string(rest), &kiB)
	return kiB / 1024, err
}

// CPUSeconds is the processor time that a process has used.
func CPUSeconds(pid int) float64 {
	const ticksPerSecond = 100
	stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	var user, system float64
	if fields := bytes.Fields(stat); len(fields) > 14 {
		_, _ = fmt.Sscan(string(fields[13])+" "+string(fields[14]), &user, &system)
	}
	return (user + system) / ticksPerSecond
}

// FreeAddress returns a loopback address that nothing listens on.
func FreeAddress() (addr, port string, err error) {
	l, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		return "", "", err
	}
	return l.Addr().String(), strconv.Itoa(l.Addr().(*net.TCPAddr).Port), l.Close()
}

// Listening is a readiness check for servers that listen only once they are ready.
func Listening(addr string) func() error {
	return func() error {
		c, err := net.Dial("tcp", addr)
		if err != nil {
			return err
		}
		return c.Close()
	}
}

// Version returns the version that a program reports.
func Version(program string) (string, error) {
	out, err := exec.Command(program, "--version").Output()
	if err != nil {
		return "", fmt.Errorf("%s --version: %w", program, err)
	}
	return string(regexp.MustCompile(`\d+\.\d+\.\d+`).Find(out)), nil
}
