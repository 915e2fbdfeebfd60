package flow

import (
	"context"
	"slices"

	"github.com/weirflow/weir/queue"
)

// mergeBuffer is how many items the inputs of a merge may run ahead, together.
const mergeBuffer = 32

// Merge publishes the items of all its inputs as they come, keeping each one's
// order, and completes when they all have. The first error cancels the rest.
// It reads ahead by 32 items, and one from each input.
func Merge[T any](inputs ...Publisher[T]) Publisher[T] {
	inputs = slices.Clone(inputs)
	return merged(func(c *crew) feed[T] {
		feeds := make([]feed[T], len(inputs))
		for i, p := range inputs {
			feeds[i] = open(c.ctx, p)
		}
		return func(put func(T) error) error {
			for _, input := range feeds {
				c.start(func() error { return input(put) }, c.failOn)
			}
			return nil
		}
	})
}

// FlatMap publishes the items of the publisher that fn returns for each item,
// subscribed to at most concurrency of them at once. With a concurrency of 1
// they follow one another in order; with more they interleave as in [Merge].
func FlatMap[In, Out any](p Publisher[In], concurrency int, fn func(In) Publisher[Out]) Publisher[Out] {
	switch {
	case concurrency < 1:
		return invalid[Out]("FlatMap: the concurrency is %d: it must be at least 1", concurrency)
	case concurrency == 1:
		return operator(p, func(ctx context.Context, upstream feed[In], emit func(Out) error) error {
			return upstream(func(item In) error { return open(ctx, fn(item))(emit) })
		})
	}
	return merged(func(c *crew) feed[Out] {
		upstream := open(c.ctx, p)
		return func(put func(Out) error) error {
			// Workers last as long as upstream, since starting a goroutine and growing its
			// stack costs more than most streams do. There is one for each turn ever taken at once.
			running, opened, workers := make(chan struct{}, concurrency), make(chan feed[Out], min(concurrency, mergeBuffer)), 0
			defer close(opened)
			finish := func(err error) {
				c.failOn(err)
				<-running
			}
			work := func() {
				for inner := range opened {
					guard(func() error { return inner(put) }, finish)
				}
			}
			return upstream(func(item In) error {
				running <- struct{}{}
				if c.ctx.Err() != nil { // Its end ends the streams, which frees a turn.
					return context.Cause(c.ctx)
				}
				if len(running) > workers {
					workers++
					c.wg.Go(work)
				}
				opened <- open(c.ctx, fn(item))
				return nil
			})
		}
	})
}

// merged returns a publisher of what a crew puts. The feed that attach returns
// starts the crew, and the stream ends when both have finished.
func merged[T any](attach func(c *crew) feed[T]) Publisher[T] {
	// This feed emits from many goroutines, which only a Buffer can take.
	unserialised := crewed(func(_ context.Context, c *crew) feed[T] {
		start := attach(c)
		return func(put func(T) error) error {
			c.failOn(start(func(item T) error { return forward(c.ctx, put, item) }))
			c.wg.Wait()
			return context.Cause(c.ctx)
		}
	})
	return Buffer(unserialised, queue.Config[T]{Capacity: mergeBuffer})
}

// Zip publishes what pair makes of the first items of a and b, then of the
// second, and so on. It completes when either has no more, and cancels the
// other. An error from either cancels the other at once. It reads one item
// ahead from each.
func Zip[A, B, Out any](a Publisher[A], b Publisher[B], pair func(A, B) Out) Publisher[Out] {
	return crewed(func(_ context.Context, c *crew) feed[Out] {
		as, bs := handOff(c, a), handOff(c, b)
		return func(emit func(Out) error) error {
			defer func() {
				c.cancel(nil)
				drain(as)
				drain(bs)
			}()
			for {
				var (
					left  A
					right B
					ok    bool
				)
				// Both are watched, so that one that is silent cannot hide the other's end.
				select {
				case left, ok = <-as:
					if ok {
						right, ok = <-bs
					}
				case right, ok = <-bs:
					if ok {
						left, ok = <-as
					}
				}
				if !ok {
					return context.Cause(c.ctx)
				}
				if err := emit(pair(left, right)); err != nil {
					return err
				}
			}
		}
	})
}

// handOff has c send the items of p to a channel, and close it at the end. Selecting
// on the context would double the cost of an item, so the channel must be drained.
func handOff[T any](c *crew, p Publisher[T]) <-chan T {
	items, upstream := make(chan T), open(c.ctx, p)
	c.start(func() error {
		return upstream(func(item T) error {
			items <- item
			return c.ctx.Err()
		})
	}, func(err error) {
		c.failOn(err)
		close(items)
	})
	return items
}

func drain[T any](items <-chan T) {
	for range items {
	}
}
