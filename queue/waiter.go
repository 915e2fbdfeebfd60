package queue

import (
	"context"
	"time"
)

// A waiter is a blocked call. Whoever can complete the call does so on its
// behalf, under the queue's lock, so a waiter never wakes to find its turn gone.
type waiter[T any] struct {
	// A producer brings items, which leave the slice as they go in. If they have
	// sizes there is just one.
	pending []T
	size    int

	// A consumer brings a batch to fill.
	batch batch[T]

	// single backs either slice for a call that has one item.
	single [1]T

	list       *waitList[T] // Nil once the call is complete.
	prev, next *waiter[T]

	wakeup    chan struct{}
	signalled bool // A token is in wakeup, or on its way there.
	nextWoken *waiter[T]
}

// A waitList holds waiters in order of arrival.
type waitList[T any] struct {
	first, last *waiter[T]
	n           int
}

func (l *waitList[T]) push(w *waiter[T]) {
	w.list, w.prev = l, l.last
	if l.last == nil {
		l.first = w
	} else {
		l.last.next = w
	}
	l.last = w
	l.n++
}

// leave takes w out of its list, if it is in one.
func (w *waiter[T]) leave() {
	l := w.list
	if l == nil {
		return
	}
	if w.prev == nil {
		l.first = w.next
	} else {
		w.prev.next = w.next
	}
	if w.next == nil {
		l.last = w.prev
	} else {
		w.next.prev = w.prev
	}
	w.list, w.prev, w.next = nil, nil, nil
	l.n--
}

// enlist adds a waiter to list. Waiters are reused, so that waiting does not
// allocate. A [sync.Pool] would carry their channels across synctest bubbles.
func (q *Queue[T]) enlist(list *waitList[T]) *waiter[T] {
	w := q.spare
	if w == nil {
		w = &waiter[T]{wakeup: make(chan struct{}, 1)}
	}
	q.spare, w.next = w.next, nil
	list.push(w)
	return w
}

func (q *Queue[T]) retire(w *waiter[T]) {
	w.leave()
	*w = waiter[T]{wakeup: w.wakeup, next: q.spare}
	q.spare = w
}

// signal has w woken once the lock is released.
func (q *Queue[T]) signal(w *waiter[T]) {
	if !w.signalled {
		w.signalled, w.nextWoken = true, q.woken
		q.woken = w
	}
}

func (q *Queue[T]) complete(w *waiter[T]) {
	w.leave()
	q.signal(w)
}

// unlock ends every change to the queue. Waking a goroutine can take a system
// call, so it is done after the lock is released.
func (q *Queue[T]) unlock() {
	if q.gauge.High > 0 {
		q.gauge.update(q.level())
	}
	w := q.woken
	if w == nil {
		q.mu.Unlock()
		return
	}
	q.woken = nil
	q.mu.Unlock()
	for w != nil {
		next := w.nextWoken
		w.wakeup <- struct{}{}
		w = next
	}
}

// park releases the lock until w is signalled, ctx ends or timeout fires.
func (q *Queue[T]) park(ctx context.Context, w *waiter[T], timeout <-chan time.Time) {
	q.unlock()
	woken := false
	select {
	case <-w.wakeup:
		woken = true
	case <-ctx.Done():
	case <-timeout:
	}
	q.mu.Lock()
	if w.signalled && !woken {
		<-w.wakeup // Its sender is past needing the lock.
	}
	w.signalled = false
}
