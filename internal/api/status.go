package api

import "fmt"

// Status answers GET /v1/status. Counts are of events and last as long as the
// data directory; rates are events a second over the last few seconds.
type Status struct {
	// Bottleneck says in a sentence what most needs attention, and BottleneckAt
	// where that is. It is nil if nothing does.
	Bottleneck   string `json:"bottleneck"`
	BottleneckAt *Place `json:"bottleneck_at"`
	// Alerts are those firing now, the gravest first.
	Alerts  []Alert                 `json:"alerts"`
	Link    LinkStatus              `json:"link"`
	Streams map[string]StreamStatus `json:"streams"`
}

// A Place is where a bottleneck is. With only a stream it is that stream's buffer,
// and with no stream it is the link.
type Place struct {
	Kind   Kind   `json:"kind"`
	Stream string `json:"stream,omitempty"`
	Sink   string `json:"sink,omitempty"`
	Source string `json:"source,omitempty"`
	// Reader is the address of a slow reader.
	Reader string `json:"reader,omitempty"`
}

// A Kind is a cause of a bottleneck.
type Kind string

// The kinds of bottleneck. A buffer that is full because of a sink has that sink's kind.
const (
	SinkCatchingUp Kind = "sink_catching_up"
	SinkSlow       Kind = "sink_slow"
	SinkBusy       Kind = "sink_busy"
	SinkDown       Kind = "sink_down"
	KeyStuck       Kind = "key_stuck"
	SourceDown     Kind = "source_down"
	DiskFull       Kind = "disk_full"
	BufferFailing  Kind = "buffer_failing"
	LinkSaturated  Kind = "link_saturated"
	ReaderSlow     Kind = "reader_slow"
)

// An Alert is a rule that is firing for a stream, or for one of its sinks.
type Alert struct {
	// Name is the rule's in the Prometheus rules file.
	Name     string   `json:"name"`
	Severity Severity `json:"severity"`
	Stream   string   `json:"stream"`
	Sink     string   `json:"sink,omitempty"`
	Sentence string   `json:"sentence"`
}

// Severity says how soon an alert needs attention.
type Severity string

// The severities, gravest first.
const (
	Critical Severity = "critical"
	Warning  Severity = "warning"
	Info     Severity = "info"
)

// LinkStatus describes the way out to readers and to other relays.
type LinkStatus struct {
	// Rate is the limit in bytes a second, set or discovered, or zero while there is none.
	Rate float64 `json:"rate"`
	// Saturated says that all of it is in use.
	Saturated bool `json:"saturated"`
	// SlowReaders are the slowest few that keep the relay waiting, the slowest first.
	SlowReaders []SlowReader `json:"slow_readers"`
}

// A SlowReader is a subscriber, or a client of a listing, that takes events more
// slowly than the relay has them to give.
type SlowReader struct {
	Address string `json:"address"`
	Stream  string `json:"stream"`
	// Seconds is for how long it has been doing so.
	Seconds float64 `json:"seconds"`
}

// StreamStatus accounts for a stream. For each of its sinks,
// Accepted = Delivered + Duplicate + Backlog + Dead + Dropped + Skipped.
type StreamStatus struct {
	// Shared marks a stream whose buffer is Kafka. Its backlogs and dead letters are
	// then those of all relays, and its other counts this one's since it started.
	Shared bool `json:"shared,omitzero"`

	Accepted uint64 `json:"accepted"`
	// Dropped is the most that the overflow policy has kept from any sink.
	Dropped uint64 `json:"dropped"`
	// Dead is the dead letters held: every sink's, and those rejected at intake.
	Dead uint64 `json:"dead"`
	// Rejected counts the bad events at intake, which were never accepted.
	Rejected uint64 `json:"rejected"`
	// Refused counts the requests told to come back later since the relay started.
	Refused uint64  `json:"refused"`
	Rate    float64 `json:"rate"`

	BufferBytes    int64 `json:"buffer_bytes"`
	BufferMaxBytes int64 `json:"buffer_max_bytes"`
	// BacklogBytes is the part of BufferBytes that some sink still needs. The rest gives way.
	BacklogBytes int64 `json:"backlog_bytes"`
	// ParkedBytes is the most that any sink has moved out of the buffer, and has yet to deliver.
	ParkedBytes int64 `json:"parked_bytes"`
	// FillSeconds is the soonest that the backlog will fill the buffer, or nil if it is not growing.
	FillSeconds *float64 `json:"fill_seconds"`
	// Blocked is why the stream is not taking events, if it is not.
	Blocked string `json:"blocked,omitempty"`
	// LastError is why a Kafka buffer cannot be measured or trimmed, while it cannot.
	LastError string `json:"last_error,omitempty"`

	Sources map[string]SourceStatus `json:"sources,omitempty"`
	Sinks   map[string]SinkStatus   `json:"sinks"`
}

// SourceStatus says how a source of a stream is doing.
type SourceStatus struct {
	// Received counts its messages since the relay started.
	Received uint64 `json:"received"`
	// Lag is how many have yet to be taken, where the source can tell.
	Lag       *uint64 `json:"lag,omitempty"`
	State     string  `json:"state"`
	LastError string  `json:"last_error"`
}

// SinkStatus accounts for one sink of a stream.
type SinkStatus struct {
	Delivered uint64 `json:"delivered"`
	Duplicate uint64 `json:"duplicate"`
	Backlog   uint64 `json:"backlog"`
	Dead      uint64 `json:"dead"`
	// Dropped is by the overflow policy, or by purging dead letters.
	Dropped uint64 `json:"dropped"`
	// Skipped had expired before the sink was added, or was lost to damage.
	Skipped uint64 `json:"skipped"`
	// Parked is the part of Backlog that waits behind stuck, slow or held keys.
	Parked uint64 `json:"parked"`
	// Replayed counts the events that were made backlog again.
	Replayed uint64 `json:"replayed"`

	// Lag is the backlog in a shared buffer, whose offsets are a few more than its events.
	// It is absent until the relay has joined the sink's group.
	Lag        *uint64     `json:"lag,omitempty"`
	Partitions []Partition `json:"partitions,omitempty"`

	State     string  `json:"state"`
	LastError string  `json:"last_error"`
	Rate      float64 `json:"rate"`
	// DrainSeconds is when the backlog will be gone, or nil if it is not shrinking.
	DrainSeconds *float64 `json:"drain_seconds"`
	// Latency is that of its writes in the last minute, or nil if none has ended.
	Latency *Latency `json:"latency"`

	// These are its limits now: writes at once, events in a write, and events a
	// second, which is zero while there is none.
	Concurrency int     `json:"concurrency"`
	Batch       int     `json:"batch"`
	RateLimit   float64 `json:"rate_limit"`
	// OverLink marks a sink that is another relay, whose events go through the link.
	OverLink bool `json:"over_link,omitzero"`

	Blocker   *Blocker `json:"blocker,omitempty"`
	StuckKeys int      `json:"stuck_keys"`
	HeldKeys  int      `json:"held_keys"`
	// Unmapped counts, for each field that has no column, the events that had it
	// since the relay started.
	Unmapped map[string]uint64 `json:"unmapped_fields,omitempty"`
}

// Latency is in seconds, estimated from a histogram.
type Latency struct {
	P50 float64 `json:"p50"`
	P99 float64 `json:"p99"`
}

// A Partition is a sink's place in one part of a shared buffer.
type Partition struct {
	Number int32  `json:"number"`
	Lag    uint64 `json:"lag"`
	// Here is set if this relay is delivering it.
	Here bool `json:"here"`
}

// A Blocker is the event that has been failing on its own for longest.
type Blocker struct {
	ID       string `json:"id"`
	Offset   uint64 `json:"offset"`
	Key      string `json:"key,omitempty"`
	Attempts int    `json:"attempts"`
	Error    string `json:"error"`
	// Suspected is false in what is plainly an outage, where it was only the first to be tried.
	Suspected bool `json:"suspected"`
}

func (b *Blocker) String() string {
	if b.Key == "" {
		return fmt.Sprint("the event at offset ", b.Offset)
	}
	return fmt.Sprintf("the event at offset %d, of key %q", b.Offset, b.Key)
}
