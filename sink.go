package weir

import "context"

// A Sink writes messages to a destination.
type Sink interface {
	// Write stores msgs in order. It must not change or keep the slice, and it
	// returns soon after ctx ends. The result is one of:
	//
	//   - nil: every message is durable at the destination.
	//   - a [BusyError]: slow down, then try again.
	//   - a [RejectedError]: some of these messages can never be written.
	//   - [ErrTooLarge], not marked as rejected: send fewer at a time.
	//   - [Outcomes]: for each message one of these, [ErrDuplicate] or [ErrNotTried].
	//   - any other error: the destination is unwell; try again.
	//
	// A write whose result was lost is repeated, so a sink that wants one effect
	// for each message goes by [Message.ID]. Writes may be concurrent, but never
	// two that must stay in order.
	Write(ctx context.Context, msgs []Message) error
}

// SinkFunc makes a function a [Sink].
type SinkFunc func(ctx context.Context, msgs []Message) error

// Write calls f.
func (f SinkFunc) Write(ctx context.Context, msgs []Message) error { return f(ctx, msgs) }
