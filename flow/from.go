package flow

import (
	"context"
	"errors"
	"iter"
	"slices"
)

// FromSlice publishes the elements of items to each subscriber.
func FromSlice[T any](items []T) Publisher[T] { return FromSeq(slices.Values(items)) }

// FromSeq ranges over seq for each subscriber. An iterator cannot be
// interrupted, so cancelling takes effect when it next yields: for a source
// that may block for long, use [FromCallback], which is given a context.
func FromSeq[T any](seq iter.Seq[T]) Publisher[T] {
	return source(func(ctx context.Context, emit func(T) error) error {
		for item := range seq {
			if err := forward(ctx, emit, item); err != nil {
				return err
			}
		}
		return nil
	})
}

// FromSeq2 is [FromSeq] for an iterator that can fail. Its first error ends the stream.
func FromSeq2[T any](seq iter.Seq2[T, error]) Publisher[T] {
	return source(func(ctx context.Context, emit func(T) error) error {
		for item, err := range seq {
			if err != nil {
				return err
			}
			if err := forward(ctx, emit, item); err != nil {
				return err
			}
		}
		return nil
	})
}

// forward emits item, and returns an error if no other should be fetched.
func forward[T any](ctx context.Context, emit func(T) error, item T) error {
	if err := emit(item); err != nil || ctx.Err() == nil {
		return err
	}
	return context.Cause(ctx)
}

// FromChan publishes what it receives from ch, and completes when ch is closed.
// Several subscribers share the items between them, as any receivers would.
func FromChan[T any](ch <-chan T) Publisher[T] {
	if ch == nil {
		return invalid[T]("FromChan: the channel is nil")
	}
	return source(func(ctx context.Context, emit func(T) error) error {
		for {
			select {
			case item, ok := <-ch:
				if !ok {
					return nil
				}
				if err := forward(ctx, emit, item); err != nil {
					return err
				}
			case <-ctx.Done():
				return context.Cause(ctx)
			}
		}
	})
}

// Fail returns a publisher that sends each subscriber err, and no items.
func Fail[T any](err error) Publisher[T] {
	if err == nil {
		err = errors.New("flow: Fail: the error is nil")
	}
	return source(func(context.Context, func(T) error) error { return err })
}
