package flow

import (
	"cmp"
	"context"
	"fmt"
	"time"
)

// timeoutGrace is how long an expired Timeout gives upstream to stop, so that an
// item taken at the last moment is not lost and a retry does not overlap.
const timeoutGrace = 10 * time.Millisecond

// Timeout fails with [ErrTimeout] when it has waited d for an item or the end
// of p. Time spent waiting for the subscriber does not count. It reads one
// item ahead.
//
// It is the one operator that may finish before what is upstream of it: a
// function that ignores its context is left to return by itself.
func Timeout[T any](p Publisher[T], d time.Duration) Publisher[T] {
	if d <= 0 {
		return invalid[T]("Timeout: the duration is %v: it must be positive", d)
	}
	return stage[T](func(ctx context.Context) feed[T] {
		upstreamCtx, cancel := context.WithCancel(ctx)
		upstream := open(upstreamCtx, p)
		return func(emit func(T) error) error {
			in := listen(ctx, upstream, d)
			patience := d
			defer func() {
				in.leave()
				cancel()
				select {
				case <-in.ended:
				case <-time.After(patience):
				}
			}()
			var expired error
			for {
				switch item, ok := in.next(ctx, patience); {
				case ok:
					if err := emit(item); err != nil {
						return err
					}
				case ctx.Err() != nil:
					return context.Cause(ctx)
				case in.hasEnded():
					return cmp.Or(expired, in.err)
				case expired != nil:
					patience = 0
					return expired
				default:
					expired, patience = fmt.Errorf("%w after %v", ErrTimeout, d), timeoutGrace
					cancel()
					in.timer.Reset(patience)
				}
			}
		}
	})
}

// A listener takes items from a feed on another goroutine. A select or a timer for each
// would cost more than handing it over, so all else that could end a wait sends a nudge
// down the same channel, and the timer is set again only when it has fired.
type listener[T any] struct {
	events chan event[T]
	began  time.Time
	timer  *time.Timer
	ended  chan struct{}
	err    error // the feed's, once ended
	// leave releases the feed, which fails if it emits again.
	leave func()
}

// An event with no item is a nudge.
type event[T any] struct {
	item    T
	hasItem bool
}

func listen[T any](ctx context.Context, upstream feed[T], patience time.Duration) *listener[T] {
	l := &listener[T]{events: make(chan event[T]), began: time.Now(), ended: make(chan struct{})}
	listening, stopListening := context.WithCancel(context.Background())
	nudge := func() { _ = sendTo(l.events)(listening, event[T]{}) }
	l.timer = time.AfterFunc(patience, nudge)
	stopWatching := context.AfterFunc(ctx, nudge)
	go guard(func() error {
		return upstream(func(item T) error {
			l.events <- event[T]{item, true}
			return listening.Err()
		})
	}, func(err error) {
		l.err = err
		close(l.ended)
		nudge()
	})
	l.leave = func() {
		stopListening()
		stopWatching()
		l.timer.Stop()
		go l.drain()
	}
	return l
}

// next returns an item, unless ctx, the feed or patience ends first.
func (l *listener[T]) next(ctx context.Context, patience time.Duration) (item T, ok bool) {
	since := time.Since(l.began)
	for {
		if e := <-l.events; e.hasItem {
			return e.item, true
		}
		left := patience - (time.Since(l.began) - since)
		if left <= 0 || ctx.Err() != nil || l.hasEnded() {
			return item, false
		}
		l.timer.Reset(left)
	}
}

func (l *listener[T]) hasEnded() bool {
	select {
	case <-l.ended:
		return true
	default:
		return false
	}
}

func (l *listener[T]) drain() {
	for {
		select {
		case <-l.events:
		case <-l.ended:
			return
		}
	}
}
