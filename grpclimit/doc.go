// Package grpclimit carries overload across gRPC.
//
// A [Server] admits as many calls at once as its handlers can work on, the urgent
// ones first, and refuses the rest with UNAVAILABLE, RetryInfo and the pushback
// trailer. A [Client] fails fast while a server has asked for a pause, and retries
// what is safe to repeat, within a budget. Each works without the other.
//
// A call's priority comes from [limit.WithPriority], and travels under
// [PriorityKey]. By default a server lets a client lower it, but not raise it.
package grpclimit

const (
	// PriorityKey is "low", "normal" or "high" in a call's metadata.
	PriorityKey = "weir-priority"
	// UnprocessedKey marks the refusal of a call that no handler has seen, which is
	// therefore safe to repeat. It is a trailer and not a detail of the status,
	// because a handler may return the status of a call that it made itself.
	UnprocessedKey = "weir-unprocessed"
)
