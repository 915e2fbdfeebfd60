package relay

import (
	"testing"

	"github.com/weirflow/weir/internal/api"
	. "github.com/weirflow/weir/internal/testenv"
)

func TestBottleneck(t *testing.T) {
	const disk = "the disk is full"
	saturated := api.LinkStatus{Rate: 6.25e6, Saturated: true, SlowReaders: []api.SlowReader{{Address: "10.0.0.7:4000", Stream: "s", Seconds: 12.5}}}
	at := func(kind api.Kind) *api.Place { return &api.Place{Kind: kind, Stream: "s", Sink: "k"} }
	for want, c := range map[string]struct {
		stream api.StreamStatus
		sink   api.SinkStatus
		link   api.LinkStatus
		at     *api.Place
	}{
		"No bottleneck: every sink is keeping up.": {sink: api.SinkStatus{Rate: 9000, Backlog: 5000}},
		"Stream s is refusing events: the disk is full.": {
			stream: api.StreamStatus{Blocked: disk}, sink: api.SinkStatus{State: "down"}, at: &api.Place{Kind: api.DiskFull, Stream: "s"},
		},
		"The buffer of stream s cannot be measured or trimmed: denied.": {
			stream: api.StreamStatus{LastError: "denied"}, at: &api.Place{Kind: api.BufferFailing, Stream: "s"},
		},
		"Source bus of stream s is down: refused.": {
			stream: api.StreamStatus{Sources: map[string]api.SourceStatus{"bus": {State: "down", LastError: "refused"}}},
			at:     &api.Place{Kind: api.SourceDown, Stream: "s", Source: "bus"},
		},
		"Sink k of stream s is down, with 7 events waiting: refused.": {
			sink: api.SinkStatus{State: "down", LastError: "refused", Backlog: 7, OverLink: true, Blocker: &api.Blocker{}}, link: saturated, at: at(api.SinkDown),
		},
		"Sink k of stream s is down, with 7 events waiting behind the event at offset 4: 500.": {
			sink: api.SinkStatus{State: "down", LastError: "500", Backlog: 7, Blocker: &api.Blocker{Offset: 4, Suspected: true}}, at: at(api.SinkDown),
		},
		`Sink k of stream s is stuck on the event at offset 4, of key "c", with 1 event waiting: 500.`: {
			sink: api.SinkStatus{State: "busy", Backlog: 1, StuckKeys: 1, Blocker: &api.Blocker{Offset: 4, Key: "c", Error: "500"}}, at: at(api.KeyStuck),
		},
		"Sink k of stream s is the slow part: it takes 100 events a second while 9,000 arrive, with 50,000 events waiting.": {
			stream: api.StreamStatus{Rate: 9000}, sink: api.SinkStatus{Rate: 100, Backlog: 50_000}, link: saturated, at: at(api.SinkSlow),
		},
		"Sink k of stream s is the slow part: it takes 2 events a second, at about 375 ms a write, while 9 arrive, with 300 events waiting.": {
			stream: api.StreamStatus{Rate: 9}, at: at(api.SinkSlow),
			sink: api.SinkStatus{Rate: 2.5, Backlog: 300, Batch: 1, Latency: &api.Latency{P50: 0.375}},
		},
		"Sink k of stream s is the slow part: it takes 5 events a second, which is its limit, while 9 arrive, with 300 events waiting.": {
			stream: api.StreamStatus{Rate: 9}, sink: api.SinkStatus{Rate: 5, RateLimit: 5, Backlog: 300}, at: at(api.SinkSlow),
		},
		"Sink k of stream s has 50,000 events waiting, and will catch up in about 1m30s.": {
			sink: api.SinkStatus{Rate: 560, Backlog: 50_000, DrainSeconds: new(89.3)}, at: at(api.SinkCatchingUp),
		},
		"Sink k of stream s waits for the link, which is saturated at 50 Mbit/s, with 900 events waiting.": {
			sink: api.SinkStatus{Rate: 100, Backlog: 900, OverLink: true}, link: saturated, at: at(api.LinkSaturated),
		},
		"Sink k of stream s is busy, with 900 events waiting for a link that is saturated at 50 Mbit/s: full.": {
			sink: api.SinkStatus{State: "busy", LastError: "full", Backlog: 900, OverLink: true}, link: saturated, at: at(api.SinkBusy),
		},
		"The link is saturated at 50 Mbit/s.": {link: saturated, at: &api.Place{Kind: api.LinkSaturated}},
		"The reader at 10.0.0.7:4000 is slow: stream s has been waiting on it for 12s.": {
			link: api.LinkStatus{SlowReaders: saturated.SlowReaders}, at: &api.Place{Kind: api.ReaderSlow, Stream: "s", Reader: "10.0.0.7:4000"},
		},
	} {
		c.stream.Sinks = map[string]api.SinkStatus{"k": c.sink}
		quiet := api.StreamStatus{Sinks: map[string]api.SinkStatus{"k": {Backlog: 3}}}
		sentence, place := bottleneck(api.Status{Link: c.link, Streams: map[string]api.StreamStatus{"quiet": quiet, "s": c.stream}})
		Equal(t, "bottleneck", sentence, want)
		Equal(t, "place of: "+want, place, c.at)
	}
}
