package metrics

import (
	"maps"
	"slices"
	"strings"

	"github.com/weirflow/weir"
)

// A Collector records the present figures of some components. It must be safe for
// concurrent use, and give no two components of one kind the same labels.
type Collector func(Recorder)

// Collect calls c, and gives each sample to take.
func (c Collector) Collect(take func(Sample)) { c(Recorder{take: take}) }

// A Sample is the value of one series.
type Sample struct {
	Name, Help string
	Kind       Kind
	Labels     []Label // in order of name
	// Value is the sum, for a histogram. Only that has Count and Buckets.
	Value   float64
	Count   uint64
	Buckets []Bucket
}

// A Kind is a type of metric.
type Kind string

// The kinds, as Prometheus names them.
const (
	Counter   Kind = "counter"
	Gauge     Kind = "gauge"
	Histogram Kind = "histogram"
)

// A Label is a part of a series' identity.
type Label struct{ Name, Value string }

// A Bucket counts the values that were no more than its bound.
type Bucket struct {
	Bound float64
	Count uint64
}

// A Recorder takes samples, and gives them its labels.
type Recorder struct {
	take   func(Sample)
	labels []Label
}

// With returns a recorder with one more label, or with a new value for one that r
// has. Its name must be one that Prometheus allows.
func (r Recorder) With(name, value string) Recorder {
	r.labels = append(make([]Label, 0, len(r.labels)+1), r.labels...)
	r.labels = slices.DeleteFunc(r.labels, func(l Label) bool { return l.Name == name })
	r.labels = append(r.labels, Label{name, strings.ToValidUTF8(value, "\uFFFD")})
	slices.SortFunc(r.labels, func(a, b Label) int { return strings.Compare(a.Name, b.Name) })
	return r
}

// Counter records a total, which falls only when its component starts afresh.
func (r Recorder) Counter(name, help string, total uint64) {
	r.record(Counter, name, help, float64(total))
}

// Gauge records a level.
func (r Recorder) Gauge(name, help string, level float64) { r.record(Gauge, name, help, level) }

// Flag records a gauge that is 1 or 0.
func (r Recorder) Flag(name, help string, set bool) {
	level := 0.0
	if set {
		level = 1
	}
	r.Gauge(name, help, level)
}

// Outcomes records a counter for each way that something can turn out.
func (r Recorder) Outcomes(name, help string, totals map[string]uint64) {
	for _, outcome := range slices.Sorted(maps.Keys(totals)) {
		r.With("outcome", outcome).Counter(name, help, totals[outcome])
	}
}

// Pressure records how a kind of component has pushed back. This and the next three
// have one name for all kinds, so that one rule or chart covers them.
func (r Recorder) Pressure(component string, p weir.Pressure) {
	r.Backpressure(component, p.Events)
	r.With("component", component).record(Counter, "weir_unwritable_seconds_total", "Time spent asking writers to pause.", p.Unwritable.Seconds())
}

// Backpressure is [Recorder.Pressure] for one that is never in a state of being unwritable.
func (r Recorder) Backpressure(component string, events uint64) {
	r.With("component", component).Counter("weir_backpressure_events_total", "Times that a writer was made to wait or was turned away.", events)
}

// Dropped records the messages that were given up for a reason.
func (r Recorder) Dropped(component, reason string, total uint64) {
	r.With("component", component).With("reason", reason).Counter("weir_dropped_total", "Messages given up, by reason.", total)
}

// DeadLetters records the messages that were set aside as never to be written.
func (r Recorder) DeadLetters(component string, total uint64) {
	r.With("component", component).Counter("weir_dead_letters_total", "Messages set aside as dead letters.", total)
}

// Sizes records the sizes of messages.
func (r Recorder) Sizes(bytes *weir.Histogram) {
	r.histogram("weir_message_size_bytes", "Sizes of the bodies of messages.", bytes, 1<<5, 1<<22)
	r.record(Counter, "weir_message_size_squares_total", "Sum of the squares of those sizes, for their standard deviation.", bytes.Squares)
}

// histogram has a bucket for each power of two from first to last.
func (r Recorder) histogram(name, help string, h *weir.Histogram, first, last float64) {
	s := Sample{Name: name, Help: help, Kind: Histogram, Labels: r.labels, Value: h.Sum, Count: h.Count}
	for bound := first; bound <= last; bound *= 2 {
		s.Buckets = append(s.Buckets, Bucket{bound, h.AtMost(bound)})
	}
	r.take(s)
}

func (r Recorder) record(kind Kind, name, help string, value float64) {
	r.take(Sample{Name: name, Help: help, Kind: kind, Labels: r.labels, Value: value})
}
