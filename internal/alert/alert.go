// Package alert evaluates the rules of metrics/alerts.yml without Prometheus.
package alert

import (
	"fmt"
	"math"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/internal/api"
)

const (
	scrapeEvery = 15 * time.Second
	recently    = 5 * time.Minute
	normSpan    = time.Hour
)

// A Subject is a stream, one of its sinks, or with neither the link.
type Subject struct{ Stream, Sink string }

func (s Subject) String() string {
	switch {
	case s.Sink != "":
		return "sink " + s.Sink + " of stream " + s.Stream
	case s.Stream != "":
		return "stream " + s.Stream
	}
	return "the link"
}

// A Reading is a subject's figures at one time. Those that it does not have are zero.
type Reading struct {
	// Held and Refused are two counts of backpressure, which may overlap.
	Held, Refused, Dead     uint64
	BacklogBytes, Capacity  int64
	WriteSeconds, BodyBytes *weir.Histogram
}

// A Verdict is what the readings so far come to.
type Verdict struct {
	Alerts []api.Alert
	// Latency is as in the status.
	Latency *api.Latency
}

// A Watch follows one subject. Its zero value is ready once Subject is set.
type Watch struct {
	Subject

	held, refused, dead counter
	writes, sizes       tally

	levels    history[levels]
	latencies history[weir.Histogram]
	moments   history[moments]

	filling, pressed, slow spell
}

type levels struct {
	held, refused, dead uint64
	backlog             int64
}

// A tally is a counter for histograms.
type tally struct{ last, total weir.Histogram }

func (t *tally) follow(h *weir.Histogram) *weir.Histogram {
	t.total.Add(new(h.Since(&t.last)))
	t.last = *h
	return &t.total
}

// Observe takes a reading, of which there should be one at least every 15 seconds.
func (w *Watch) Observe(now time.Time, r Reading) (v Verdict) {
	fire := func(name string, severity api.Severity, format string, args ...any) {
		v.Alerts = append(v.Alerts, api.Alert{Name: name, Severity: severity, Stream: w.Stream, Sink: w.Sink, Sentence: fmt.Sprintf(format, args...)})
	}
	present := levels{w.held.follow(r.Held), w.refused.follow(r.Refused), w.dead.follow(r.Dead), r.BacklogBytes}
	w.levels.note(now, present, scrapeEvery, recently)
	past := w.levels.since(now.Add(-time.Minute))
	// Between scrapes the window is a little short of a minute. At the start it is far
	// short, and what it has seen is all that there was.
	toMinute := 1.0
	if span := now.Sub(past.at); span >= time.Minute-scrapeEvery && past != &w.levels[0] {
		toMinute = 1 / span.Minutes()
	}

	growth := float64(max(present.backlog-past.value.backlog, 0))
	if w.filling.lasts(now, float64(r.BacklogBytes)+10*growth*toMinute > 0.9*float64(r.Capacity), 30*time.Second) {
		fire("WeirBufferFilling", api.Critical, "The buffer of %v has a backlog of %s out of %s%s.",
			w.Subject, humanize.IBytes(uint64(r.BacklogBytes)), humanize.IBytes(uint64(r.Capacity)), fullIn(r.Capacity-r.BacklogBytes, growth/now.Sub(past.at).Seconds()))
	}

	events := float64(max(present.held-past.value.held, present.refused-past.value.refused)) * toMinute
	if w.pressed.lasts(now, events > 100, 3*time.Minute) {
		fire("WeirBackpressure", api.Warning, "Writers to %v are being held back %s times a minute.", w.Subject, humanize.Comma(int64(events)))
	}

	if v.Latency = w.latency(now, r.WriteSeconds); w.slow.lasts(now, v.Latency != nil && v.Latency.P99 > 0.5, time.Minute) {
		fire("WeirSlowWrites", api.Warning, "One in a hundred writes to %v takes about %.1f s or more.", w.Subject, v.Latency.P99)
	}

	if dead := present.dead - w.levels[0].value.dead; dead > 0 {
		fire("WeirDeadLetters", api.Warning, "In the last five minutes %v has had %s.", w.Subject, english.Plural(int(dead), "new dead letter", ""))
	}

	if mean, norm, large := w.sizesOfLate(now, r.BodyBytes); large {
		fire("WeirLargeMessages", api.Info, "The events of %v have lately averaged %s, against a norm of %s.",
			w.Subject, humanize.IBytes(uint64(mean)), humanize.IBytes(uint64(norm)))
	}
	return v
}

func fullIn(room int64, perSecond float64) string {
	if seconds := float64(room) / perSecond; seconds > 0 && seconds < time.Hour.Seconds() {
		return fmt.Sprint(", and at the last minute's pace will be full in ", time.Duration(seconds+1)*time.Second)
	}
	return ""
}

func (w *Watch) latency(now time.Time, seconds *weir.Histogram) *api.Latency {
	if seconds == nil {
		return nil
	}
	total := w.writes.follow(seconds)
	w.latencies.note(now, *total, scrapeEvery, time.Minute)
	lately := total.Since(&w.latencies[0].value)
	if lately.Count == 0 {
		return nil
	}
	return &api.Latency{P50: lately.Quantile(0.5), P99: lately.Quantile(0.99)}
}

// moments are all that a mean and a deviation need.
type moments struct{ count, sum, squares float64 }

func (m moments) less(earlier moments) moments {
	return moments{m.count - earlier.count, m.sum - earlier.sum, m.squares - earlier.squares}
}

func (w *Watch) sizesOfLate(now time.Time, bytes *weir.Histogram) (mean, norm float64, large bool) {
	if bytes == nil {
		return 0, 0, false
	}
	total := w.sizes.follow(bytes)
	present := moments{float64(total.Count), total.Sum, total.Squares}
	w.moments.note(now, present, time.Minute, normSpan+recently)
	divide := w.moments.since(now.Add(-recently)).value
	lately, before := present.less(divide), divide.less(w.moments[0].value)
	if lately.count < 10 || before.count < 100 {
		return 0, 0, false
	}
	mean, norm = lately.sum/lately.count, before.sum/before.count
	deviation := math.Sqrt(max(before.squares/before.count-norm*norm, 0))
	return mean, norm, mean > norm+2*deviation && mean > 1.1*norm
}
