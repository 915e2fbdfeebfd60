package main

import (
	"context"
	"errors"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/queue"
)

func (l load[T]) weir(putBatches, takeBatches bool) func() (conduit, error) {
	return func() (conduit, error) {
		q, err := queue.New(queue.Config[T]{Capacity: l.capacity})
		c := conduit{produce: l.each(q.Put), consume: l.drain(q.Take), close: q.Close}
		if putBatches {
			c.produce = func(ctx context.Context, first, end uint64) (err error) {
				batch := make([]T, batchSize)
				for id := first; id < end && err == nil; id += batchSize {
					_, err = q.PutBatch(ctx, l.number(batch, id))
				}
				return err
			}
		}
		if takeBatches {
			c.consume = func(ctx context.Context, t *tally) (err error) {
				batch := make([]T, 0, batchSize)
				for err == nil {
					batch, err = q.TakeBatch(ctx, batch[:0], queue.BatchLimit{Count: batchSize})
					l.show(t, batch)
				}
				return unlessClosed(err)
			}
		}
		return c, err
	}
}

// plainChannel cannot be cancelled, which spares it the cost of a select.
func (l load[T]) plainChannel() (conduit, error) {
	ch := make(chan T, l.capacity)
	return conduit{
		produce: func(_ context.Context, first, end uint64) error {
			var item T
			for id := l.id(&item); first < end; first++ {
				*id = first
				l.labour(first)
				ch <- item
			}
			return nil
		},
		consume: func(_ context.Context, t *tally) error {
			var item T
			id := l.id(&item)
			for item = range ch {
				t.see(*id)
				l.labour(*id)
			}
			return nil
		},
		close: func() { close(ch) },
	}, nil
}

func (l load[T]) selectChannel() (conduit, error) {
	ch := make(channel[T], l.capacity)
	return conduit{produce: l.each(ch.send), consume: l.drain(ch.receive), close: func() { close(ch) }}, nil
}

func (l load[T]) trySelectChannel() (conduit, error) {
	ch := make(channel[T], l.capacity)
	return conduit{produce: l.each(ch.trySend), consume: l.drain(ch.tryReceive), close: func() { close(ch) }}, nil
}

// sliceChannel passes batches without copying them, and sends them back for reuse.
func (l load[T]) sliceChannel() (conduit, error) {
	full := make(chan []T, max(1, l.capacity/batchSize))
	empty := make(chan []T, cap(full)+producers+1)
	for range cap(empty) {
		empty <- make([]T, batchSize)
	}
	return conduit{
		produce: func(_ context.Context, first, end uint64) error {
			for id := first; id < end; id += batchSize {
				full <- l.number(<-empty, id)
			}
			return nil
		},
		consume: func(_ context.Context, t *tally) error {
			for batch := range full {
				l.show(t, batch)
				empty <- batch
			}
			return nil
		},
		close: func() { close(full) },
	}, nil
}

func (l load[T]) each(put func(context.Context, T) error) func(context.Context, uint64, uint64) error {
	return func(ctx context.Context, first, end uint64) (err error) {
		var item T
		for id := l.id(&item); first < end && err == nil; first++ {
			*id = first
			l.labour(first)
			err = put(ctx, item)
		}
		return err
	}
}

func (l load[T]) drain(take func(context.Context) (T, error)) func(context.Context, *tally) error {
	return func(ctx context.Context, t *tally) (err error) {
		var item T
		for id := l.id(&item); ; t.see(*id) {
			if item, err = take(ctx); err != nil {
				return unlessClosed(err)
			}
			l.labour(*id)
		}
	}
}

func (l load[T]) number(batch []T, first uint64) []T {
	for i := range batch {
		*l.id(&batch[i]) = first + uint64(i)
		l.labour(first)
	}
	return batch
}

func (l load[T]) show(t *tally, batch []T) {
	for i := range batch {
		t.see(*l.id(&batch[i]))
		l.labour(t.count)
	}
}

func unlessClosed(err error) error {
	if errors.Is(err, weir.ErrClosed) {
		return nil
	}
	return err
}

// A channel has the operations that a context can cancel.
type channel[T any] chan T

func (ch channel[T]) send(ctx context.Context, item T) error {
	select {
	case ch <- item:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (ch channel[T]) trySend(ctx context.Context, item T) error {
	select {
	case ch <- item:
		return nil
	default:
		return ch.send(ctx, item)
	}
}

func (ch channel[T]) receive(ctx context.Context) (item T, err error) {
	select {
	case item, open := <-ch:
		return item, closedUnless(open)
	case <-ctx.Done():
		return item, ctx.Err()
	}
}

func (ch channel[T]) tryReceive(ctx context.Context) (T, error) {
	select {
	case item, open := <-ch:
		return item, closedUnless(open)
	default:
		return ch.receive(ctx)
	}
}

func closedUnless(open bool) error {
	if open {
		return nil
	}
	return weir.ErrClosed
}
