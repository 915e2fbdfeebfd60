package relay

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync/atomic"
	"testing"
	"time"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/flow"
	"github.com/weirflow/weir/internal/api"
	. "github.com/weirflow/weir/internal/testenv"
	"github.com/weirflow/weir/limit"
	"github.com/weirflow/weir/wire"
)

const listensForWire = "wire: {listen: '127.0.0.1:0'}\n"

func (f *fixture) wireAddress() string { return f.relay.wire.listener.Addr().String() }

func (f *fixture) wireClient() *wire.Client {
	client := Must(wire.NewClient(wire.ClientConfig{Address: f.wireAddress()}))
	f.T.Cleanup(func() { client.Close() })
	return client
}

// forwarding returns the config of a relay that sends its stream s to core.
func forwarding(core *fixture, priority string) string {
	return fmt.Sprintf("streams: {s: {priority: %s, sinks: {core: {type: weir, url: 'weir://%s'}}}}", priority, core.wireAddress())
}

func TestLargeEventsAreForwardedOrKeptAsDeadLetters(t *testing.T) {
	t.Parallel()
	core := start(t, t.TempDir(), listensForWire+"streams: {s: {priority: low}}")
	edge := start(t, t.TempDir(), "memory: 128MiB\n"+listensForWire+forwarding(core, "low"))
	largest := numbered(1000, 3, 1<<20)
	for i, event := range largest {
		largest[i] = event[:len(event)-2] + fmt.Sprintf(`%*s"}`, 1<<20-len(event), "")
	}
	edge.Post("s", ndjson(largest))
	producer := Must(edge.wireClient().Producer("s", limit.Normal))
	Must(producer.Publish(t.Context(), weir.Message{Body: []byte(numbered(0, 1, 2<<20)[0])}))
	edge.Post("s", a)

	Equal(t, "dead", edge.AwaitSink("s", "core", Drained).Dead, 1)
	Contains(t, edge.Dead("s")[0].Error, "too large", "more memory")
	SameList(t, "events", core.delivered("s"), append(largest, a))
}

func TestForwardingAndSubscribingOutlastReloads(t *testing.T) {
	t.Parallel()
	priorities := []string{"normal", "high"}
	coreConfig := func(priority string) string { return listensForWire + "streams: {s: {priority: " + priority + "}}" }
	core := start(t, t.TempDir(), coreConfig("low"))
	edge := start(t, t.TempDir(), forwarding(core, "low"))

	const reloads, each = 4, 500
	events := numbered(0, reloads*each, 100)
	var heard []string
	var count atomic.Int64
	ended := make(chan error, 1)
	subscription := flow.Take(core.wireClient().Subscribe("s", 0), int64(len(events)))
	go func() {
		ended <- flow.ForEach(t.Context(), subscription, func(_ context.Context, m weir.Message) error {
			heard = append(heard, string(m.Body))
			count.Add(1)
			return nil
		})
	}()
	for i := range reloads {
		edge.Post("s", ndjson(events[i*each:][:each]))
		Equal(t, "error", core.relay.Reload(configIn(t, core.dir, coreConfig(priorities[i%2]))), nil)
		Eventually(t, "the subscriber goes on", func() bool { return count.Load() > int64(i*each) || len(ended) > 0 })
		Equal(t, "error", edge.relay.Reload(configIn(t, edge.dir, forwarding(core, priorities[i%2]))), nil)
	}
	Equal(t, "the subscription's error", <-ended, nil)
	SameList(t, "heard", heard, events)
	edge.AwaitSink("s", "core", Drained)
	SameList(t, "stored", core.delivered("s"), events)
}

func TestBusyTellsWhenAFullBufferMayRecover(t *testing.T) {
	t.Parallel()
	f := start(t, t.TempDir(), listensForWire+fmt.Sprintf(stalled, "block"))
	f.Post("s", ndjson(numbered(0, 60, 1000)))
	producer := Must(f.wireClient().Producer("s", limit.Normal))
	Eventually(t, "the estimate is that the stall will go on", func() bool {
		err := producer.Write(t.Context(), []weir.Message{{Body: []byte(numbered(0, 1, 30_000)[0])}})
		wait, _ := weir.RetryAfter(err)
		overload, ok := errors.AsType[*wire.OverloadError](err)
		return ok && overload.Recovery > max(wait, 1500*time.Millisecond)
	})
}

func TestRecoveryIsThatOfTheSlowestSink(t *testing.T) {
	slow, fast, stuck, done := api.SinkStatus{Backlog: 900, Rate: 10}, api.SinkStatus{Backlog: 1000, Rate: 500}, api.SinkStatus{Backlog: 1}, api.SinkStatus{}
	for want, sinks := range map[time.Duration]map[string]api.SinkStatus{
		90 * time.Second: {"a": slow, "b": fast, "c": done},
		time.Hour:        {"a": fast, "b": stuck},
	} {
		Equal(t, "recovery", recovery(sinks, time.Hour), want)
	}
}

// An appendFunc is a stream at the other end of the wire.
type appendFunc func(weir.Batch)

func (f appendFunc) Append(_ context.Context, batch weir.Batch) (weir.Receipt, error) {
	f(batch)
	return weir.Receipt{}, nil
}

// A cannedReader fetches whatever it has last been given.
type cannedReader struct {
	weir.Reader
	next weir.Run
}

func (r *cannedReader) Fetch(context.Context, weir.Size) (weir.Run, error) { return r.next, nil }

func TestOnlyAReplayRepeatsWhatWasInDoubt(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		// What each write has, and what is fetched between them. In the first, b is left in doubt.
		first, fetched, then, want string
	}{
		"retry":                     {"b", "", "b", "b"},
		"replay":                    {"b", "ab", "ab", "bab"},
		"retry of the rest":         {"ab", "", "b", "ab"},
		"replay of the answered":    {"ab", "ab", "ab", "abab"},
		"a is of another partition": {"b", "a", "ab", "ba"},
	} {
		t.Run(name, func(t *testing.T) {
			impatient, giveUp := context.WithCancel(t.Context())
			stored, answer := make(chan string, 10), make(chan struct{})
			sink := forwardTo(t, func(batch weir.Batch) {
				for m, err := range batch.Messages {
					stored <- string(Must(m, err).Body)
					if string(m.Body) == "b" {
						giveUp()
						<-answer
					}
				}
			})
			origin := weir.NewOrigin()
			msgs := func(bodies string) (msgs []weir.Message) {
				for _, body := range []byte(bodies) {
					msgs = append(msgs, weir.Message{ID: weir.ID{Origin: origin, Offset: uint64(body)}, Offset: uint64(body), Body: []byte{body}})
				}
				return msgs
			}

			Equal(t, "failed", sink.Write(impatient, msgs(c.first)) != nil, true)
			close(answer)
			sink.Reader = &cannedReader{next: weir.Run{Messages: msgs(c.fetched)}}
			Must(sink.Fetch(t.Context(), weir.Size{}))
			Equal(t, "error", sink.Write(t.Context(), msgs(c.then)), nil)
			var order string
			for len(stored) > 0 {
				order += <-stored
			}
			Equal(t, "stored", order, c.want)
		})
	}
}

// forwardTo returns a sink that sends a message only when the last has been answered.
func forwardTo(t *testing.T, stream appendFunc) *forwarder {
	t.Helper()
	server := Must(wire.NewServer(wire.ServerConfig{Publish: func(context.Context, string) (weir.Appender, error) { return stream, nil }}))
	listener := Must(net.Listen("tcp", "127.0.0.1:0"))
	Background(t, func(ctx context.Context) error { return server.Serve(ctx, listener) })
	client := Must(wire.NewClient(wire.ClientConfig{Address: listener.Addr().String(), WindowBytes: 1}))
	t.Cleanup(func() { client.Close() })
	return newForwarder(nil, Must(client.Producer("s", limit.Normal)))
}
