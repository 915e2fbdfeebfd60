package flow

import (
	"context"
	"sync"
)

// A crew is the goroutines that work upstream of one subscription's feed.
type crew struct {
	ctx    context.Context // Ends with the subscription, or at the first failure.
	cancel context.CancelCauseFunc
	wg     sync.WaitGroup
}

func newCrew(ctx context.Context) *crew {
	ctx, cancel := context.WithCancelCause(ctx)
	return &crew{ctx: ctx, cancel: cancel}
}

// crewed returns a publisher whose subscriptions each have a crew, which is
// cancelled and waited for when the feed ends. Upstream is opened with c.ctx.
func crewed[T any](attach func(ctx context.Context, c *crew) feed[T]) Publisher[T] {
	return stage[T](func(ctx context.Context) feed[T] {
		c := newCrew(ctx)
		items := attach(ctx, c)
		return func(emit func(T) error) error {
			defer c.stop()
			return items(emit)
		}
	})
}

// start runs fn on a new goroutine, and then done with its outcome.
func (c *crew) start(fn func() error, done func(error)) {
	c.wg.Go(func() { guard(fn, done) })
}

// failOn stops the crew if err is not nil.
func (c *crew) failOn(err error) {
	if err != nil {
		c.cancel(err)
	}
}

// stop cancels the crew and waits for it.
func (c *crew) stop() {
	c.cancel(nil)
	c.wg.Wait()
}
