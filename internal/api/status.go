package api

// Status answers GET /v1/status. Counts are of events and last as long as the
// data directory; rates are events a second over the last few seconds.
type Status struct {
	Bottleneck string                  `json:"bottleneck"`
	Streams    map[string]StreamStatus `json:"streams"`
}

// StreamStatus accounts for a stream. For each of its sinks,
// Accepted = Delivered + Backlog + Dead + Dropped + Skipped.
type StreamStatus struct {
	Accepted uint64 `json:"accepted"`
	// Dropped is the most that the overflow policy has kept from any sink.
	Dropped uint64 `json:"dropped"`
	// Dead is Rejected, which were never accepted, and every sink's Dead.
	Dead     uint64 `json:"dead"`
	Rejected uint64 `json:"rejected"`
	// Refused counts the requests told to come back later since the relay started.
	Refused uint64  `json:"refused"`
	Rate    float64 `json:"rate"`

	BufferBytes    int64 `json:"buffer_bytes"`
	BufferMaxBytes int64 `json:"buffer_max_bytes"`
	// Blocked is why the stream is not taking events, if it is not.
	Blocked string `json:"blocked,omitempty"`

	Sinks map[string]SinkStatus `json:"sinks"`
}

// SinkStatus accounts for one sink of a stream.
type SinkStatus struct {
	Delivered uint64 `json:"delivered"`
	Backlog   uint64 `json:"backlog"`
	Dead      uint64 `json:"dead"`
	Dropped   uint64 `json:"dropped"`
	// Skipped had expired before the sink was added.
	Skipped uint64 `json:"skipped"`

	State     string  `json:"state"`
	LastError string  `json:"last_error"`
	Rate      float64 `json:"rate"`
	// DrainSeconds is when the backlog will be gone, or nil if it is not shrinking.
	DrainSeconds *float64 `json:"drain_seconds"`
}
