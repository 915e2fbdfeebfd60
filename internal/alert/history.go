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

// slack keeps a point that is due in a window from missing it by a late tick.
const slack = time.Second / 2

// note keeps a value if one is due, and forgets those that are older than span.
func (h *history[T]) note(now time.Time, value T, every, span time.Duration) (kept bool) {
	if kept = len(*h) == 0 || now.Sub((*h)[len(*h)-1].at) >= every-slack; kept {
		*h = append(*h, point[T]{now, value})
	}
	*h = slices.Delete(*h, 0, h.first(now, span))
	return kept
}

func (h history[T]) first(now time.Time, span time.Duration) int {
	return slices.IndexFunc(h, func(p point[T]) bool { return now.Sub(p.at) <= span+slack })
}

// within returns the oldest value in a span, which is no shorter than the time between notes.
func (h history[T]) within(now time.Time, span time.Duration) T { return h[h.first(now, span)].value }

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
	return holds && now.Sub(s.began) >= least-slack
}
