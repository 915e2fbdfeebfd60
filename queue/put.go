package queue

import (
	"context"
	"errors"
	"fmt"

	"github.com/weirflow/weir"
)

// ErrFull is returned by TryPut where Put would wait. It is a [weir.BusyError].
var ErrFull = weir.Busy(0, errors.New("queue is full"))

// Put adds an item. If it does not fit, Put waits under [Block], and under the
// other policies drops something and returns nil at once. An item larger than
// MaxBytes gets [weir.ErrTooLarge] under every policy.
func (q *Queue[T]) Put(ctx context.Context, item T) error {
	return q.put(ctx, &q.lanes[0], item, true)
}

// TryPut is [Queue.Put], except that it returns [ErrFull] rather than wait.
func (q *Queue[T]) TryPut(item T) error {
	return q.put(context.Background(), &q.lanes[0], item, false)
}

// PutBatch puts items in order, and returns how many it put before any error.
// Other producers' items may come between them.
func (q *Queue[T]) PutBatch(ctx context.Context, items []T) (int, error) {
	return q.putBatch(ctx, &q.lanes[0], items)
}

func (q *Queue[T]) put(ctx context.Context, l *lane[T], item T, wait bool) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	size := 0
	if q.size != nil {
		if size = q.size(item); size < 0 || size > l.maxBytes {
			return l.sizeError(size)
		}
	}

	var err error
	q.mu.Lock()
	switch {
	case q.closed:
		err = weir.ErrClosed
	case q.consumers.first != nil && q.handOver(item, size):
		l.put++
	case l.open(size):
		l.push(item, size)
	case l.overflow != Block:
		q.dropAndUnlock(l, item, size)
		return nil
	case wait:
		err = q.awaitRoom(ctx, l, item, size)
	default:
		err = ErrFull
	}
	q.unlock()
	return err
}

func (b *bounds) sizeError(size int) error {
	if size < 0 {
		return fmt.Errorf("queue: Size returned %d, which is negative", size)
	}
	return fmt.Errorf("queue: an item of %d bytes is %w for MaxBytes %d", size, weir.ErrTooLarge, b.maxBytes)
}

// handOver gives an item to the first waiting consumer that has room for it.
func (q *Queue[T]) handOver(item T, size int) bool {
	for w := q.consumers.first; w != nil; w = q.consumers.first {
		if w.batch.accepts(size) {
			w.batch.add(item, size)
			q.served(w)
			return true
		}
		q.complete(w)
	}
	return false
}

// served tells a consumer that its batch has begun or is full. Until it is full
// it stays first in line, and collects more without being woken for each item.
func (q *Queue[T]) served(w *waiter[T]) {
	switch {
	case w.batch.full:
		q.complete(w)
	case !w.batch.lingering:
		q.signal(w)
	}
}

func (q *Queue[T]) dropAndUnlock(l *lane[T], item T, size int) {
	dropped := l.shed(item, size, make([]T, 0, 4))
	q.unlock()
	if q.onDrop != nil {
		for _, loser := range dropped {
			q.onDrop(loser)
		}
	}
}

func (q *Queue[T]) awaitRoom(ctx context.Context, l *lane[T], item T, size int) error {
	w := q.enlist(&l.producers)
	w.item, w.size = item, size
	q.park(ctx, w, nil)
	accepted, gaveUp := w.accepted, w.list != nil
	q.retire(w)
	switch {
	case accepted:
		return nil
	case gaveUp:
		q.admit(l) // Smaller items may have been waiting behind this one.
		return context.Cause(ctx)
	}
	return weir.ErrClosed
}

// admit moves waiting producers' items into whatever room the lane has.
func (q *Queue[T]) admit(l *lane[T]) {
	for w := l.producers.first; w != nil && l.fits(w.size); w = l.producers.first {
		q.accept(l, w)
	}
}

func (q *Queue[T]) accept(l *lane[T], producer *waiter[T]) {
	l.push(producer.item, producer.size)
	producer.accepted = true
	q.complete(producer)
}

func (q *Queue[T]) putBatch(ctx context.Context, l *lane[T], items []T) (int, error) {
	n, dropping := 0, false
	for n < len(items) {
		if ctx.Err() != nil {
			return n, context.Cause(ctx)
		}
		run := 0
		if !dropping {
			run = q.putRun(l, items[n:])
		}
		if run == 0 {
			// Waiting, dropping and failing are done one item at a time.
			if err := q.put(ctx, l, items[n], true); err != nil {
				return n, err
			}
			run, dropping = 1, l.overflow != Block
		}
		n += run
	}
	return n, nil
}

// putRun adds, under one lock, leading items that fit, and returns how many.
func (q *Queue[T]) putRun(l *lane[T], items []T) int {
	if l.sized {
		return q.putSizedRun(l, items)
	}
	q.mu.Lock()
	defer q.unlock()
	if q.closed || !l.open(0) {
		return 0
	}
	n := min(len(items), l.capacity-l.items.n)
	l.items.pushAll(items[:n])
	l.put += uint64(n)
	q.feed()
	return n
}

func (q *Queue[T]) putSizedRun(l *lane[T], items []T) int {
	var sizes [32]int
	items = items[:min(len(items), len(sizes))]
	for i, item := range items {
		sizes[i] = q.size(item)
	}
	q.mu.Lock()
	defer q.unlock()
	n := 0
	for ; n < len(items) && !q.closed && sizes[n] >= 0 && l.open(sizes[n]); n++ {
		l.push(items[n], sizes[n])
	}
	q.feed()
	return n
}

// feed moves queued items to waiting consumers.
func (q *Queue[T]) feed() {
	for w := q.consumers.first; w != nil && q.nextLane() != nil; w = q.consumers.first {
		q.fill(&w.batch)
		q.served(w)
	}
}
