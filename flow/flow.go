package flow

import (
	"errors"
	"fmt"
	"math"
)

// A Publisher sends items to each of its subscribers, no faster than they ask.
type Publisher[T any] interface {
	// Subscribe starts a new subscription. It panics only if s is nil: every
	// other failure goes to s.OnError.
	Subscribe(s Subscriber[T])
}

// A Subscriber receives OnSubscribe, then at most as many OnNext as it has
// requested, then perhaps one of OnError and OnComplete. The calls never
// overlap, and each happens before the next, so they need no lock.
type Subscriber[T any] interface {
	OnSubscribe(s Subscription)
	OnNext(item T)
	OnError(err error)
	OnComplete()
}

// A Subscription is one subscriber's hold on one publisher. Those of this
// package never block, and may be used from any goroutine.
type Subscription interface {
	// Request asks for n more items. If n is not positive, the subscription
	// fails with [ErrBadRequest].
	Request(n int64)
	// Cancel ends the subscription. A signal already on its way may still arrive.
	Cancel()
}

// A Processor is a stage that subscribes to one stream and publishes another.
type Processor[In, Out any] interface {
	Subscriber[In]
	Publisher[Out]
}

// Unbounded is a demand that is never used up.
const Unbounded int64 = math.MaxInt64

var (
	// ErrBadRequest ends a subscription that requested zero items or fewer.
	ErrBadRequest = errors.New("flow: non-positive subscription request (rule 3.9)")
	// ErrOverrun ends a stream whose publisher sent more than was requested.
	ErrOverrun = errors.New("flow: the publisher sent more items than were requested (rule 1.1)")
	// ErrTimeout ends a stream that kept [Timeout] waiting.
	ErrTimeout = errors.New("flow: timed out waiting for an item")
)

// A PanicError ends a stream in which a function panicked.
type PanicError struct {
	// Value is what was passed to panic, and Stack is where.
	Value any
	Stack []byte
}

func (e *PanicError) Error() string { return fmt.Sprintf("flow: panic: %v\n%s", e.Value, e.Stack) }

// Unwrap returns Value if that is an error.
func (e *PanicError) Unwrap() error {
	err, _ := e.Value.(error)
	return err
}
