package dashboard_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/weirflow/weir/internal/api"
	"github.com/weirflow/weir/internal/dashboard"
	. "github.com/weirflow/weir/internal/testenv"
)

// A stage serves the dashboard with a status of the test's choosing, for states that
// are slow to bring about in a relay. Its list of dead letters has no end.
type stage struct {
	address  string
	status   atomic.Pointer[api.Status]
	listings atomic.Int32 // under way
}

func newStage(t *testing.T, status api.Status) *stage {
	s := new(stage)
	s.show(status)
	mux := http.NewServeMux()
	dashboard.Register(mux)
	mux.HandleFunc("GET /v1/status", func(w http.ResponseWriter, _ *http.Request) { _ = json.NewEncoder(w).Encode(s.status.Load()) })
	mux.HandleFunc("GET /v1/streams/{stream}/dead", func(w http.ResponseWriter, _ *http.Request) {
		s.listings.Add(1)
		defer s.listings.Add(-1)
		for n, err := 1, error(nil); err == nil; n++ {
			_, err = fmt.Fprintf(w, `{"id":"x","received_at":"now","sink":"db","error":"no","event":{"n":%d}}`+"\n", n)
		}
	})
	server := httptest.NewServer(mux)
	t.Cleanup(server.Close)
	s.address = server.Listener.Addr().String()
	return s
}

// show gives empty lists for nil ones, as the relay does.
func (s *stage) show(status api.Status) {
	status.Alerts = append([]api.Alert{}, status.Alerts...)
	status.Link.SlowReaders = append([]api.SlowReader{}, status.Link.SlowReaders...)
	s.status.Store(&status)
}

func streamWith(sink api.SinkStatus) api.StreamStatus {
	return api.StreamStatus{BufferMaxBytes: 10 << 30, Dead: sink.Dead, Sinks: map[string]api.SinkStatus{"db": sink}}
}

func TestManyStreamsLongErrorsAndEndlessLetters(t *testing.T) {
	t.Parallel()
	cause, worst := markup+strings.Repeat("e", 100_000), strings.Repeat("z", 64)
	status := api.Status{
		Bottleneck: "Sink db is down: " + cause, BottleneckAt: &api.Place{Kind: api.SinkDown, Stream: worst, Sink: "db"},
		Streams: map[string]api.StreamStatus{worst: streamWith(api.SinkStatus{
			State: "down", LastError: cause, Backlog: 9_876_543_210, Dead: 5_000_000,
			Blocker: &api.Blocker{Key: markup, Error: cause, Suspected: true}, Unmapped: map[string]uint64{markup: 1},
		})},
	}
	for i := range 255 {
		name := fmt.Sprint("stream-", i)
		status.Streams[name] = streamWith(api.SinkStatus{State: "ok"})
		status.Alerts = append(status.Alerts, api.Alert{Name: "Rule", Severity: api.Info, Stream: name, Sentence: name + " has " + markup})
	}
	s := newStage(t, status)
	p := open(t, s.address)

	p.await("#tally", "256 streams, 1 in trouble")
	Equal(t, "the open streams", p.text(".stream[open] h2"), worst)
	Equal(t, "the first stream", p.text(".stream:first-child h2"), worst)
	for _, where := range []string{"#verdict", "#alerts", ".node.marked .cause", ".node.marked code"} {
		Contains(t, p.text(where), markup)
	}
	Equal(t, "elements made of text", evaluate[int](p, `document.querySelectorAll("main img, main script").length`), 0)
	p.awaitCount("canvas", 5)
	p.fits("many")
	p.emulate(phone, "light")
	p.fits("many-phone")

	p.click("button.letters")
	p.await("#dead-range", "1 to 50")
	p.click("#dead-next")
	p.await("#dead-range", "51 to 100")
	Equal(t, "the first letter", p.text("#letters li:first-child pre"), `{"n":51}`)
	Eventually(t, "the page has hung up", func() bool { return s.listings.Load() == 0 })
	p.click("#dead-close")

	p.enter("#filter", "m-25")
	p.await("#tally", "6 of 256")
	p.click(`#alerts [data-show="stream-1"]`)
	p.await(`[data-stream="stream-1"] .flow`, "sink db")
}

func TestEachKindOfBottleneckIsMarked(t *testing.T) {
	t.Parallel()
	logs := streamWith(api.SinkStatus{State: "busy", StuckKeys: 1, Blocker: &api.Blocker{Offset: 7, Key: "customer-9", Attempts: 3, Error: "deadlock", Suspected: true}})
	logs.Sources = map[string]api.SourceStatus{"db": {State: "down", LastError: "no route", Lag: new(uint64(12))}}
	logs.Blocked, logs.ParkedBytes = "the disk is full", 2048
	status := api.Status{
		Streams: map[string]api.StreamStatus{"logs": logs},
		Link:    api.LinkStatus{Rate: 6.25e6, Saturated: true, SlowReaders: []api.SlowReader{{Address: "127.0.0.1:5555", Stream: "logs", Seconds: 12}}},
		Alerts:  []api.Alert{{Name: "Filling", Severity: api.Critical, Stream: "logs", Sentence: "The buffer is about to fill."}},
	}
	s := newStage(t, status)
	p := open(t, s.address)
	p.await("#alerts", "critical", "The buffer is about to fill.")
	for at, want := range map[api.Place][]string{
		{Kind: api.KeyStuck, Stream: "logs", Sink: "db"}:                 {".marked", "sink db", "customer-9", "deadlock"},
		{Kind: api.SinkDown, Stream: "logs", Sink: "db"}:                 {"#verdict", "weir sink skip logs db"},
		{Kind: api.SourceDown, Stream: "logs", Source: "db"}:             {".marked", "source db", "no route"},
		{Kind: api.DiskFull, Stream: "logs"}:                             {".marked", "buffer", "the disk is full", "2 KiB"},
		{Kind: api.ReaderSlow, Stream: "logs", Reader: "127.0.0.1:5555"}: {".marked", "reader 127.0.0.1:5555"},
		{Kind: api.LinkSaturated}:                                        {"#link", "Link saturated at 50 Mbit/s"},
	} {
		status.Bottleneck, status.BottleneckAt = string(at.Kind), &at
		s.show(status)
		p.await("#verdict .sentence", status.Bottleneck)
		Equal(t, "marks", p.count(".marked, #link .badge.solid"), 1)
		Contains(t, p.text(want[0]), want[1:]...)
		p.fits(string(at.Kind))
	}
}
