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
			// Handing over outlives upstream's context, for the sake of the grace.
			listening, stopListening := context.WithCancel(ctx)
			items, ended := make(chan T), make(chan struct{})
			send := sendTo(items)
			wait := background(func() error {
				return upstream(func(item T) error { return send(listening, item) })
			}, func() { close(ended) })

			patience := d
			timer := time.NewTimer(patience)
			defer func() {
				stopListening()
				cancel()
				timer.Reset(patience)
				select {
				case <-ended:
				case <-timer.C:
				}
			}()
			var expired error
			for {
				select {
				case item := <-items:
					if err := emit(item); err != nil {
						return err
					}
				case <-ended:
					return cmp.Or(expired, wait())
				case <-ctx.Done():
					return context.Cause(ctx)
				case <-timer.C:
					if expired != nil {
						patience = 0
						return expired
					}
					expired, patience = fmt.Errorf("%w after %v", ErrTimeout, d), timeoutGrace
					cancel()
				}
				timer.Reset(patience)
			}
		}
	})
}
