package queue

import (
	"context"

	"github.com/weirflow/weir"
)

// PutBatch puts items in order, and returns how many it put before any error.
// Other producers' items may come between them. It does not keep the slice.
func (q *Queue[T]) PutBatch(ctx context.Context, items []T) (int, error) {
	return q.putBatch(ctx, &q.lanes[0], items)
}

func (q *Queue[T]) putBatch(ctx context.Context, l *lane[T], items []T) (int, error) {
	if ctx.Err() != nil {
		return 0, context.Cause(ctx)
	}
	if !l.sized && l.overflow == Block && l.capacity > 0 {
		return q.putCopying(ctx, l, items)
	}
	for n := q.putWhileOpen(l, items); n < len(items); n++ {
		// Waiting, dropping and failing are done one item at a time.
		if err := q.put(ctx, l, &items[n], true); err != nil {
			return n, err
		}
	}
	return len(items), nil
}

// putCopying is for when nothing is weighed or dropped, so runs move in one copy.
func (q *Queue[T]) putCopying(ctx context.Context, l *lane[T], items []T) (int, error) {
	q.mu.Lock()
	defer q.unlock()
	if q.closed {
		return 0, weir.ErrClosed
	}
	pending := items
	for len(pending) > 0 && l.open(0) {
		n := min(len(pending), l.capacity-l.items.n)
		l.pushAll(pending[:n])
		pending = pending[n:]
		q.feed()
	}
	if len(pending) == 0 {
		return len(items), nil
	}
	w := q.enlist(&l.producers)
	w.pending = pending
	left, err := q.awaitRoom(ctx, l, w)
	return len(items) - left, err
}

// putWhileOpen adds the leading items that fit, and returns how many. It weighs
// a few outside the lock, and then adds them under it.
func (q *Queue[T]) putWhileOpen(l *lane[T], items []T) (n int) {
	var sizes [32]int
	for n < len(items) {
		run := items[n:min(len(items), n+len(sizes))]
		for i := 0; l.sized && i < len(run); i++ {
			sizes[i] = q.size(run[i])
		}
		q.mu.Lock()
		i := 0
		for ; i < len(run) && !q.closed && sizes[i] >= 0 && l.open(sizes[i]); i++ {
			l.push(&run[i], sizes[i])
		}
		q.feed()
		q.unlock()
		n += i
		if i < len(run) {
			break
		}
	}
	return n
}

// feed moves queued items to waiting consumers.
func (q *Queue[T]) feed() {
	for w := q.consumers.first; w != nil && q.nextLane() != nil; w = q.consumers.first {
		q.fill(&w.batch)
		q.served(w)
	}
}
