package testenv

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"
)

// A Daemon is a server's process, with its files in a temporary directory.
type Daemon struct {
	dir     string
	command func() *exec.Cmd
	ready   func() error
	crash   os.Signal

	process *os.Process
	exited  chan struct{}
}

func untilTestEnds[S io.Closer](t testing.TB, start func() (S, error)) S {
	t.Helper()
	s, err := start()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := s.Close(); err != nil {
			t.Error(err)
		}
	})
	return s
}

// Start starts a server that was killed, and waits until it answers.
func (d *Daemon) Start() error {
	log, err := os.Create(filepath.Join(d.dir, "server.log"))
	if err != nil {
		return err
	}
	defer log.Close()
	cmd, exited := d.command(), make(chan struct{})
	cmd.Stdout, cmd.Stderr = log, log
	if err := cmd.Start(); err != nil {
		return err
	}
	d.process, d.exited = cmd.Process, exited
	go func() {
		defer close(exited)
		_ = cmd.Wait() // It ends by being killed.
	}()
	for timeout := time.After(3 * time.Minute); ; {
		if err = d.ready(); err == nil {
			return nil
		}
		select {
		case <-time.After(20 * time.Millisecond):
			continue
		case <-exited:
		case <-timeout:
		}
		return fmt.Errorf("%s did not start: %w\n%s", cmd.Path, err, Must(os.ReadFile(log.Name())))
	}
}

// Pid is that of the server's process.
func (d *Daemon) Pid() int { return d.process.Pid }

// Signal sends the server a signal, to freeze or thaw it for example.
func (d *Daemon) Signal(signal os.Signal) error { return d.process.Signal(signal) }

// Kill crashes the server, so that its next start has to recover.
func (d *Daemon) Kill() {
	if d.process != nil {
		_ = d.Signal(d.crash) // It may be dead already.
		<-d.exited
	}
}

// Close kills the server and removes its files.
func (d *Daemon) Close() error {
	d.Kill()
	return os.RemoveAll(d.dir)
}
