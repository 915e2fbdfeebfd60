package queue

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/weirflow/weir"
)

// BatchLimit says when a batch is complete. The zero value takes up to 256 of
// the items that are ready.
type BatchLimit struct {
	// Count is the most items.
	Count int
	// Bytes, if not zero, is the most bytes, but a batch's first item is taken
	// whatever its size. It needs the queue to have a Size function.
	Bytes int
	// Linger is how long to wait, after the first item, for the batch to fill.
	Linger time.Duration
}

// A batch is the items that a consumer has collected so far.
type batch[T any] struct {
	items                  []T
	room                   weir.Size
	begun, lingering, full bool
}

func (b *batch[T]) accepts(size int) bool { return !b.begun || size <= b.room.Bytes }

func (b *batch[T]) add(item *T, size int) {
	b.items = append(b.items, *item)
	b.added(1, size)
}

func (b *batch[T]) added(count, bytes int) {
	b.room.Count -= count
	b.room.Bytes -= bytes
	b.begun, b.full = true, b.room.Count == 0 || b.room.Bytes <= 0
}

// TakeBatch waits for an item, and appends it to dst with those that follow it,
// up to limit. If ctx ends or the queue closes while it lingers, it returns what
// it has and no error. It does not allocate if dst has room and Linger is zero.
func (q *Queue[T]) TakeBatch(ctx context.Context, dst []T, limit BatchLimit) ([]T, error) {
	switch {
	case limit.Count < 0 || limit.Bytes < 0 || limit.Linger < 0:
		return dst, fmt.Errorf("queue: negative batch limit %+v", limit)
	case limit.Bytes > 0 && q.size == nil:
		return dst, errors.New("queue: a batch limit in bytes needs a Size function")
	case ctx.Err() != nil:
		return dst, context.Cause(ctx)
	}
	b := batch[T]{items: dst, room: weir.Size{Count: cmp.Or(limit.Count, defaultCapacity), Bytes: cmp.Or(limit.Bytes, math.MaxInt)}}

	q.mu.Lock()
	defer q.unlock()
	q.fill(&b)
	switch {
	case b.full, b.begun && (limit.Linger == 0 || q.closed):
		return b.items, nil
	case q.closed:
		return dst, weir.ErrClosed
	}

	w := q.enlist(&q.consumers)
	defer q.retire(w)
	w.batch = b
	if !b.begun {
		if err := q.awaitFirst(ctx, w); err != nil {
			return dst, err
		}
	}
	if limit.Linger > 0 && w.list != nil {
		timer := time.NewTimer(limit.Linger)
		defer timer.Stop()
		w.batch.lingering = true
		q.park(ctx, w, timer.C)
	}
	return w.batch.items, nil
}

// fill moves items to b until it is full or none is ready.
func (q *Queue[T]) fill(b *batch[T]) {
	for !b.full {
		l := q.nextLane()
		switch {
		case l == nil:
			return
		case len(q.lanes) == 1 && !l.sized && l.items.n > 0:
			// With nothing to weigh or schedule, a run moves in one copy.
			n := min(l.items.n, b.room.Count)
			b.items = l.items.popInto(b.items, n)
			b.added(n, 0)
			q.vacated(l)
		case b.accepts(l.nextSize()):
			var item T
			size := l.nextSize()
			q.remove(l, &item)
			b.add(&item, size)
		default:
			b.full = true
		}
	}
}
