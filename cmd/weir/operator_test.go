package main

import (
	"bufio"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/weirflow/weir/internal/api"
	. "github.com/weirflow/weir/internal/testenv"
)

// says runs a command that must succeed, and returns its output.
func (p *process) says(args ...string) string {
	p.T.Helper()
	got := p.weir(nil, args...)
	Equal(p.T, "exit code, with "+got.stderr, got.code, 0)
	return got.stdout
}

func TestTail(t *testing.T) {
	t.Parallel()
	p := newProcess(t, "").start()
	p.Post("s", a+b)
	between := time.Now().Format(time.RFC3339Nano)
	p.Post("s", a)
	Equal(t, "all", p.says("tail", "s"), a+"\n"+b+"\n"+a+"\n")
	Equal(t, "from an offset", p.says("tail", "s", "--from", "1"), b+"\n"+a+"\n")
	Equal(t, "from an hour ago", p.says("tail", "s", "--from", "1h"), p.says("tail", "s"))
	Equal(t, "from a time", Decode[api.Stored](p.says("tail", "s", "--offsets", "--from", between))[0].Offset, 2)
	Contains(t, p.weir(nil, "tail", "s", "--from", "noon").stderr, "is not an offset")

	follow := exec.CommandContext(t.Context(), binary, "tail", "s", "--follow", "--from", "2", "--to", p.Address)
	lines := bufio.NewScanner(Must(follow.StdoutPipe()))
	Equal(t, "error", follow.Start(), nil)
	lines.Scan()
	p.Post("s", b)
	lines.Scan()
	Equal(t, "the event that followed", lines.Text(), b)
	p.kill()
	Equal(t, "failed when the relay went away", follow.Wait() != nil, true)
}

func TestReplayNeverDoublesARowAndRefillsATable(t *testing.T) {
	t.Parallel()
	receiver := NewReceiver(t)
	p := newProcess(t, "streams: {s: {sinks: {default: {type: sqlite}, api: {type: http, url: "+receiver.URL+"}}}}").start()
	p.Post("s", a+b)
	p.delivered("s")
	Contains(t, p.says("replay", "s", "--sink", "default", "--from", "0"), "replaying 2 events")
	Equal(t, "rows", p.delivered("s"), []string{a, b})

	p.database().Exec("DROP TABLE events")
	p.says("replay", "s", "--sink", "default", "--from", "1h")
	Equal(t, "rows", p.delivered("s"), []string{a, b})
	k := p.Status().Streams["s"].Sinks["default"]
	Equal(t, "delivered and replayed", [...]uint64{k.Delivered, k.Replayed}, [...]uint64{2, 4})

	p.AwaitSink("s", "api", Drained)
	receiver.Refuse(map[string]int{"{": 500})
	p.Post("s", a)
	Contains(t, p.says("replay", "s", "--sink", "api", "--from", "3"), "nothing to replay")
	p.says("replay", "s", "--sink", "api", "--from", "1")
	receiver.Refuse(nil)
	p.AwaitSink("s", "api", Drained)
	Equal(t, "events posted", receiver.Lines(""), []string{a, b, b, a})
}

func TestDeadLettersAreListedRetriedAndPurged(t *testing.T) {
	t.Parallel()
	picky, other := NewReceiver(t), NewReceiver(t)
	picky.Refuse(map[string]int{a: 400, b: 422})
	p := newProcess(t, "streams: {s: {sinks: {picky: {type: http, url: "+picky.URL+"}, other: {type: http, url: "+other.URL+"}}}}").start()
	p.Post("s", a+"\nbad\n"+b)
	p.AwaitSink("s", "picky", Drained)
	counts := func() [3]uint64 {
		k := p.Status().Streams["s"].Sinks["picky"]
		return [...]uint64{k.Delivered, k.Dead, k.Dropped}
	}
	Equal(t, "listed", strings.Count(p.says("dead", "list", "s"), "\n"), 3)
	Contains(t, p.says("dead", "list", "s", "--sink", "picky"), `"sink":"picky"`, "not that one", `"attempts":2`, `"event":`+a)

	picky.Refuse(map[string]int{a: 400})
	Equal(t, "retry", p.says("dead", "retry", "s"), "1 dead letter delivered, 1 rejected again\n")
	p.AwaitSink("s", "other", Drained) // A write that the kill cut short would be repeated.
	p.kill()
	p.start()
	Equal(t, "delivered, dead and dropped", counts(), [...]uint64{1, 1, 0})
	p.AwaitSink("s", "other", Drained)
	Equal(t, "events", [][]string{picky.Lines(""), other.Lines("")}, [][]string{{b}, {a, b}})

	Equal(t, "purge", p.says("dead", "purge", "s", "--sink", "picky"), "purged 1 dead letter\n")
	Equal(t, "delivered, dead and dropped", counts(), [...]uint64{1, 0, 1})
	Equal(t, "purge", p.says("dead", "purge", "s"), "purged 1 dead letter\n")
	Equal(t, "listed", p.says("dead", "list", "s"), "")

	p.says("replay", "s", "--sink", "picky", "--from", "0")
	p.AwaitSink("s", "picky", Drained)
	Equal(t, "letters after a replay", len(p.Dead("s")), 1)
	Contains(t, p.weir(nil, "sink", "skip", "s", "picky").stderr, "no message is blocking")
}
