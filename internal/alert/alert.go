// Package alert evaluates the rules of metrics/alerts.yml without Prometheus.
package alert

import (
	"fmt"
	"math"
	"slices"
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
	sustained              []api.Alert // as of the last scrape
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
// Rules that must hold for a time are judged only that often, as Prometheus judges them.
func (w *Watch) Observe(now time.Time, r Reading) Verdict {
	latency := w.latency(now, r.WriteSeconds)
	present := levels{w.held.follow(r.Held), w.refused.follow(r.Refused), w.dead.follow(r.Dead), r.BacklogBytes}
	if w.levels.note(now, present, scrapeEvery, recently) {
		w.sustained = w.judgeSustained(now, present, r.Capacity, latency)
	}
	alerts := slices.Clone(w.sustained)
	if dead := present.dead - w.levels[0].value.dead; dead > 0 {
		alerts = append(alerts, w.alert("WeirDeadLetters", api.Warning,
			"In the last five minutes %v has had %s.", w.Subject, english.Plural(int(dead), "new dead letter", "")))
	}
	if mean, norm, large := w.sizesOfLate(now, r.BodyBytes); large {
		alerts = append(alerts, w.alert("WeirLargeMessages", api.Info,
			"The events of %v have lately averaged %s, against a norm of %s.", w.Subject, humanize.IBytes(uint64(mean)), humanize.IBytes(uint64(norm))))
	}
	return Verdict{alerts, latency}
}

func (w *Watch) judgeSustained(now time.Time, present levels, capacity int64, latency *api.Latency) (alerts []api.Alert) {
	past := w.levels.within(now, time.Minute)
	growth := max(present.backlog-past.backlog, 0)
	if w.filling.lasts(now, float64(present.backlog+10*growth) > 0.9*float64(capacity), 30*time.Second) {
		alerts = append(alerts, w.alert("WeirBufferFilling", api.Critical, "The buffer of %v has a backlog of %s out of %s%s.",
			w.Subject, humanize.IBytes(uint64(present.backlog)), humanize.IBytes(uint64(capacity)), growing(growth)))
	}
	events := max(present.held-past.held, present.refused-past.refused)
	if w.pressed.lasts(now, events > 100, 3*time.Minute) {
		alerts = append(alerts, w.alert("WeirBackpressure", api.Warning,
			"Writers to %v are being held back %s times a minute.", w.Subject, humanize.Comma(int64(events))))
	}
	if w.slow.lasts(now, latency != nil && latency.P99 > 0.5, time.Minute) {
		alerts = append(alerts, w.alert("WeirSlowWrites", api.Warning,
			"One in a hundred writes to %v takes about %.1f s or more.", w.Subject, latency.P99))
	}
	return alerts
}

func (w *Watch) alert(name string, severity api.Severity, format string, args ...any) api.Alert {
	return api.Alert{Name: name, Severity: severity, Stream: w.Stream, Sink: w.Sink, Sentence: fmt.Sprintf(format, args...)}
}

func growing(bytes int64) string {
	if bytes == 0 {
		return ""
	}
	return ", which grew by " + humanize.IBytes(uint64(bytes)) + " in the last minute"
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
	divide := w.moments.within(now, recently)
	lately, before := present.less(divide), divide.less(w.moments[0].value)
	if lately.count < 10 || before.count < 100 {
		return 0, 0, false
	}
	mean, norm = lately.sum/lately.count, before.sum/before.count
	deviation := math.Sqrt(max(before.squares/before.count-norm*norm, 0))
	return mean, norm, mean > norm+2*deviation && mean > 1.1*norm
}
