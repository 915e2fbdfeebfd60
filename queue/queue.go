package queue

import (
	"fmt"

	"github.com/weirflow/weir"
)

// A Queue is a bounded first-in, first-out queue. Make one with [New].
type Queue[T any] struct {
	size   func(T) int
	onDrop func(T)
	lanes  []lane[T]

	// Between calls, consumers wait only if no lane is ready, and producers
	// only if the first of them does not fit.
	mu        politeMutex
	closed    bool
	consumers waitList[T]
	woken     *waiter[T]
	spare     *waiter[T]
	gauge     gauge
	rota      Rota // Used if there are several lanes.
}

// New returns an empty queue.
func New[T any](cfg Config[T]) (*Queue[T], error) {
	b, err := cfg.bounds()
	if err != nil {
		return nil, fmt.Errorf("queue: %w", err)
	}
	q := &Queue[T]{size: cfg.Size, onDrop: cfg.OnDrop, lanes: []lane[T]{{bounds: b, sized: cfg.Size != nil}}}
	if err := q.SetWatermarks(cfg.Watermarks); err != nil {
		return nil, err
	}
	return q, nil
}

// Close refuses further items. Those already queued can still be taken. It may
// be called more than once, by a producer or a consumer.
func (q *Queue[T]) Close() {
	q.mu.Lock()
	defer q.unlock()
	q.closed = true
	for i := range q.lanes {
		q.dismiss(&q.lanes[i].producers)
	}
	q.dismiss(&q.consumers)
}

func (q *Queue[T]) dismiss(list *waitList[T]) {
	for list.first != nil {
		q.complete(list.first)
	}
}

// Stats is a snapshot of a queue. Put = Taken + Dropped + Len, always.
type Stats struct {
	// Len and Bytes measure what is queued now.
	Len, Bytes int
	// Put counts the items whose put succeeded, even if they were dropped at once.
	Put, Taken, Dropped uint64
	// Blocked is the number of producers waiting for room.
	Blocked int
	// Pressure counts the puts that waited or were refused for want of room and the
	// times that the high watermark was reached, and the time spent not [Queue.Writable].
	Pressure weir.Pressure
}

// Stats returns a snapshot.
func (q *Queue[T]) Stats() Stats {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.lanes[0].stats(q.gauge.meter.Read())
}

func (l *lane[T]) stats(pressure weir.Pressure) Stats {
	pressure.Events += l.heldBack
	return Stats{
		Len: l.items.n, Bytes: l.bytes,
		Put: l.put, Taken: l.put - l.dropped - uint64(l.items.n), Dropped: l.dropped,
		Blocked: l.producers.n, Pressure: pressure,
	}
}
