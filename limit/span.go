package limit

import (
	"cmp"
	"fmt"
	"math"
)

// A span is where an adaptive limit starts, and how far it may move.
type span[N int | float64] struct{ min, initial, max N }

// or fills in the zero fields, bending each default to suit those that are set.
func (s span[N]) or(least, initial, most N) (span[N], error) {
	if lowest := float64(min(s.min, s.initial, s.max)); lowest < 0 || math.IsNaN(lowest) {
		return s, fmt.Errorf("limit: Min, Initial and Max must not be negative, not %v, %v and %v", s.min, s.initial, s.max)
	}
	s.max = cmp.Or(s.max, max(most, s.min, s.initial))
	s.min = cmp.Or(s.min, min(least, cmp.Or(s.initial, s.max), s.max))
	s.initial = cmp.Or(s.initial, s.clamp(initial))
	if s.initial < s.min || s.initial > s.max {
		return s, fmt.Errorf("limit: need Min <= Initial <= Max, not %v, %v and %v", s.min, s.initial, s.max)
	}
	return s, nil
}

func (s span[N]) clamp(n N) N { return min(max(n, s.min), s.max) }
