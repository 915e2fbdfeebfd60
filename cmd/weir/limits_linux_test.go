package main

import (
	"flag"
	"fmt"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	. "github.com/weirflow/weir/internal/testenv"
)

func (p *process) peakMiB() int {
	status := Must(os.ReadFile(fmt.Sprintf("/proc/%d/status", p.cmd.Process.Pid)))
	return Must(strconv.Atoi(string(regexp.MustCompile(`VmHWM:\s*(\d+)`).FindSubmatch(status)[1]))) >> 10
}

var fullLimits = flag.Bool("full-limits", false, "try each load alone and then all together, at full size, with and without TLS")

// mostMiB is the default memory budget, and what the relay may take beyond it.
const mostMiB = 32 + 64

func TestMemoryHoldsUnderEveryLoad(t *testing.T) {
	mixed := slices.Sorted(maps.Keys(loads))
	if !*fullLimits {
		try(t, false, mixed, func(l load) int { return l.short })
		return
	}
	for _, scheme := range []string{"plain", "tls"} {
		for _, name := range mixed {
			t.Run(scheme+"/"+name, func(t *testing.T) { try(t, scheme == "tls", []string{name}, func(l load) int { return l.full }) })
		}
		// Some 17,000 connections, as a process may not be allowed many more.
		t.Run(scheme+"/mixed", func(t *testing.T) { try(t, scheme == "tls", mixed, func(l load) int { return l.full / 5 }) })
	}
}

func TestARealDiskFills(t *testing.T) {
	t.Parallel()
	p := newProcess(t, "")
	Equal(t, "error", os.Mkdir(p.data, 0o700), nil)
	if err := syscall.Mount("none", p.data, "tmpfs", 0, "size=32m"); err != nil {
		t.Skip("needs the right to mount a small filesystem:", err)
	}
	t.Cleanup(func() { _ = syscall.Unmount(p.data, syscall.MNT_DETACH) })
	p.start().Post("s", a)
	sent := []string{a}
	post := func() Answer {
		events := make([]string, 200)
		for i := range events {
			events[i] = fmt.Sprintf(`{"n":%d,"pad":"%0900d"}`, len(sent)+i, 0)
		}
		answer := Must(p.Try(http.MethodPost, "/v1/streams/s", strings.Join(events, "\n")))
		if answer.Code == http.StatusOK {
			sent = append(sent, events...)
		}
		return answer
	}
	postUntilRefused := func() {
		t.Helper()
		answer := post()
		for answer.Code == http.StatusOK {
			answer = post()
		}
		Equal(t, "code", answer.Code, http.StatusServiceUnavailable)
		Contains(t, answer.Body, "the disk is full")
	}

	// With the sink paused, intake stops at the reserve.
	p.delivered("s")
	ballast := WriteFile(t, p.data, "ballast", strings.Repeat("x", 20<<20))
	db := p.database()
	db.Exec("BEGIN IMMEDIATE")
	postUntilRefused()
	var space syscall.Statfs_t
	Equal(t, "error", syscall.Statfs(p.data, &space), nil)
	if free := int64(space.Bavail) * space.Bsize; free < 4<<20-64<<10 {
		t.Fatalf("only %d bytes were left free", free)
	}

	// Someone else takes the rest, and the relay is killed and started again.
	filler := filepath.Join(p.data, "filler")
	Equal(t, "filling ran out of space", os.WriteFile(filler, make([]byte, 32<<20), 0o600) != nil, true)
	p.kill()
	db.Exec("ROLLBACK")
	p.start()
	postUntilRefused()
	Contains(t, p.Status().Bottleneck, "the disk is full")

	os.Remove(filler)
	os.Remove(ballast)
	Eventually(t, "intake resumes", func() bool { return post().Code == http.StatusOK })
	SameList(t, "rows", p.delivered("s"), sent)
}
