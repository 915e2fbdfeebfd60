package flow

import (
	"context"
	"errors"
)

// Map publishes what fn makes of each item. An error from fn ends the stream.
func Map[In, Out any](p Publisher[In], fn func(context.Context, In) (Out, error)) Publisher[Out] {
	return operator(p, func(ctx context.Context, upstream feed[In], emit func(Out) error) error {
		return upstream(func(item In) error {
			result, err := fn(ctx, item)
			if err != nil {
				return err
			}
			return emit(result)
		})
	})
}

// Filter publishes the items for which keep is true. A [Delivery] that it
// leaves out is done.
func Filter[T any](p Publisher[T], keep func(T) bool) Publisher[T] {
	return stage[T](func(ctx context.Context) feed[T] {
		ctx, discard := discarding[T](ctx)
		upstream := open(ctx, p)
		return func(emit func(T) error) error {
			return upstream(func(item T) error {
				if !keep(item) {
					return discard(item)
				}
				return emit(item)
			})
		}
	})
}

// errEnough stops a feed whose reader wants no more.
var errEnough = errors.New("flow: no more items are wanted")

// Take publishes the first n items, then cancels p and completes.
func Take[T any](p Publisher[T], n int64) Publisher[T] {
	switch {
	case n < 0:
		return invalid[T]("Take: n is %d: it must not be negative", n)
	case n == 0:
		return FromSlice[T](nil)
	}
	return operator(p, func(_ context.Context, upstream feed[T], emit func(T) error) error {
		left := n
		err := upstream(func(item T) error {
			if err := emit(item); err != nil {
				return err
			}
			if left--; left == 0 {
				return errEnough
			}
			return nil
		})
		if left == 0 {
			return nil
		}
		return err
	})
}
