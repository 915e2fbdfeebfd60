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
	return q.put(ctx, &q.lanes[0], &item, true)
}

// TryPut is [Queue.Put], except that it returns [ErrFull] rather than wait.
func (q *Queue[T]) TryPut(item T) error {
	return q.put(context.Background(), &q.lanes[0], &item, false)
}

func (q *Queue[T]) put(ctx context.Context, l *lane[T], item *T, wait bool) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	size := 0
	if q.size != nil {
		if size = q.size(*item); size < 0 || size > l.maxBytes {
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
		w := q.enlist(&l.producers)
		w.single[0], w.pending, w.size = *item, w.single[:], size
		_, err = q.awaitRoom(ctx, l, w)
	default:
		l.heldBack++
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
func (q *Queue[T]) handOver(item *T, size int) bool {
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

func (q *Queue[T]) dropAndUnlock(l *lane[T], item *T, size int) {
	dropped := l.shed(item, size, make([]T, 0, 4))
	q.unlock()
	if q.onDrop != nil {
		for _, loser := range dropped {
			q.onDrop(loser)
		}
	}
}

// awaitRoom waits until a producer's items are in, and returns how many are not.
func (q *Queue[T]) awaitRoom(ctx context.Context, l *lane[T], w *waiter[T]) (left int, err error) {
	l.heldBack++
	q.park(ctx, w, nil)
	left, gaveUp := len(w.pending), w.list != nil
	q.retire(w)
	switch {
	case left == 0:
		return 0, nil
	case gaveUp:
		q.admit(l) // Smaller items may have been waiting behind these.
		return left, context.Cause(ctx)
	}
	return left, weir.ErrClosed
}

// admit moves waiting producers' items into whatever room the lane has.
func (q *Queue[T]) admit(l *lane[T]) {
	for w := l.producers.first; w != nil && l.fits(w.size); w = l.producers.first {
		q.accept(l, w, l.capacity-l.items.n)
	}
}

// accept moves up to n of a waiting producer's items into the lane.
func (q *Queue[T]) accept(l *lane[T], w *waiter[T], n int) {
	if n = min(n, len(w.pending)); n == 1 {
		l.push(&w.pending[0], w.size)
	} else {
		l.pushAll(w.pending[:n])
	}
	if w.pending = w.pending[n:]; len(w.pending) == 0 {
		q.complete(w)
	}
}
