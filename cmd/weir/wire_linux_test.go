package main

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/weirflow/weir/internal/api"
	. "github.com/weirflow/weir/internal/testenv"
)

func TestPressureReachesTheSenderThroughTwoRelays(t *testing.T) {
	t.Parallel()
	const perRequest = 2000
	address := FreeAddress()
	core := newProcess(t, fmt.Sprintf(`
wire: {listen: "%s"}
streams:
  bulk:
    buffer: {max_size: 64MiB}
    sinks:
      db: {type: sqlite, path: absent/db}`, address)).start()
	edge := newProcess(t, fmt.Sprintf(`
streams:
  logs:
    priority: low
    buffer: {max_size: 32MiB}
    sinks:
      core: {type: weir, url: "weir://%[1]s", stream: bulk}
  alarms:
    priority: high
    sinks:
      core: {type: weir, url: "weir://%[1]s"}`, address)).start()

	accepted, pad := 0, strings.Repeat("0", 500)
	for refused := false; !refused; {
		var body strings.Builder
		for n := range perRequest {
			fmt.Fprintf(&body, `{"n":%d,"pad":"%s"}`, accepted+n, pad)
		}
		switch answer := Must(edge.Try(http.MethodPost, "/v1/streams/logs", body.String())); {
		case accepted > 300_000:
			t.Fatal("more was accepted than both buffers hold")
		case answer.Code == http.StatusOK:
			accepted += perRequest
		default:
			Equal(t, "answer", [...]bool{answer.Code == http.StatusServiceUnavailable, answer.Header.Get("Retry-After") != ""}, [...]bool{true, true})
			refused = core.Status().Streams["bulk"].Blocked != ""
		}
	}
	edge.AwaitSink("logs", "core", func(s api.SinkStatus) bool { return s.State == "busy" && strings.Contains(s.LastError, "full") })
	Contains(t, edge.Status().Bottleneck, "buffer of stream logs is full because sink core is busy")
	Contains(t, core.Status().Bottleneck, "buffer of stream bulk is full because sink db is down")
	edge.Post("alarms", `{"fire":true}`)
	Eventually(t, "another stream gets through", func() bool { return core.Status().Streams["alarms"].Accepted == 1 })
	for _, p := range []*process{edge, core} {
		if peak := p.peakMiB(); peak > 32+48 {
			t.Errorf("a relay took %d MiB with a budget of 32", peak)
		}
	}

	// Each is killed while the backlog drains.
	Equal(t, "error", os.Mkdir(filepath.Join(core.dir, "absent"), 0o700), nil)
	for _, p := range []*process{core, edge} {
		before := edge.Status().Streams["logs"].Sinks["core"].Delivered
		edge.AwaitSink("logs", "core", func(s api.SinkStatus) bool { return s.Delivered > before || s.Backlog == 0 })
		p.kill()
		p.start()
	}
	edge.AwaitSink("logs", "core", Drained)
	core.AwaitSink("bulk", "db", Drained)
	db := OpenSQLite(t, filepath.Join(core.dir, "absent", "db"))
	Equal(t, "rows, and those in their place", db.Column("SELECT count(*) || ' ' || sum(body ->> 'n' = rowid - 1) FROM events"), []string{fmt.Sprint(accepted, accepted)})
}
