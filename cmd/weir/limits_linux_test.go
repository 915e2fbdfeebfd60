package main

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"

	. "github.com/weirflow/weir/internal/testenv"
)

func (p *process) peakMiB() int {
	status := Must(os.ReadFile(fmt.Sprintf("/proc/%d/status", p.cmd.Process.Pid)))
	return Must(strconv.Atoi(string(regexp.MustCompile(`VmHWM:\s*(\d+)`).FindSubmatch(status)[1]))) >> 10
}

func TestMemoryHoldsUnderManyLargeAndSilentSenders(t *testing.T) {
	p := newProcess(t, "streams: {s: {sinks: {k: {type: file, path: absent/events}}}}").start()
	for range 300 {
		c := Must(net.Dial("tcp", p.Address))
		defer c.Close()
		Must(fmt.Fprintf(c, "POST /v1/streams/s HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9999999\r\n\r\n%200000s", ""))
	}
	const perBody = 50_000
	body := strings.Repeat(fmt.Sprintf("{\"pad\":\"%0190d\"}\n", 0), perBody)
	var compressed bytes.Buffer
	z := gzip.NewWriter(&compressed)
	Must(z.Write([]byte(body)))
	z.Close()

	var senders sync.WaitGroup
	for range 20 {
		for encoding, body := range map[string]string{"": body, "gzip": compressed.String()} {
			senders.Go(func() {
				for range 50 {
					if answer, _ := p.Try(http.MethodPost, "/v1/streams/s", body, "Content-Encoding", encoding); answer.Code != 503 {
						return
					}
				}
			})
		}
	}
	senders.Wait()
	Equal(t, "accepted", p.Status().Streams["s"].Accepted, 40*perBody)
	if peak := p.peakMiB(); peak > 32+48 {
		t.Fatalf("the relay took %d MiB with a budget of 32", peak)
	}
	t.Log("peak", p.peakMiB(), "MiB")
}

func TestARealDiskFills(t *testing.T) {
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
