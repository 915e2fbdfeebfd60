package api

import "fmt"

// Status answers GET /v1/status. Counts are of events and last as long as the
// data directory; rates are events a second over the last few seconds.
type Status struct {
	Bottleneck string                  `json:"bottleneck"`
	Streams    map[string]StreamStatus `json:"streams"`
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
	// Blocked is why the stream is not taking events, if it is not.
	Blocked string `json:"blocked,omitempty"`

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
	Concurrency  int      `json:"concurrency"`

	Blocker   *Blocker `json:"blocker,omitempty"`
	StuckKeys int      `json:"stuck_keys"`
	HeldKeys  int      `json:"held_keys"`
	// Unmapped counts, for each field that has no column, the events that had it
	// since the relay started.
	Unmapped map[string]uint64 `json:"unmapped_fields,omitempty"`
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
}

func (b *Blocker) String() string {
	if b.Key == "" {
		return fmt.Sprint("the event at offset ", b.Offset)
	}
	return fmt.Sprintf("the event at offset %d, of key %q", b.Offset, b.Key)
}
