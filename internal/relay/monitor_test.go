package relay

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus/testutil/promlint"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/flow"
	"github.com/weirflow/weir/internal/api"
	. "github.com/weirflow/weir/internal/testenv"
	"github.com/weirflow/weir/wire"
)

func TestMetricsNeedTheToken(t *testing.T) {
	t.Parallel()
	f := start(t, t.TempDir(), "{token: operator-token, write_tokens: [writer-token]}")
	f.Do(http.StatusUnauthorized, http.MethodGet, "/metrics", "")
	f.Do(http.StatusForbidden, http.MethodGet, "/metrics", "", "Authorization", "Bearer writer-token")
	Contains(t, f.Do(http.StatusOK, http.MethodGet, "/metrics", "", "Authorization", "Bearer operator-token").Body, "\nweir_link_saturated 0\n")
}

func TestMetricsAndAlertsOutlastAReload(t *testing.T) {
	t.Parallel()
	receiver := NewReceiver(t)
	receiver.Refuse(map[string]int{"poison": http.StatusBadRequest})
	yaml := "streams: {s: {id: n, sinks: {k: {type: http, url: '" + receiver.URL + "', rate: 500, batch: %d}}}}"
	f := start(t, t.TempDir(), fmt.Sprintf(yaml, 10))
	scrape := func(want ...string) {
		t.Helper()
		text := f.Do(http.StatusOK, http.MethodGet, "/metrics", "").Body
		Equal(t, "promlint's problems", Must(promlint.New(strings.NewReader(text)).Lint()), nil)
		Contains(t, text, want...)
	}
	f.Post("s", `{"n":1}`+"\n"+`{"n":"poison"}`+"\n"+`{"n":3}`+"\nbad")
	sink := f.AwaitSink("s", "k", func(k api.SinkStatus) bool { return Drained(k) && k.Latency != nil })
	Equal(t, "limits", [...]float64{float64(sink.Batch), sink.RateLimit}, [...]float64{10, 500})
	Eventually(t, "both alerts fire", func() bool { return len(f.Status().Alerts) == 2 })
	scrape(`weir_stream_accepted_total{stream="s"} 3`, `weir_message_size_bytes_sum{stream="s"} 28`,
		`weir_dead_letters_total{component="stream",stream="s"} 1`, `weir_dead_letters_total{component="delivery",sink="k",stream="s"} 1`,
		`weir_delivery_messages_total{outcome="delivered",sink="k",stream="s"} 2`, `weir_delivery_write_seconds_bucket{sink="k",stream="s",le="0.5"}`)

	Equal(t, "error", f.relay.Reload(configIn(t, f.dir, fmt.Sprintf(yaml, 7))), nil)
	scrape(`weir_stream_accepted_total{stream="s"} 3`, `weir_delivery_batch_limit{sink="k",stream="s"} 7`)
	Equal(t, "alerts", f.Status().Alerts, []api.Alert{
		{Name: "WeirDeadLetters", Severity: api.Warning, Stream: "s", Sentence: "In the last five minutes stream s has had 1 new dead letter."},
		{Name: "WeirDeadLetters", Severity: api.Warning, Stream: "s", Sink: "k", Sentence: "In the last five minutes sink k of stream s has had 1 new dead letter."},
	})

	f.stop()
	Equal(t, "alerts for old dead letters after a restart", len(start(t, f.dir, fmt.Sprintf(yaml, 7)).Status().Alerts), 0)
}

func TestAGrowingBacklogHasATimeToFill(t *testing.T) {
	t.Parallel()
	f := start(t, t.TempDir(), fmt.Sprintf(stalled, "block"))
	Eventually(t, "it is known", func() bool {
		f.Post("s", a)
		return f.Status().Streams["s"].FillSeconds != nil
	})
	f.release()
	f.AwaitSink("s", "k", Drained)
	s := f.Status().Streams["s"]
	Equal(t, "time to fill and backlog, once drained", []any{s.FillSeconds, s.BacklogBytes}, []any{(*float64)(nil), int64(0)})
}

func TestSlowReadersAreNamed(t *testing.T) {
	t.Parallel()
	address := FreeAddress()
	f := start(t, t.TempDir(), "wire: {listen: '"+address+"'}\nstreams: {listed: {sinks: {k: {type: stdout}}}}")
	f.Post("listed", ndjson(numbered(0, 4000, 4000)))
	f.Post("subscribed", ndjson(numbered(0, 4000, 30)))
	f.Post("quick", a)

	follow := func(stream string) net.Conn {
		c := Must(net.Dial("tcp", f.Address))
		t.Cleanup(func() { c.Close() })
		Must(fmt.Fprintf(c, "GET /v1/streams/%s/events?follow=true HTTP/1.1\r\nHost: localhost\r\n\r\n", stream))
		return c
	}
	lister := follow("listed")
	follow("quick")
	client := Must(wire.NewClient(wire.ClientConfig{Address: address}))
	defer client.Close()
	for _, stream := range []string{"quick", "subscribed"} {
		go func() {
			_ = flow.ForEach(t.Context(), client.Subscribe(stream, 0), func(ctx context.Context, _ weir.Message) error {
				<-ctx.Done()
				return nil
			})
		}()
	}

	var status api.Status
	Eventually(t, "two are slow", func() bool {
		status = f.Status()
		return len(status.Link.SlowReaders) >= 2 && status.BottleneckAt != nil && status.BottleneckAt.Kind == api.ReaderSlow
	})
	slow := map[string]string{}
	for _, r := range status.Link.SlowReaders {
		slow[r.Stream] = r.Address
	}
	Equal(t, "streams", slices.Sorted(maps.Keys(slow)), []string{"listed", "subscribed"})
	Equal(t, "address", slow["listed"], lister.LocalAddr().String())
	Contains(t, status.Bottleneck, "The reader at "+status.BottleneckAt.Reader+" is slow")

	Equal(t, "error", errors.Join(lister.Close(), client.Close()), nil)
	Eventually(t, "none is slow", func() bool { return len(f.Status().Link.SlowReaders) == 0 })
}

func TestASaturatedLinkIsNamed(t *testing.T) {
	t.Parallel()
	address := FreeAddress()
	start(t, t.TempDir(), "wire: {listen: '"+address+"'}")
	edge := start(t, t.TempDir(), "{link: {rate: 2Mbit}, streams: {s: {sinks: {core: {type: weir, url: 'weir://"+address+"'}}}}}")
	edge.Post("s", ndjson(numbered(0, 10_000, 1000)))
	Eventually(t, "the bottleneck says so", func() bool {
		status := edge.Status()
		return status.Link.Saturated && status.BottleneckAt.Sink == "core" && strings.Contains(status.Bottleneck, "is saturated at 1.9 Mbit/s")
	})
}
