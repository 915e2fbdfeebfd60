package relay

import (
	"fmt"
	"net/http"
	"path/filepath"
	"strings"
	"testing"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/internal/api"
	. "github.com/weirflow/weir/internal/testenv"
	"github.com/weirflow/weir/journal"
)

// orders returns count events, dealt in turn to the customers, which are letters.
func orders(customers string, count int) (events []string) {
	for n := range count {
		events = append(events, fmt.Sprintf(`{"customer":{"id":"%c"},"n":%d}`, customers[n%len(customers)], n))
	}
	return events
}

func only(events []string, text string) (kept []string) {
	for _, event := range events {
		if strings.Contains(event, text) {
			kept = append(kept, event)
		}
	}
	return kept
}

func (f *fixture) checkSum(name string) api.SinkStatus {
	f.T.Helper()
	s := f.Status().Streams["s"]
	k := s.Sinks[name]
	Equal(f.T, "the sum of the sink's counts", k.Delivered+k.Duplicate+k.Backlog+k.Dead+k.Dropped+k.Skipped, s.Accepted)
	return k
}

func TestAStuckKeyIsNamedAndKeptThroughRestarts(t *testing.T) {
	t.Parallel()
	dir, receiver := t.TempDir(), NewReceiver(t)
	yaml := "memory: 1MiB\nstreams: {s: {key: customer.id, sinks: {api: {type: http, url: " + receiver.URL + "}}}}"
	receiver.Refuse(map[string]int{`"c"`: 500})
	f := start(t, dir, yaml)
	events := orders("abcde", 5000)
	f.Post("s", ndjson(events))
	f.AwaitSink("s", "api", func(s api.SinkStatus) bool { return s.Delivered == 4000 && s.Parked == 1000 })
	Contains(t, f.Status().Bottleneck, `Sink api of stream s is stuck on the event at offset 2, of key "c", with 1,000 events waiting`, "500")
	Equal(t, "backlog", f.checkSum("api").Backlog, 1000)
	Contains(t, f.Do(200, http.MethodPost, "/v1/streams/s/sinks/api/skip", "").Body, "offset 2 is now a dead letter")
	f.AwaitSink("s", "api", func(s api.SinkStatus) bool { return s.Dead == 1 && s.Parked == 999 })
	f.stop()

	f = start(t, dir, "")
	Equal(t, "backlog of the sink that has left", f.checkSum("api").Backlog, 999)
	f.stop()

	receiver.Refuse(nil)
	f = start(t, dir, yaml)
	f.AwaitSink("s", "api", Drained)
	Equal(t, "delivered", f.checkSum("api").Delivered, 4999)
	SameList(t, "the stuck key's events", receiver.Lines(`"c"`), only(events, `"c"`)[1:])
	SameList(t, "another key's events", receiver.Lines(`"d"`), only(events, `"d"`))
}

func TestARepeatedIDHasOneEffectAtEverySink(t *testing.T) {
	t.Parallel()
	dir, receiver := t.TempDir(), NewReceiver(t)
	yaml := "streams: {s: {id: e, sinks: {default: {type: sqlite}, copy: {type: file, path: DIR/events}, api: {type: http, url: " + receiver.URL + "}}}}"
	const first, second = `{"e":1}`, `{"e":"two"}`
	f := start(t, dir, yaml)
	sinks := []string{"default", "copy", "api"}
	f.Post("s", first+first+a)
	for _, name := range sinks {
		f.AwaitSink("s", name, Drained) // A write that a stop cuts short may be repeated.
	}
	f.stop()
	f = start(t, dir, yaml)
	f.Post("s", a+first+second)
	for _, name := range sinks {
		f.AwaitSink("s", name, Drained)
		k := f.checkSum(name)
		Equal(t, name, [...]uint64{k.Delivered, k.Duplicate}, [...]uint64{4, 2})
	}
	want := []string{first, a, a, second}
	Equal(t, "events", [][]string{f.delivered("s"), f.lines("events"), receiver.Lines("")}, [][]string{want, want, want})
}

func TestAKeyIsHeldUntilItsDeadLetterIsDealtWith(t *testing.T) {
	t.Parallel()
	receiver := NewReceiver(t)
	receiver.Refuse(map[string]int{`"n":2}`: 422})
	f := start(t, t.TempDir(), "streams: {s: {key: customer.id, sinks: {api: {type: http, hold_keys: true, url: "+receiver.URL+"}}}}")
	events := orders("ab", 10)
	f.Post("s", ndjson(events))
	f.AwaitSink("s", "api", func(s api.SinkStatus) bool { return s.Delivered == 6 && s.Parked == 3 && s.HeldKeys == 1 })
	Contains(t, f.Do(200, http.MethodPost, "/v1/streams/s/dead/retry", "").Body, "1 rejected again")
	Equal(t, "held keys", f.checkSum("api").HeldKeys, 1)

	receiver.Refuse(nil)
	f.Do(200, http.MethodPost, "/v1/streams/s/dead/retry", "")
	f.AwaitSink("s", "api", Drained)
	Equal(t, "events", receiver.Lines(`"a"`), only(events, `"a"`))
}

func TestFieldsWithNoColumnAreNamed(t *testing.T) {
	t.Parallel()
	f := start(t, t.TempDir(), "streams: {s: {sinks: {default: {type: sqlite, table: orders, columns: {who: customer.id}}}}}")
	f.database().Exec("CREATE TABLE orders (who TEXT)")
	f.Post("s", ndjson(orders("ab", 2))+a)
	k := f.AwaitSink("s", "default", Drained)
	Equal(t, "rows", f.database().Column("SELECT who FROM orders"), []string{"a", "b"})
	Equal(t, "fields with no column", k.Unmapped, map[string]uint64{"n": 2})
	Equal(t, "dead letters, for filling no column", k.Dead, 1)
}

func TestSecretsStayOutOfStatusAndErrors(t *testing.T) {
	t.Parallel()
	closed := FreeAddress()
	f := start(t, t.TempDir(), fmt.Sprintf(`
streams:
  s:
    sinks:
      pg: {type: postgres, url: "postgres://u:hunter2@%[1]s/db"}
      my: {type: mysql, url: "mysql://u:hunter2@%[1]s/db"}
      api: {type: http, url: "http://u:hunter2@%[1]s/hunter2?key=hunter2", headers: {X-Key: hunter2}}`, closed))
	f.Post("s", a)
	for _, name := range []string{"pg", "my", "api"} {
		Contains(t, f.AwaitSink("s", name, InState("down")).LastError, "refused")
	}
	if status := f.Do(200, http.MethodGet, "/v1/status", "").Body; strings.Contains(status, "hunter2") {
		t.Fatal(status)
	}
}

// leaveDeadLetters opens the operator's reader of a stopped relay's letters, all fetched.
func (f *fixture) leaveDeadLetters(use func(weir.Reader, weir.Lease) error) {
	f.stop()
	letters := Must(journal.Open(filepath.Join(f.dir, "data", "streams", "s", "sinks", "api", "dead"), journal.Config{}))
	defer letters.Close()
	reader := Must(letters.Reader(operatorReader))
	var run weir.Run
	for fetched := 0; fetched < int(letters.Stats().Next); fetched += len(run.Messages) {
		run = Must(reader.Fetch(f.T.Context(), weir.Size{Count: 100, Bytes: 1 << 20}))
	}
	Equal(f.T, "error", use(reader, run.Lease), nil)
}

func TestAKeyIsReleasedAfterAPurgeThatWasCutShort(t *testing.T) {
	t.Parallel()
	receiver := NewReceiver(t)
	receiver.Refuse(map[string]int{`"n":0}`: 422})
	yaml := "streams: {s: {key: customer.id, sinks: {api: {type: http, hold_keys: true, url: " + receiver.URL + "}}}}"
	f := start(t, t.TempDir(), yaml)
	f.Post("s", ndjson(orders("a", 3)))
	f.AwaitSink("s", "api", func(s api.SinkStatus) bool { return s.Dead == 1 && s.Parked == 2 })
	f.leaveDeadLetters(func(r weir.Reader, _ weir.Lease) error { return r.SeekOffset(t.Context(), 0, 1) })

	f = start(t, f.dir, yaml)
	Equal(t, "held keys", f.checkSum("api").HeldKeys, 0)
	Equal(t, "delivered", f.AwaitSink("s", "api", Drained).Delivered, 2)
}

func TestARetryEndsAfterOneThatWasCutShort(t *testing.T) {
	t.Parallel()
	receiver := NewReceiver(t)
	receiver.Refuse(map[string]int{"{": 422})
	yaml := "streams: {s: {sinks: {api: {type: http, url: " + receiver.URL + "}}}}"
	f := start(t, t.TempDir(), yaml)
	f.Post("s", a+b)
	f.AwaitSink("s", "api", Drained)
	f.leaveDeadLetters(func(r weir.Reader, lease weir.Lease) error {
		return r.Commit(t.Context(), weir.Progress{Lease: lease, Beyond: []uint64{0b10}})
	})

	receiver.Refuse(nil)
	f = start(t, f.dir, yaml)
	f.Do(200, http.MethodPost, "/v1/streams/s/dead/retry", "")
	Equal(t, "dead letters", f.checkSum("api").Dead, 0)
}

func TestARetriedLetterThatWasMendedMeanwhileIsADuplicate(t *testing.T) {
	t.Parallel()
	receiver := NewReceiver(t)
	receiver.Refuse(map[string]int{"bad": 422})
	f := start(t, t.TempDir(), "streams: {s: {id: e, sinks: {api: {type: http, url: "+receiver.URL+"}}}}")
	f.Post("s", `{"e":1,"is":"bad"}{"e":1,"is":"good"}`)
	f.AwaitSink("s", "api", Drained)
	f.Do(200, http.MethodPost, "/v1/streams/s/dead/retry", "")
	k := f.checkSum("api")
	Equal(t, "delivered, duplicate and dead", [...]uint64{k.Delivered, k.Duplicate, k.Dead}, [...]uint64{1, 1, 0})
}

func TestARetryKeepsToAtMostOnce(t *testing.T) {
	t.Parallel()
	receiver := NewReceiver(t)
	receiver.Refuse(map[string]int{"{": 500})
	f := start(t, t.TempDir(), "streams: {s: {sinks: {api: {type: http, at_most_once: true, url: "+receiver.URL+"}}}}")
	f.Post("s", a)
	f.AwaitSink("s", "api", func(s api.SinkStatus) bool { return s.Dead == 1 })
	Contains(t, f.Do(200, http.MethodPost, "/v1/streams/s/dead/retry", "").Body, "1 rejected again")
}
