package weir

import (
	"errors"
	"fmt"
	"slices"
	"time"
)

var (
	// ErrClosed is returned by whatever is used after its Close.
	ErrClosed = errors.New("closed")
	// ErrTooLarge marks something that could never fit, however long it waited.
	ErrTooLarge = errors.New("too large")
	// ErrFull is the cause of a [BusyError] from a [Buffer] whose readers are as far behind as it can hold.
	ErrFull = errors.New("the buffer is full")
	// ErrConflict marks a batch that contradicts what its producer sent before:
	// other messages under the same sequence, or a sequence that was passed over.
	ErrConflict = errors.New("producer conflict")
	// ErrDuplicate is the outcome of a message that is done without being
	// written, because another with its [Message.EventID] was. A second delivery
	// of the very same message is not a duplicate, but a plain success.
	ErrDuplicate = errors.New("duplicate")
	// ErrNotTried is the outcome of a message that a write stopped short of, because
	// one before it failed. It is written again, and counts as no attempt.
	ErrNotTried = errors.New("not tried")
)

// A BusyError asks the caller to slow down and try again.
type BusyError struct {
	// RetryAfter is the least time to wait. Zero leaves it to the caller.
	RetryAfter time.Duration
	Cause      error
}

// Busy returns a [BusyError].
func Busy(retryAfter time.Duration, cause error) error {
	return &BusyError{RetryAfter: retryAfter, Cause: cause}
}

// RetryAfter reports whether err is a [BusyError], and how long it asks to wait.
func RetryAfter(err error) (wait time.Duration, busy bool) {
	if e, ok := errors.AsType[*BusyError](err); ok {
		return e.RetryAfter, true
	}
	return 0, false
}

func (e *BusyError) Error() string { return withCause("busy", e.Cause) }
func (e *BusyError) Unwrap() error { return e.Cause }

// A RejectedError says that the messages are at fault, not the destination:
// writing them again would fail again.
type RejectedError struct {
	Cause error
}

// Reject returns a [RejectedError].
func Reject(cause error) error { return &RejectedError{Cause: cause} }

// IsRejected reports whether err is a [RejectedError].
func IsRejected(err error) bool {
	_, ok := errors.AsType[*RejectedError](err)
	return ok
}

func (e *RejectedError) Error() string { return withCause("rejected", e.Cause) }
func (e *RejectedError) Unwrap() error { return e.Cause }

// Outcomes is the result of a write whose destination answers for each message.
// Element i is the result for message i, and is nil if that one is durable.
type Outcomes []error //nolint:errname // A list of results, returned where an error goes.

// Err is what a write returns for them: nil if every message is durable, and else o.
func (o Outcomes) Err() error {
	if slices.ContainsFunc(o, func(err error) bool { return err != nil }) {
		return o
	}
	return nil
}

func (o Outcomes) Error() string {
	var first error
	failed := 0
	for _, err := range o {
		if err == nil {
			continue
		}
		failed++
		if first == nil {
			first = err
		}
	}
	return withCause(fmt.Sprintf("%d of %d messages failed", failed, len(o)), first)
}

func withCause(what string, cause error) string {
	if cause == nil {
		return what
	}
	return what + ": " + cause.Error()
}
