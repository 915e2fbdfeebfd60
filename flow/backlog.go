package flow

import (
	"context"
	"errors"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/queue"
)

// A backlog is a queue that a feed fills from another goroutine.
type backlog[T any] struct {
	*queue.Queue[T]
	ended chan struct{} // Closed just after the queue is.
	err   error         // The feed's result. Set before the queue is closed.
}

// newBacklog subscribes to p, and has c fill the backlog from it.
func newBacklog[T any](c *crew, p Publisher[T], cfg queue.Config[T]) (*backlog[T], error) {
	ctx, discard := discarding[T](c.ctx)
	onDrop := cfg.OnDrop
	cfg.OnDrop = func(item T) {
		if onDrop != nil {
			onDrop(item)
		}
		_ = discard(item) // The next Done repeats a commit that failed, and reports it.
	}
	q, err := queue.New(cfg)
	if err != nil {
		return nil, err
	}
	b := &backlog[T]{Queue: q, ended: make(chan struct{})}
	upstream := open(ctx, p)
	c.start(func() error {
		return upstream(func(item T) error { return q.Put(c.ctx, item) })
	}, func(err error) {
		b.err = err
		q.Close()
		close(b.ended)
	})
	return b, nil
}

// outcome turns the error of a take into the result of the stream.
func (b *backlog[T]) outcome(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	if errors.Is(err, weir.ErrClosed) {
		return b.err
	}
	return err
}

// queued returns a publisher that runs body over a backlog of p for each subscriber.
func queued[In, Out any](p Publisher[In], cfg queue.Config[In], body func(ctx context.Context, q *backlog[In], emit func(Out) error) error) Publisher[Out] {
	return crewed(func(ctx context.Context, c *crew) feed[Out] {
		q, err := newBacklog(c, p, cfg)
		return func(emit func(Out) error) error {
			if err != nil {
				return err
			}
			return body(ctx, q, emit)
		}
	})
}
