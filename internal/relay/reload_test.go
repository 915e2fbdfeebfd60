package relay

import (
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"

	. "github.com/weirflow/weir/internal/testenv"
)

func TestReloadsUnderLoadRefuseAndLoseNothing(t *testing.T) {
	t.Parallel()
	configs := []string{
		"streams: {s: {sinks: {default: {type: sqlite}}}}",
		"streams: {s: {key: n, sinks: {default: {type: sqlite, batch: 7}}}, t: {priority: high}}",
	}
	f := start(t, t.TempDir(), configs[0])
	var load sync.WaitGroup
	var stopping atomic.Bool
	var sent atomic.Int64
	for range 4 {
		load.Go(func() {
			for !stopping.Load() {
				answer, err := f.Try("POST", "/v1/streams/s", fmt.Sprintf("{\"n\":%d}\nbad", sent.Add(1)))
				if answer.Code != 200 {
					t.Error(answer, err)
					return
				}
			}
		})
	}
	for i := range 10 {
		before := sent.Load()
		Eventually(t, "more has been sent", func() bool { return sent.Load() > before+8 || t.Failed() })
		Equal(t, "error", f.relay.Reload(configIn(t, f.dir, configs[(i+1)%2])), nil)
	}
	stopping.Store(true)
	load.Wait()
	total := int(sent.Load())
	Equal(t, "rows and dead letters", [...]int{len(f.delivered("s")), len(f.Dead("s"))}, [...]int{total, total})

	Equal(t, "error", f.relay.Reload(configIn(t, f.dir, "streams: {s: {sinks: {copy: {type: file, path: DIR/copy}}}}")), nil)
	f.AwaitSink("s", "copy", Drained)
	Equal(t, "lines in a new sink", len(f.lines("copy")), total)
}

func TestABadConfigKeepsTheOldOne(t *testing.T) {
	t.Parallel()
	f := start(t, t.TempDir(), "streams: {s: {sinks: {k: {type: file, path: DIR/absent/events}}}}")
	f.Post("s", a)
	for yaml, want := range map[string]string{
		"memory: 2MiB": "without a restart",
		"streams: {s: {sinks: {k: {type: http, url: nowhere}}}}":                  "sink k of stream s",
		`streams: {s: {buffer: {type: kafka, brokers: "127.0.0.1:1", topic: s}}}`: "still has 1 event",
	} {
		Contains(t, fmt.Sprint(f.relay.Reload(configIn(t, f.dir, yaml))), want)
	}
	f.Post("s", a)
	Equal(t, "error", os.Mkdir(filepath.Join(f.dir, "absent"), 0o700), nil)
	f.AwaitSink("s", "k", Drained)
	SameList(t, "lines", f.lines("absent/events"), []string{a, a})
}

func TestARefusedConfigHasNoEffectOnItsGoodStreams(t *testing.T) {
	t.Parallel()
	f := start(t, t.TempDir(), "streams: {s: {sinks: {k: {type: file, path: DIR/absent/events}}}, t: {sinks: {old: {type: file, path: DIR/old}}}}")
	f.Post("s", a)
	f.Post("t", a)
	f.AwaitSink("t", "old", Drained)
	Contains(t, fmt.Sprint(f.relay.Reload(configIn(t, f.dir,
		`streams: {s: {buffer: {type: kafka, brokers: "127.0.0.1:1", topic: s}}, t: {sinks: {new: {type: file, path: DIR/new}}}}`))), "still has 1 event")
	f.AwaitSink("t", "old", Drained)
	Equal(t, "sinks", len(f.Status().Streams["t"].Sinks), 1)
	SameList(t, "lines", f.lines("old"), []string{a})
}
