package alert

import (
	"slices"
	"time"
)

// A history is the past values of something, as if it had been scraped.
type history[T any] []point[T]

type point[T any] struct {
	at    time.Time
	value T
}

// note keeps a value if one is due, and forgets those that are older than span.
func (h *history[T]) note(now time.Time, value T, every, span time.Duration) {
	// Half a second's slack keeps a caller that ticks each second in step.
	if n := len(*h); n == 0 || now.Sub((*h)[n-1].at) >= every-time.Second/2 {
		*h = append(*h, point[T]{now, value})
	}
	*h = slices.Delete(*h, 0, h.index(now.Add(-span)))
}

func (h history[T]) index(from time.Time) int {
	i, _ := slices.BinarySearchFunc(h, from, func(p point[T], t time.Time) int { return p.at.Compare(t) })
	return i
}

// since returns the first point from a time on, which must be no later than the last.
func (h history[T]) since(from time.Time) *point[T] { return &h[min(h.index(from), len(h)-1)] }

// A counter is a total that goes on rising when its source starts afresh.
type counter struct{ last, total uint64 }

func (c *counter) follow(value uint64) uint64 {
	if value < c.last {
		c.last = 0
	}
	c.total, c.last = c.total+value-c.last, value
	return c.total
}

// A spell is the time for which a condition has held.
type spell struct{ began time.Time }

func (s *spell) lasts(now time.Time, holds bool, least time.Duration) bool {
	if !holds {
		s.began = time.Time{}
	} else if s.began.IsZero() {
		s.began = now
	}
	return holds && now.Sub(s.began) >= least
}
