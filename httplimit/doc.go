// Package httplimit carries overload across HTTP.
//
// A [Server] admits as many requests at once as its handler can work on, the
// urgent ones first, and refuses the rest with 503 or 429 and Retry-After.
// A [Transport] fails fast while a server has asked for a pause, and retries what
// is safe to repeat, within a budget. Each works without the other.
//
// A request's priority comes from [limit.WithPriority], and travels in
// [PriorityHeader]. By default a server lets a client lower it, but not raise it.
package httplimit

const (
	// PriorityHeader is "low", "normal" or "high" in a request.
	PriorityHeader = "Weir-Priority"
	// UnprocessedHeader marks the refusal of a request that no handler has seen,
	// which is therefore safe to repeat whatever its method.
	UnprocessedHeader = "Weir-Unprocessed"
)
