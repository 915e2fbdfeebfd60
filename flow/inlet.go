package flow

import (
	"cmp"
	"context"
	"sync"
	"sync/atomic"
)

// prefetch is the most that is requested ahead from a foreign publisher, and the
// default size of a Multicast's buffers.
const prefetch = 256

// An inlet is the Subscriber through which a foreign publisher becomes a feed.
type inlet[T any] struct {
	items      chan T
	unanswered atomic.Int64 // Requested and not yet received.

	subscribed chan struct{}
	mu         sync.Mutex
	upstream   Subscription
	closed     bool

	// finished ends on either terminal signal, and failed only on an error.
	finished, failed context.Context
	finish, fail     context.CancelCauseFunc
}

func newInlet[T any]() *inlet[T] {
	in := &inlet[T]{items: make(chan T, prefetch), subscribed: make(chan struct{})}
	in.failed, in.fail = context.WithCancelCause(context.Background())
	in.finished, in.finish = context.WithCancelCause(in.failed)
	return in
}

func (in *inlet[T]) OnSubscribe(s Subscription) {
	if s == nil {
		panic("flow: OnSubscribe with a nil subscription (rule 2.13)")
	}
	in.mu.Lock()
	wanted := in.upstream == nil && !in.closed
	if wanted {
		in.upstream = s
		close(in.subscribed)
	}
	in.mu.Unlock()
	if !wanted {
		s.Cancel()
	}
}

func (in *inlet[T]) OnNext(item T) {
	if in.unanswered.Add(-1) < 0 {
		in.fail(ErrOverrun)
		return
	}
	in.items <- item // There is room for all that was requested.
}

func (in *inlet[T]) OnError(err error) {
	if err == nil {
		panic("flow: OnError with a nil error (rule 2.13)")
	}
	in.fail(err)
}

func (in *inlet[T]) OnComplete() { in.finish(nil) }

// open returns the feed. Its goroutine makes every call on the subscription,
// so they are serial (rule 2.7).
func (in *inlet[T]) open(ctx context.Context) feed[T] {
	return func(emit func(T) error) error {
		defer in.close()
		select {
		case <-in.subscribed:
			in.request(ctx, prefetch)
		case <-in.finished.Done():
		case <-ctx.Done():
		}
		for taken := 1; ; taken++ {
			item, ok := in.next(ctx)
			if !ok {
				return cmp.Or(context.Cause(ctx), context.Cause(in.failed))
			}
			if err := emit(item); err != nil {
				return err
			}
			if taken%(prefetch/2) == 0 {
				in.request(ctx, prefetch/2)
			}
		}
	}
}

func (in *inlet[T]) request(ctx context.Context, n int64) {
	if ctx.Err() == nil && in.finished.Err() == nil {
		in.unanswered.Add(n)
		in.upstream.Request(n)
	}
}

// next gives the items that came before a terminal signal ahead of that signal.
func (in *inlet[T]) next(ctx context.Context) (item T, ok bool) {
	for ctx.Err() == nil {
		finished := in.finished.Err() != nil
		if len(in.items) > 0 {
			return <-in.items, true
		}
		if finished {
			break
		}
		select {
		case item = <-in.items:
			return item, true
		case <-in.finished.Done():
		case <-ctx.Done():
		}
	}
	return item, false
}

// close cancels upstream, unless upstream has itself ended the subscription (rule 2.4).
func (in *inlet[T]) close() {
	in.mu.Lock()
	in.closed = true
	upstream := in.upstream
	in.mu.Unlock()
	if upstream != nil && (in.finished.Err() == nil || in.unanswered.Load() < 0) {
		upstream.Cancel()
	}
}
