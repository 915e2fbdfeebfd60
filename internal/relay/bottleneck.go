package relay

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/deliver"
	"github.com/weirflow/weir/internal/api"
	"github.com/weirflow/weir/journal"
)

// A finding is something that holds events back. The gravest is the bottleneck.
type finding struct {
	gravity  int
	backlog  uint64
	at       api.Place
	sentence string
}

const (
	bufferUntended = iota + 1
	readerSlow
	catchingUp
	linkSaturated
	fallingBehind
	sinkBusy
	sourceDown
	sinkDown
	bufferFull
	cannotStore
)

// bottleneck says in a sentence what most needs an operator's attention, and where that is.
func bottleneck(status api.Status) (string, *api.Place) {
	var worst finding
	consider := func(f finding) {
		if f.gravity > worst.gravity || f.gravity > 0 && f.gravity == worst.gravity && f.backlog > worst.backlog {
			worst = f
		}
	}
	consider(examineLink(status.Link))
	for _, name := range slices.Sorted(maps.Keys(status.Streams)) {
		examineStream(name, status.Streams[name], status.Link, consider)
	}
	switch {
	case worst.gravity > 0:
		return worst.sentence + ".", &worst.at
	case len(status.Streams) == 0:
		return "No bottleneck: no events have arrived yet.", nil
	}
	return "No bottleneck: every sink is keeping up.", nil
}

func counted(n uint64, noun string) string { return english.Plural(int(n), noun, "") }

func saturation(link api.LinkStatus) string {
	if link.Rate == 0 {
		return "saturated"
	}
	return "saturated at " + humanize.SIWithDigits(8*link.Rate, 1, "bit/s")
}

// examineLink blames no reader while the link is full, since that makes them all slow.
func examineLink(link api.LinkStatus) finding {
	switch {
	case link.Saturated:
		return finding{gravity: linkSaturated, at: api.Place{Kind: api.LinkSaturated}, sentence: "The link is " + saturation(link)}
	case len(link.SlowReaders) == 0:
		return finding{}
	}
	r := link.SlowReaders[0]
	return finding{
		gravity: readerSlow, at: api.Place{Kind: api.ReaderSlow, Stream: r.Stream, Reader: r.Address},
		sentence: fmt.Sprintf("The reader at %s is slow: stream %s has been waiting on it for %v", r.Address, r.Stream, time.Duration(r.Seconds)*time.Second),
	}
}

func examineStream(name string, stream api.StreamStatus, link api.LinkStatus, consider func(finding)) {
	full := strings.HasPrefix(stream.Blocked, weir.ErrFull.Error())
	if stream.Blocked != "" && !full {
		at := api.Place{Kind: api.BufferFailing, Stream: name}
		if stream.Blocked == journal.ErrDiskFull.Error() {
			at.Kind = api.DiskFull
		}
		consider(finding{gravity: cannotStore, at: at, sentence: fmt.Sprintf("Stream %s is refusing events: %s", name, stream.Blocked)})
	}
	if stream.LastError != "" {
		consider(finding{
			gravity: bufferUntended, at: api.Place{Kind: api.BufferFailing, Stream: name},
			sentence: fmt.Sprintf("The buffer of stream %s cannot be measured or trimmed: %s", name, stream.LastError),
		})
	}
	for _, sourceName := range slices.Sorted(maps.Keys(stream.Sources)) {
		if source := stream.Sources[sourceName]; source.State == string(deliver.Down) {
			consider(finding{
				gravity: sourceDown, at: api.Place{Kind: api.SourceDown, Stream: name, Source: sourceName},
				sentence: fmt.Sprintf("Source %s of stream %s is down: %s", sourceName, name, source.LastError),
			})
		}
	}
	for _, sinkName := range slices.Sorted(maps.Keys(stream.Sinks)) {
		f := examineSink(stream, stream.Sinks[sinkName], link, full)
		subject := fmt.Sprintf("Sink %s of stream %s", sinkName, name)
		if full && f.gravity > 0 {
			f.gravity, subject = bufferFull, fmt.Sprintf("The buffer of stream %s is full because sink %s", name, sinkName)
		}
		f.at.Stream, f.at.Sink, f.sentence = name, sinkName, subject+" "+f.sentence
		consider(f)
	}
}

// examineSink returns a sentence that lacks its subject.
func examineSink(stream api.StreamStatus, sink api.SinkStatus, link api.LinkStatus, full bool) finding {
	found := func(gravity int, kind api.Kind, format string, args ...any) finding {
		return finding{gravity, sink.Backlog, api.Place{Kind: kind}, fmt.Sprintf(format, args...)}
	}
	waiting, busy := counted(sink.Backlog, "event")+" waiting", sink.State == string(deliver.Busy)
	throttled := sink.OverLink && link.Saturated
	switch {
	case sink.State == string(deliver.Down) && sink.Blocker != nil && sink.Blocker.Suspected:
		return found(sinkDown, api.SinkDown, "is down, with %s behind %v: %s", waiting, sink.Blocker, sink.LastError)
	case sink.State == string(deliver.Down):
		return found(sinkDown, api.SinkDown, "is down, with %s: %s", waiting, sink.LastError)
	case sink.StuckKeys > 0 && sink.Blocker != nil:
		return found(sinkBusy, api.KeyStuck, "is stuck on %v, with %s: %s", sink.Blocker, waiting, sink.Blocker.Error)
	case busy && sink.HeldKeys > 0:
		return found(sinkBusy, api.KeyStuck, "is busy, with %s: %s", waiting, sink.LastError)
	case busy && throttled:
		// Either may be the cause: the other relay, or writes that the link makes long.
		return found(sinkBusy, api.SinkBusy, "is busy, with %s for a link that is %s: %s", waiting, saturation(link), sink.LastError)
	case throttled && isBehind(sink):
		return found(fallingBehind, api.LinkSaturated, "waits for the link, which is %s, with %s", saturation(link), waiting)
	case busy:
		return found(sinkBusy, api.SinkBusy, "is busy, with %s: %s", waiting, sink.LastError)
	case sink.Backlog == 0, !full && (!isBehind(sink) || sink.Backlog <= 1000 && !hasLongBacklog(sink)):
		return finding{}
	case sink.DrainSeconds == nil || full:
		return found(fallingBehind, api.SinkSlow, "is the slow part: it takes %s events a second%s while %s arrive, with %s",
			humanize.Comma(int64(sink.Rate)), whySlow(sink), humanize.Comma(int64(stream.Rate)), waiting)
	}
	return found(catchingUp, api.SinkCatchingUp, "has %s, and will catch up in about %v", waiting, time.Duration(*sink.DrainSeconds+1)*time.Second)
}

// hasLongBacklog tells a sink that is slow from one that has just been given a burst:
// its few events will take it over ten seconds, at a pace that it has shown.
func hasLongBacklog(sink api.SinkStatus) bool {
	if sink.RateLimit > 0 && float64(sink.Backlog) > 10*sink.RateLimit {
		return true
	}
	return sink.Latency != nil && float64(sink.Backlog) > 10*max(sink.Rate, float64(sink.Batch)/sink.Latency.P50)
}

func whySlow(sink api.SinkStatus) string {
	switch {
	case sink.RateLimit > 0 && sink.Rate > 0.8*sink.RateLimit:
		return ", which is its limit,"
	case sink.Latency != nil:
		return fmt.Sprintf(", at about %s a write,", humanize.SIWithDigits(sink.Latency.P50, 0, "s"))
	}
	return ""
}
