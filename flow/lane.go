package flow

import (
	"context"
	"math/bits"
	"sync/atomic"
)

// A lane is one subscriber's buffer in a Multicast: a ring that producers write
// under the Multicast's lock and the subscriber reads without one.
//
// Lanes have no tail of their own. One store to the Multicast's count publishes
// an item to them all, and a lane holds count - missed - head items.
type lane[T any] struct {
	slots      []T
	subscriber Subscriber[T] // Nil, like sub, if an operator reads the lane.
	sub        *subscription
	// missed counts the items that are not for this lane: those from before it
	// joined, and those dropped. It rises before the count does, so a reader who
	// loads the count first can only underestimate what is ready.
	missed atomic.Int64
	left   atomic.Bool
	filled bell // The subscriber waits here for an item.
	freed  bell // A producer waits here for room.

	_    cacheLine
	head atomic.Int64 // Items consumed.
	_    cacheLine
}

func newLane[T any](size int64) *lane[T] {
	return &lane[T]{slots: make([]T, 1<<bits.Len(uint(size-1))), filled: newBell(), freed: newBell()}
}

// tail returns how many items the lane had been given when the count was count.
func (l *lane[T]) tail(count int64) int64 { return count - l.missed.Load() }

func (l *lane[T]) lag(count int64) int64 { return l.tail(count) - l.head.Load() }

func (l *lane[T]) slot(i int64) *T { return &l.slots[i&int64(len(l.slots)-1)] }

// read emits the lane's items until m is closed and they have run out.
func (l *lane[T]) read(ctx context.Context, m *Multicast[T], emit func(T) error) error {
	var head int64
	var zero T
	ready := func() bool { return l.lag(m.count.Load()) > 0 || m.closed.Load() }
	for {
		closed := m.closed.Load()
		tail := l.tail(m.count.Load())
		if closed && head == tail {
			return context.Cause(m.failed)
		}
		for head < tail {
			if ctx.Err() != nil {
				return context.Cause(ctx)
			}
			slot := l.slot(head)
			if err := emit(*slot); err != nil {
				return err
			}
			*slot = zero
			head++
			l.head.Store(head)
			l.freed.ring()
		}
		if !l.filled.wait(ctx.Done(), ready) || ctx.Err() != nil {
			return context.Cause(ctx)
		}
	}
}
