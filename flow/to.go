package flow

import (
	"context"
	"iter"
	"sync"
)

// ForEach calls fn with each item, on the calling goroutine, and returns once
// the whole pipeline has stopped. The result is nil if p completed, and
// otherwise the error from p, from fn, or of ctx ending.
func ForEach[T any](ctx context.Context, p Publisher[T], fn func(context.Context, T) error) error {
	return try(consumer(ctx, p, fn))
}

// Consume is [ForEach] on a goroutine of its own. It subscribes before it
// returns, so it misses nothing that a [Multicast] publishes afterwards. Calling
// wait gives the result.
func Consume[T any](ctx context.Context, p Publisher[T], fn func(context.Context, T) error) (wait func() error) {
	return background(consumer(ctx, p, fn), func() {})
}

// Collect returns all the items of p, or those before an error.
func Collect[T any](ctx context.Context, p Publisher[T]) ([]T, error) {
	var items []T
	err := ForEach(ctx, p, func(_ context.Context, item T) error {
		items = append(items, item)
		return nil
	})
	return items, err
}

// ToChan is [Consume] into an unbuffered channel, which is closed when the
// stream ends. To stop reading before then, cancel ctx.
func ToChan[T any](ctx context.Context, p Publisher[T]) (items <-chan T, wait func() error) {
	ch := make(chan T)
	return ch, background(consumer(ctx, p, sendTo(ch)), func() { close(ch) })
}

func sendTo[T any](ch chan<- T) func(context.Context, T) error {
	return func(ctx context.Context, item T) error {
		select {
		case ch <- item:
			return nil
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// ToSeq2 returns an iterator that subscribes to p each time it is ranged over.
// An error comes last, with a zero item. Leaving the loop cancels p and waits for it.
func ToSeq2[T any](ctx context.Context, p Publisher[T]) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		// Upstream's panics become errors, but one in the loop's body is the caller's own.
		var inBody, stopped bool
		run := consumer(ctx, p, func(_ context.Context, item T) error {
			inBody = true
			stopped = !yield(item, nil)
			inBody = false
			if stopped {
				return errEnough
			}
			return nil
		})
		err := func() (err error) {
			defer func() {
				if inBody {
					return
				}
				if value := recover(); value != nil {
					err = panicked(value)
				}
			}()
			return run()
		}()
		if err != nil && !stopped {
			var zero T
			yield(zero, err)
		}
	}
}

// ToSeq is [ToSeq2] for code that takes a plain iterator. After the loop, err
// says why the items ended, as with [bufio.Scanner].
func ToSeq[T any](ctx context.Context, p Publisher[T]) (items iter.Seq[T], err func() error) {
	var last error
	return func(yield func(T) bool) {
		for item, err := range ToSeq2(ctx, p) {
			last = err
			if err != nil || !yield(item) {
				return
			}
		}
		last = nil
	}, func() error { return last }
}

// consumer subscribes to p, and returns the function that passes its items to fn.
func consumer[T any](ctx context.Context, p Publisher[T], fn func(context.Context, T) error) func() error {
	ctx, cancel := context.WithCancel(ctx)
	items := open(ctx, p)
	return func() error {
		defer cancel()
		return items(func(item T) error {
			if ctx.Err() != nil {
				return context.Cause(ctx)
			}
			return fn(ctx, item)
		})
	}
}

// background runs fn and then last on a new goroutine.
func background(fn func() error, last func()) (wait func() error) {
	var (
		wg      sync.WaitGroup
		outcome error
	)
	wg.Go(func() {
		defer last()
		guard(fn, func(err error) { outcome = err })
	})
	return func() error {
		wg.Wait()
		return outcome
	}
}
