// Package limit decides how fast, how much at once and how soon again.
//
//   - [Rate] holds callers to a known number of events or bytes a second.
//   - [AdaptiveRate] finds that number from the share of attempts that fail.
//   - [Concurrency] finds how many attempts a server can work on at once, from
//     their latency and their failures.
//   - [Retry] repeats an attempt, spaced by a [Backoff] and within a [Budget].
//   - [Gate] and [Caller] put these together for a server and for its clients,
//     whatever the protocol.
//
// Everything is safe for concurrent use, and nothing starts a goroutine.
//
// The adaptive limiters learn from each attempt's error. Nil is a success. A
// [weir.RejectedError], [weir.ErrTooLarge] or [weir.ErrDuplicate] is about the
// request, and does not count. Nor does [context.Canceled], unless a
// [Concurrency] saw the caller wait unusually long first. Anything else is a
// failure: busy, timed out or unwell. [weir.Outcomes] is a failure if any of its
// elements is, and otherwise a success.
package limit
