package limit

import (
	"container/list"
	"context"
	"time"
)

// A waiter is a caller in line.
type waiter struct {
	ctx      context.Context
	priority Priority
	place    *list.Element // Nil unless in line.

	permit   Permit
	err      error
	answered chan struct{}
}

func (w *waiter) answer(permit Permit, err error) {
	w.permit, w.err = permit, err
	close(w.answered)
}

// A line is a bounded set of waiters, by priority and then by arrival.
type line struct {
	capacity int
	maxWait  time.Duration

	ranks  [High - Low + 1]list.List
	n      int
	formed time.Duration // When it was last empty.
}

func (l *line) rank(p Priority) *list.List { return &l.ranks[p-Low] }

// standing tells lasting overload from a burst, which the line would have absorbed by now.
func (l *line) standing(now time.Duration) bool { return l.maxWait > 0 && now-l.formed >= l.maxWait }

// join adds w. If that overfills the line, it removes and returns the waiter
// that would have been served last, which may be w.
func (l *line) join(w *waiter, now time.Duration) (shed *waiter) {
	if l.n == 0 {
		l.formed = now
	}
	w.place = l.rank(w.priority).PushBack(w)
	if l.n++; l.n <= l.capacity {
		return nil
	}
	p := Low
	for l.rank(p).Len() == 0 {
		p++
	}
	return l.pop(p, !l.standing(now))
}

// next removes the waiter to serve from a line that is not empty.
func (l *line) next(now time.Duration) *waiter {
	p := High
	for l.rank(p).Len() == 0 {
		p--
	}
	return l.pop(p, l.standing(now))
}

func (l *line) pop(p Priority, newest bool) *waiter {
	place := l.rank(p).Front()
	if newest {
		place = l.rank(p).Back()
	}
	w := place.Value.(*waiter)
	l.leave(w)
	return w
}

// leave removes w, and reports whether it was in line.
func (l *line) leave(w *waiter) bool {
	if w.place == nil {
		return false
	}
	l.rank(w.priority).Remove(w.place)
	w.place = nil
	l.n--
	return true
}
