package main

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/weirflow/weir/internal/api"
	. "github.com/weirflow/weir/internal/testenv"
)

const a, b = `{"a":1}`, `{"b":2}`

func TestSendReadsFilesAsPeopleSaveThem(t *testing.T) {
	t.Parallel()
	p := newProcess(t, "").start()
	utf16 := unicode.UTF16(unicode.BigEndian, unicode.UseBOM).NewEncoder()
	messages := []string{`{"message":"[INFO] one"}`, `{"message":"  two é"}`}
	for name, c := range map[string]struct {
		input string
		want  []string
	}{
		"ndjson":     {"\uFEFF\r\n" + a + "\r\n\r\n" + b, []string{a, b}},
		"array":      {"[\n  {\n    \"a\": 1\n  },\n  " + b + "\n]\n", []string{a, b}},
		"text":       {"\n[INFO] one\r\n\r\n  two é", messages},
		"utf-16":     {Must(utf16.String("[INFO] one\r\n  two é\r\n")), messages},
		"utf-16json": {Must(utf16.String(a + b)), []string{a, b}},
	} {
		Equal(t, name, p.send(name, c.input), outcome{0, "2 accepted, 0 dropped, 0 rejected\n", ""})
		Equal(t, name, p.delivered(name), c.want)
	}

	WriteFile(t, p.dir, "first", a)
	WriteFile(t, p.dir, "empty", "")
	Equal(t, "exit code", p.send("files", "x", "first", "empty", "-", "first").code, 0)
	Equal(t, "exit code", p.send("files", a, "--format", "text").code, 0)
	missing := p.send("files", "", "first", "absent")
	Contains(t, missing.stderr, "absent: no such file")
	Equal(t, "events", p.delivered("files"), []string{a, `{"message":"x"}`, a, `{"message":"{\"a\":1}"}`})
}

func TestSendNamesBadEventsAndSendsTheRest(t *testing.T) {
	t.Parallel()
	p := newProcess(t, "").start()
	large := `{"s":"` + strings.Repeat("x", 1<<20) + `"}`
	sent := p.send("s", a+"\n{\"cut\":\n"+b+"\n[["+a+"]]\n"+large+"\n1}\n"+b)
	Equal(t, "result", [...]string{fmt.Sprint(sent.code), sent.stdout}, [...]string{"1", "3 accepted, 0 dropped, 5 rejected\n"})
	Contains(t, sent.stderr, "standard input:2: invalid JSON", "standard input:4: an event must be", "standard input:5: the event is over the limit of 1 MiB")
	Equal(t, "events", p.delivered("s"), []string{a, b, b})
	Equal(t, "first dead letter", p.Dead("s")[0].Text, `{"cut":`)

	sent = p.send("doc", "[\n"+a+",\noops,\n"+b+"\n]")
	Equal(t, "result", [...]string{fmt.Sprint(sent.code), sent.stdout}, [...]string{"1", "1 accepted, 0 dropped, 0 rejected\n"})
	Contains(t, sent.stderr, "line 3, column 1")
}

func TestSendDoesNotHoldBackALivePipe(t *testing.T) {
	t.Parallel()
	p := newProcess(t, "").start()
	in, out := io.Pipe()
	done := make(chan outcome)
	go func() { done <- p.weir(in, "send", "--stream", "s") }()
	for i := range uint64(3) {
		Must(fmt.Fprintln(out, "line", i))
		p.AwaitSink("s", "default", func(s api.SinkStatus) bool { return s.Delivered == i+1 })
	}
	out.Close()
	Equal(t, "exit code", (<-done).code, 0)
}

func TestSendObeysPushback(t *testing.T) {
	t.Parallel()
	p := newProcess(t, "streams: {s: {buffer: {max_size: 32KiB}, sinks: {k: {type: file, path: out/events}}}}").start()
	var input strings.Builder
	for i := range 20_000 {
		fmt.Fprintf(&input, "{\"n\":%d}\n", i)
	}
	done := make(chan outcome)
	go func() { done <- p.send("s", input.String()) }()
	Eventually(t, "a request is refused", func() bool { return p.Status().Streams["s"].Refused > 0 })
	Contains(t, p.weir(nil, "status").stdout, "not draining", "The buffer of stream s is full because sink k is down")

	Equal(t, "error", os.Mkdir(filepath.Join(p.dir, "out"), 0o700), nil)
	sent := <-done
	Equal(t, "result", sent.stdout, "20,000 accepted, 0 dropped, 0 rejected\n")
	Contains(t, sent.stderr, "the buffer is full", "trying again")
	p.AwaitSink("s", "k", Drained)
	SameList(t, "lines", strings.Fields(string(Must(os.ReadFile(filepath.Join(p.dir, "out", "events"))))), strings.Fields(input.String()))
	Equal(t, "accepted", Decode[api.Status](p.weir(nil, "status", "--json").stdout)[0].Streams["s"].Accepted, 20_000)
}

func TestCommandsFailClearly(t *testing.T) {
	t.Parallel()
	p := newProcess(t, "token: sesame")
	WriteFile(t, p.dir, "bad.yaml", "\nmemroy: 1GiB")
	fails := func(want string, args ...string) {
		t.Helper()
		got := p.weir(strings.NewReader(a), args...)
		Contains(t, got.stderr, want)
		Equal(t, "exit code", got.code, 1)
	}
	fails("cannot reach the relay", "status")
	fails("cannot reach the relay", "send", "--stream", "s", "--wait", "0")
	fails(`bad.yaml: line 2: unknown field "memroy"`, "check", "bad.yaml")
	fails(`bad.yaml: line 2: unknown field "memroy"`, "run", "--config", "bad.yaml")
	fails("needs a token", "run", "--listen", "0.0.0.0:0")

	p.start()
	fails("in use by another process", "run", "--listen", "127.0.0.1:0")
	fails("address already in use", "run", "--listen", p.Address, "--data", "other")
	fails("401", "send", "--stream", "s")
	fails("no open stream s", "sink", "forget", "s", "k", "--token", "sesame")
	Equal(t, "with the token", p.send("s", a, "--token", "sesame").code, 0)
	Equal(t, "check", p.weir(nil, "check", "weir.yaml"), outcome{0, "weir.yaml is valid\n", ""})
	Contains(t, p.weir(nil, "version").stdout, "weir ", "go1.")
}

// It is not parallel, since a relay that stops waits only a few seconds.
func TestSIGTERMDeliversAndExitsCleanly(t *testing.T) {
	p := newProcess(t, "streams: {down: {sinks: {k: {type: file, path: absent/events}}}}").start()
	p.Post("down", a)
	p.Post("s", a+b)
	Equal(t, "error", p.cmd.Process.Signal(syscall.SIGTERM), nil)
	Equal(t, "exit", p.cmd.Wait(), nil)
	Equal(t, "rows", p.database().Column("SELECT body FROM events ORDER BY rowid"), []string{a, b})
}

func TestStatusGivesEverySinksError(t *testing.T) {
	t.Parallel()
	p := newProcess(t, "streams: {s: {sinks: {a: {type: file, path: absent/first}, b: {type: file, path: absent/second}}}}").start()
	p.Post("s", "{}")
	Eventually(t, "both are given", func() bool {
		out := p.weir(nil, "status").stdout
		return strings.Contains(out, "absent/first") && strings.Contains(out, "absent/second")
	})
}
