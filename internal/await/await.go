// Package await is the ways of waiting that the standard library gives no context.
package await

import (
	"context"
	"sync"
	"time"
)

// Sleep waits for d, or returns the cause of ctx's end.
func Sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// Unlocked lets go of mu until event comes or ctx ends, as a [sync.Cond] would.
func Unlocked(ctx context.Context, mu *sync.Mutex, event <-chan struct{}) {
	mu.Unlock()
	defer mu.Lock()
	select {
	case <-event:
	case <-ctx.Done():
	}
}

// A Turn is a lock that a context can give up on. Its capacity is how many may hold it.
type Turn chan struct{}

// Take waits for the turn, or returns the cause of ctx's end.
func (t Turn) Take(ctx context.Context) error {
	select {
	case t <- struct{}{}:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// TryTake takes the turn if it is free.
func (t Turn) TryTake() bool {
	select {
	case t <- struct{}{}:
		return true
	default:
		return false
	}
}

// Release gives back a turn that was taken.
func (t Turn) Release() { <-t }

// A Nudge tells one goroutine, which receives from it, to look again. One that is
// sent early is kept, and several count as one.
type Nudge chan struct{}

// NewNudge returns one that has not been sent.
func NewNudge() Nudge { return make(Nudge, 1) }

// Send never waits.
func (n Nudge) Send() { Turn(n).TryTake() }

// Wait receives it, or returns the cause of ctx's end.
func (n Nudge) Wait(ctx context.Context) error {
	select {
	case <-n:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// A Signal wakes everyone who waits for a change, and costs nothing while nobody
// does. Its owner's mutex guards it.
type Signal struct{ waiting chan struct{} }

// Next returns a channel that the next Raise closes.
func (s *Signal) Next() <-chan struct{} {
	if s.waiting == nil {
		s.waiting = make(chan struct{})
	}
	return s.waiting
}

// Raise wakes those who have called Next.
func (s *Signal) Raise() {
	if s.waiting != nil {
		close(s.waiting)
		s.waiting = nil
	}
}
