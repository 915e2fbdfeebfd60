package limit

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weirflow/weir/internal/await"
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

	turn    await.Turn   // Held by the first waiter. Channels serve senders in order.
	waiting atomic.Int64 // The weight of all waiters.
}

// NewRate returns a limiter whose bucket is full.
func NewRate(cfg RateConfig) (*Rate, error) {
	b, err := newBucket(cfg)
	if err != nil {
		return nil, err
	}
	r := &Rate{clock: newClock(), turn: make(await.Turn, 1)}
	r.bucket.Store(b)
	return r, nil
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
func (r *Rate) take(n int, arrived time.Duration) (b *bucket, wait time.Duration) {
	for {
		b, fullAt := r.load()
		now := r.clock.now() // After the load: an older time would refuse units that are there.
		cost := b.cost(float64(n))
		if wait := b.due(fullAt, cost) - now; wait > 0 {
			return b, wait
		}
		if b.fullAt.CompareAndSwap(int64(fullAt), int64(max(fullAt, min(arrived, now))+cost)) {
			return b, 0
		}
		giveWay()
	}
}

// Allow takes n units if they are there now. It refuses a negative n.
func (r *Rate) Allow(n int) bool {
	if n <= 0 || r.waiting.Load() != 0 {
		return n == 0
	}
	_, wait := r.take(n, forever)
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
	if err := r.turn.Take(ctx); err != nil {
		return err
	}
	defer r.turn.Release()
	for ctx.Err() == nil {
		b, wait := r.take(n, arrived)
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

// Set changes the limit at once, also for callers who are already waiting. The
// bucket keeps what it holds or owes, and refills at the new rate.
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
