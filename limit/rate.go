package limit

import (
	"context"
	"fmt"
	"math"
	"sync"
	"sync/atomic"
	"time"
)

// RateConfig describes a [Rate]. Its unit is the caller's: events, bytes or
// anything else.
type RateConfig struct {
	// PerSecond must be above zero. Positive infinity lifts the limit.
	PerSecond float64
	// Burst is how much may pass at once after a pause. The default is a tenth
	// of a second's worth, and at least 1.
	Burst int
}

// A Rate is a token bucket that any number of goroutines share. Those who wait
// are served in order of arrival, and nobody passes them.
//
// A weight above the burst is not an error. It passes when the bucket is full
// and leaves it in debt, so the rate holds in the long run.
type Rate struct {
	clock   clock
	bucket  atomic.Pointer[bucket]
	setting sync.Mutex // Held while the bucket is being replaced.

	turn    chan struct{} // Held by the first waiter. Channels serve senders in order.
	waiting atomic.Int64  // The weight of all waiters.
}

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

// NewRate returns a limiter whose bucket is full.
func NewRate(cfg RateConfig) (*Rate, error) {
	b, err := newBucket(cfg)
	if err != nil {
		return nil, err
	}
	r := &Rate{clock: newClock(), turn: make(chan struct{}, 1)}
	r.bucket.Store(b)
	return r, nil
}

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

// load returns the current bucket and the time at which it will be full.
func (r *Rate) load() (*bucket, time.Duration) {
	b := r.bucket.Load()
	fullAt := b.fullAt.Load()
	if fullAt == retired {
		r.setting.Lock()
		defer r.setting.Unlock()
		b = r.bucket.Load()
		fullAt = b.fullAt.Load()
	}
	return b, time.Duration(fullAt)
}

// take pays for n units, or returns how long until b can. The payment is dated
// from the caller's arrival, so that a timer that fires late does not lower the rate.
func (r *Rate) take(n int, arrived, now time.Duration) (b *bucket, wait time.Duration) {
	for {
		b, fullAt := r.load()
		cost := b.cost(float64(n))
		if wait := b.due(fullAt, cost) - now; wait > 0 && b.interval > 0 {
			return b, wait
		}
		if b.fullAt.CompareAndSwap(int64(fullAt), int64(max(fullAt, arrived)+cost)) {
			return b, 0
		}
	}
}

// Allow takes n units if they are there now. It refuses a negative n.
func (r *Rate) Allow(n int) bool {
	if n <= 0 || r.waiting.Load() != 0 {
		return n == 0
	}
	now := r.clock.now()
	_, wait := r.take(n, now, now)
	return wait == 0
}

// Wait takes n units, waiting for them if need be. If ctx ends first, it takes
// nothing and returns the cause.
func (r *Rate) Wait(ctx context.Context, n int) error {
	switch {
	case n < 0:
		return fmt.Errorf("limit: negative weight %d", n)
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case r.Allow(n):
		return nil
	}
	arrived := r.clock.now()
	r.waiting.Add(int64(n))
	defer r.waiting.Add(-int64(n))
	select {
	case r.turn <- struct{}{}:
		defer func() { <-r.turn }()
	case <-ctx.Done():
	}
	for ctx.Err() == nil {
		b, wait := r.take(n, arrived, r.clock.now())
		if wait == 0 {
			return nil
		}
		select {
		case <-time.After(wait):
		case <-b.replaced:
		case <-ctx.Done():
		}
	}
	return context.Cause(ctx)
}

// Delay estimates how long Wait would take for n units, and takes nothing. It
// is the retry-after hint for a caller that Allow refused.
func (r *Rate) Delay(n int) time.Duration {
	b, fullAt := r.load()
	now := r.clock.now()
	fullAt = max(fullAt, now) + b.cost(float64(r.waiting.Load()))
	return max(0, b.due(fullAt, b.cost(float64(max(0, n))))-now)
}

// Set changes the limit at once, also for callers who are already waiting. What
// has been spent from the bucket stays spent, and refills at the new rate.
func (r *Rate) Set(cfg RateConfig) error {
	next, err := newBucket(cfg)
	if err != nil {
		return err
	}
	r.setting.Lock()
	defer r.setting.Unlock()
	old := r.bucket.Load()
	fullAt := time.Duration(old.fullAt.Swap(retired))
	now := r.clock.now()
	next.fullAt.Store(int64(now + next.cost(next.carry(old, old.spent(fullAt, now)))))
	r.bucket.Store(next)
	close(old.replaced)
	return nil
}

// carry returns how much of what was spent from old counts as spent from b. A
// change of burst neither grants units nor turns an empty bucket into a debt.
func (b *bucket) carry(old *bucket, spent float64) float64 {
	if spent == 0 {
		return 0
	}
	return max(0, b.burst-(old.burst-spent))
}

// RateStats is a snapshot of a [Rate].
type RateStats struct {
	PerSecond float64
	// Available is what the bucket holds. It is negative while in debt.
	Available float64
	// Waiting is the total weight of the callers in Wait.
	Waiting int
}

// Stats returns a snapshot.
func (r *Rate) Stats() RateStats {
	b, fullAt := r.load()
	return RateStats{PerSecond: b.perSecond, Available: b.burst - b.spent(fullAt, r.clock.now()), Waiting: int(r.waiting.Load())}
}
