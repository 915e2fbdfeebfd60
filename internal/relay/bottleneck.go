package relay

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"

	"github.com/weirflow/weir/deliver"
	"github.com/weirflow/weir/internal/api"
	"github.com/weirflow/weir/journal"
)

// A finding is something that holds events back. The gravest is the bottleneck.
type finding struct {
	gravity  int
	backlog  uint64
	sentence string
}

const (
	catchingUp = iota + 1
	fallingBehind
	sinkBusy
	sourceDown
	sinkDown
	bufferFull
	cannotStore
)

// bottleneck says in a sentence what most needs an operator's attention.
func bottleneck(streams map[string]api.StreamStatus) string {
	worst := finding{sentence: "No bottleneck: every sink is keeping up."}
	if len(streams) == 0 {
		worst.sentence = "No bottleneck: no events have arrived yet."
	}
	consider := func(f finding) {
		if f.gravity > worst.gravity || f.gravity > 0 && f.gravity == worst.gravity && f.backlog > worst.backlog {
			worst = f
		}
	}
	for _, name := range slices.Sorted(maps.Keys(streams)) {
		stream := streams[name]
		full := stream.Blocked == journal.ErrFull.Error()
		if stream.Blocked != "" && !full {
			consider(finding{gravity: cannotStore, sentence: fmt.Sprintf("Stream %s is refusing events: %s.", name, stream.Blocked)})
		}
		for _, sourceName := range slices.Sorted(maps.Keys(stream.Sources)) {
			if source := stream.Sources[sourceName]; source.State == string(deliver.Down) {
				consider(finding{gravity: sourceDown, sentence: fmt.Sprintf("Source %s of stream %s is down: %s.", sourceName, name, source.LastError)})
			}
		}
		for _, sinkName := range slices.Sorted(maps.Keys(stream.Sinks)) {
			f := examine(stream, stream.Sinks[sinkName], full)
			subject := fmt.Sprintf("Sink %s of stream %s", sinkName, name)
			if full && f.gravity > 0 {
				f.gravity, subject = bufferFull, fmt.Sprintf("The buffer of stream %s is full because sink %s", name, sinkName)
			}
			f.sentence = subject + " " + f.sentence + "."
			consider(f)
		}
	}
	return worst.sentence
}

func counted(n uint64, noun string) string { return english.Plural(int(n), noun, "") }

func examine(stream api.StreamStatus, sink api.SinkStatus, full bool) finding {
	f := finding{backlog: sink.Backlog}
	waiting := counted(sink.Backlog, "event") + " waiting"
	switch {
	case sink.State == string(deliver.Down) && sink.Blocker != nil:
		f.gravity, f.sentence = sinkDown, fmt.Sprintf("is down, with %s behind %v: %s", waiting, sink.Blocker, sink.LastError)
	case sink.State == string(deliver.Down):
		f.gravity, f.sentence = sinkDown, fmt.Sprintf("is down, with %s: %s", waiting, sink.LastError)
	case sink.StuckKeys > 0 && sink.Blocker != nil:
		f.gravity, f.sentence = sinkBusy, fmt.Sprintf("is stuck on %v, with %s: %s", sink.Blocker, waiting, sink.Blocker.Error)
	case sink.State == string(deliver.Busy):
		f.gravity, f.sentence = sinkBusy, fmt.Sprintf("is busy, with %s: %s", waiting, sink.LastError)
	case sink.Backlog == 0, !full && float64(sink.Backlog) <= max(sink.Rate, 1000):
		// Less than a second's work is only what is in flight.
	case sink.DrainSeconds == nil || full:
		f.gravity = fallingBehind
		f.sentence = fmt.Sprintf("is the slow part: it takes %s events a second while %s arrive, with %s",
			humanize.Comma(int64(sink.Rate)), humanize.Comma(int64(stream.Rate)), waiting)
	default:
		f.gravity = catchingUp
		f.sentence = fmt.Sprintf("has %s, and will catch up in about %v", waiting, time.Duration(*sink.DrainSeconds+1)*time.Second)
	}
	return f
}
