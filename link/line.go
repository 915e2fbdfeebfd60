package link

import "slices"

// A line is the calls of [Writer.Write] that wait for room in one class, in order of
// arrival. The writer's lock guards it.
type line struct {
	waiters []chan struct{} // The first is closed: it alone may look for room.
	// slack is the bytes that may pass while the first is waking. With none, busy
	// producers of small messages would never get out of line, and each message would
	// cost a change of goroutine.
	slack int
}

// lets reports whether a newcomer may go without joining.
func (l *line) lets(size int) bool {
	if len(l.waiters) == 0 {
		return true
	}
	l.slack -= size
	return l.slack > 0
}

// join returns a place, which is closed once it is the first.
func (l *line) join() chan struct{} {
	place := make(chan struct{})
	if l.waiters = append(l.waiters, place); len(l.waiters) == 1 {
		l.advance(0)
	}
	return place
}

// leave gives up a place. If that was the first, the next has so much slack.
func (l *line) leave(place chan struct{}, slack int) {
	i := slices.Index(l.waiters, place)
	if l.waiters = slices.Delete(l.waiters, i, i+1); i == 0 && len(l.waiters) > 0 {
		l.advance(slack)
	}
}

func (l *line) advance(slack int) {
	l.slack = slack
	close(l.waiters[0])
}
