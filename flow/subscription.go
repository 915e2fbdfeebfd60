package flow

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
)

// ended is the value of subscription.requested once nothing more may be sent.
const ended = -1

// A subscription holds one subscriber's demand. It does not refer to the
// subscriber, so keeping it keeps nothing else alive (rule 3.13).
type subscription struct {
	requested atomic.Int64 // In all, saturating at Unbounded.
	more      bell

	ctx    context.Context
	cancel context.CancelCauseFunc
	// failed ends when upstream has an error that must not wait for demand.
	failed context.Context

	_ cacheLine
}

// A cacheLine keeps apart fields that different cores write.
type cacheLine [64]byte

func newSubscription[T any](failed context.Context, subscriber Subscriber[T]) *subscription {
	if subscriber == nil {
		panic("flow: Subscribe with a nil subscriber (rule 1.9)")
	}
	ctx, cancel := context.WithCancelCause(context.Background())
	return &subscription{more: newBell(), ctx: ctx, cancel: cancel, failed: failed}
}

func (s *subscription) Request(n int64) {
	if n <= 0 {
		s.end(fmt.Errorf("%w: Request(%d)", ErrBadRequest, n))
		return
	}
	for {
		old := s.requested.Load()
		if old == ended {
			return
		}
		if s.requested.CompareAndSwap(old, old+min(n, Unbounded-old)) {
			s.more.ring()
			return
		}
	}
}

// errCancelled tells a subscriber's Cancel from a failure.
var errCancelled = fmt.Errorf("flow: the subscriber cancelled: %w", context.Canceled)

func (s *subscription) Cancel() { s.end(errCancelled) }

func (s *subscription) end(cause error) {
	s.cancel(cause) // First, so that whoever sees ended finds the cause.
	s.requested.Store(ended)
	s.more.ring()
}

// await waits until more than sent items have been requested.
func (s *subscription) await(sent int64) error {
	if !s.more.wait(s.failed.Done(), func() bool { return s.requested.Load() != sent }) {
		return context.Cause(s.failed)
	}
	return context.Cause(s.ctx)
}

// serve signals OnSubscribe, starts the goroutine that signals everything else,
// and has it call finished last.
func serve[T any](s *subscription, subscriber Subscriber[T], items feed[T], finished func()) {
	var sent int64
	emit := func(item T) error {
		if s.requested.Load() <= sent {
			if err := s.await(sent); err != nil {
				return err
			}
		}
		sent++
		subscriber.OnNext(item)
		return nil
	}
	terminate := func(err error) {
		defer finished()
		if s.ctx.Err() != nil {
			err = context.Cause(s.ctx)
		}
		cancelled := errors.Is(context.Cause(s.ctx), errCancelled)
		s.Cancel()
		switch {
		case cancelled:
		case err != nil:
			subscriber.OnError(err)
		default:
			subscriber.OnComplete()
		}
	}
	guard(func() error { subscriber.OnSubscribe(s); return nil }, func(err error) {
		if err != nil {
			s.end(err)
		}
		go guard(func() error { return items(emit) }, terminate)
	})
}
