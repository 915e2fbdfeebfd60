package limit

import (
	"fmt"
	"math"
	"sync/atomic"
	"time"
)

// A bucket is one setting of a Rate. Its whole state is the time at which it
// will be full again, so taking from it is one compare-and-swap.
type bucket struct {
	perSecond, burst float64
	interval         float64       // Nanoseconds a unit.
	depth            time.Duration // The cost of a whole burst.
	replaced         chan struct{}

	_      [64]byte // Keeps writes to fullAt from evicting the fields above.
	fullAt atomic.Int64
}

const (
	// retired in fullAt sends callers to the bucket's successor.
	retired = math.MinInt64
	// forever is decades, yet a sum of a few does not overflow.
	forever = 1 << 60
)

func newBucket(cfg RateConfig) (*bucket, error) {
	switch {
	case !(cfg.PerSecond > 0):
		return nil, fmt.Errorf("limit: PerSecond must be above zero, not %v", cfg.PerSecond)
	case cfg.Burst < 0:
		return nil, fmt.Errorf("limit: negative Burst %d", cfg.Burst)
	}
	b := &bucket{perSecond: cfg.PerSecond, burst: float64(cfg.Burst), replaced: make(chan struct{})}
	if cfg.Burst == 0 {
		b.burst = min(max(1, math.Floor(cfg.PerSecond/10)), forever)
	}
	b.interval = min(float64(time.Second)/cfg.PerSecond, forever)
	b.depth = b.cost(b.burst)
	return b, nil
}

func (b *bucket) cost(units float64) time.Duration {
	if cost := units * b.interval; cost < forever {
		return time.Duration(cost)
	}
	return forever
}

// spent returns how many units the bucket is short of full.
func (b *bucket) spent(fullAt, now time.Duration) float64 {
	if fullAt <= now || b.interval == 0 {
		return 0
	}
	return float64(fullAt-now) / b.interval
}

// due returns the time from which a cost can be paid.
func (b *bucket) due(fullAt, cost time.Duration) time.Duration {
	return fullAt - max(0, b.depth-cost)
}

// carry returns how much of what was spent from old counts as spent from b. A
// change of burst neither grants units nor turns an empty bucket into a debt.
func (b *bucket) carry(old *bucket, spent float64) float64 {
	if spent == 0 {
		return 0
	}
	return max(0, b.burst-(old.burst-spent))
}
