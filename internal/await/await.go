// Package await is the ways of waiting that the standard library gives no context.
package await

import (
	"context"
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

// Release gives back a turn that was taken.
func (t Turn) Release() { <-t }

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
