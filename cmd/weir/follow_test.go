package main

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	. "github.com/weirflow/weir/internal/testenv"
)

// follow starts weir send --follow into the stream s.
func (p *process) follow(files ...string) (*exec.Cmd, *bytes.Buffer) {
	var stdout bytes.Buffer
	cmd := exec.CommandContext(p.T.Context(), binary, append([]string{"send", "--follow", "--state", "state", "--to", p.Address, "--stream", "s"}, files...)...)
	cmd.Dir, cmd.Stdout = p.dir, &stdout
	Equal(p.T, "error", cmd.Start(), nil)
	return cmd, &stdout
}

func (p *process) awaitAccepted(stream string, least int) {
	p.T.Helper()
	Eventually(p.T, fmt.Sprint(least, " events are accepted"), func() bool { return p.Status().Streams[stream].Accepted >= uint64(least) })
}

func TestFollowThroughKillsAndRotations(t *testing.T) {
	t.Parallel()
	p := newProcess(t, "").start()
	path := filepath.Join(p.dir, "app.log")
	var want []string
	write := func(count int) {
		file := Must(os.OpenFile(path, os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o600))
		defer file.Close()
		from := len(want)
		for range count {
			want = append(want, fmt.Sprintf(`{"n":%d,"text":"%200s"}`, len(want), "."))
		}
		Must(file.WriteString(strings.Join(want[from:], "\n") + "\n"))
	}

	for round := range 6 {
		before := int(p.Status().Streams["s"].Accepted)
		cmd, _ := p.follow("app.log")
		write(8000)
		p.awaitAccepted("s", before+1)
		if round%3 == 2 {
			p.kill()
			p.start()
		}
		Equal(t, "error", cmd.Process.Kill(), nil)
		_ = cmd.Wait() // It was killed.

		if rotated := fmt.Sprint(path, "-2026010", round); round%2 == 0 {
			Equal(t, "error", os.Rename(path, rotated), nil)
		} else {
			WriteFile(t, p.dir, filepath.Base(rotated), string(Must(os.ReadFile(path))))
			Equal(t, "error", os.Truncate(path, 0), nil)
		}
	}

	cmd, stdout := p.follow("app.log")
	write(1)
	p.awaitAccepted("s", len(want))
	Equal(t, "error", cmd.Process.Signal(syscall.SIGTERM), nil)
	Equal(t, "exit", cmd.Wait(), nil)
	Contains(t, stdout.String(), "accepted, 0 dropped, 0 rejected")
	SameList(t, "events", p.delivered("s"), want)
}

func TestFollowObeysPushback(t *testing.T) {
	t.Parallel()
	p := newProcess(t, "streams: {s: {buffer: {max_size: 32KiB}, sinks: {k: {type: file, path: out/events}}}}").start()
	var input strings.Builder
	for i := range 10_000 {
		fmt.Fprintf(&input, "{\"n\":%d}\n", i)
	}
	WriteFile(t, p.dir, "app.log", input.String())
	cmd, _ := p.follow("app.log", "not-yet.log")
	Eventually(t, "a request is refused", func() bool { return p.Status().Streams["s"].Refused > 0 })
	Equal(t, "error", cmd.Process.Signal(syscall.SIGTERM), nil)
	Equal(t, "exit", cmd.Wait(), nil)

	Equal(t, "error", os.Mkdir(filepath.Join(p.dir, "out"), 0o700), nil)
	cmd, _ = p.follow("app.log")
	p.awaitAccepted("s", 10_000)
	p.AwaitSink("s", "k", Drained)
	SameList(t, "lines", strings.Fields(string(Must(os.ReadFile(filepath.Join(p.dir, "out", "events"))))), strings.Fields(input.String()))

	second := p.send("s", "", "--follow", "--state", "state", "app.log")
	Contains(t, second.stderr, "in use by another process")
	Contains(t, p.send("s", "", "--follow").stderr, "needs the names of files")
	Equal(t, "error", cmd.Process.Signal(os.Interrupt), nil)
	Equal(t, "exit", cmd.Wait(), nil)
}
