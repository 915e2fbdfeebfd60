package limit

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"sync"
	"sync/atomic"
	"time"
)

// AdaptiveRateConfig describes an [AdaptiveRate]. A zero field takes the default
// given, or for the three rates the nearest value that suits the others.
type AdaptiveRateConfig struct {
	// The rate starts at Initial (100 a second), and stays between Min (10) and
	// Max (10,000).
	Initial, Min, Max float64

	// A window closes after Window outcomes (100), or with the first outcome
	// after Interval (1 s), so that a low rate is judged often enough to recover.
	// In light traffic, time does not close one that a single failure would condemn.
	Window   int
	Interval time.Duration

	// If more than HighErrors (0.1) of a window's outcomes are failures, the rate
	// is multiplied by Decrease (0.8).
	HighErrors, Decrease float64
	// If fewer than LowErrors (0.01) are, and the rate was in use, it is
	// multiplied by Increase (1.1).
	LowErrors, Increase float64
}

// An AdaptiveRate is a [Rate] that falls while attempts fail, and rises while
// they succeed. Call Wait or Allow before each attempt, and Record after it.
type AdaptiveRate struct {
	cfg      AdaptiveRateConfig
	rate     *Rate
	admitted atomic.Int64 // Units, in this window.

	mu                 sync.Mutex
	perSecond          float64
	opened             time.Duration
	outcomes, failures int
	use                usage
}

// inUse is the share of a limit that callers must use before it is raised.
// Success at a fraction of the limit says nothing about going beyond it.
const inUse = 0.75

// lightUse is the share of a rate under which callers are nowhere near it.
const lightUse = 0.25

// NewAdaptiveRate returns a limiter at its initial rate.
func NewAdaptiveRate(cfg AdaptiveRateConfig) (*AdaptiveRate, error) {
	rates, err := span[float64]{cfg.Min, cfg.Initial, cfg.Max}.or(10, 100, 10_000)
	if err != nil {
		return nil, err
	}
	cfg.Min, cfg.Initial, cfg.Max = rates.min, rates.initial, rates.max
	cfg.Window, cfg.Interval = cmp.Or(cfg.Window, 100), cmp.Or(cfg.Interval, time.Second)
	cfg.HighErrors, cfg.Decrease = cmp.Or(cfg.HighErrors, 0.1), cmp.Or(cfg.Decrease, 0.8)
	cfg.LowErrors, cfg.Increase = cmp.Or(cfg.LowErrors, min(0.01, cfg.HighErrors)), cmp.Or(cfg.Increase, 1.1)
	switch {
	case math.IsInf(cfg.Initial, 0):
		return nil, fmt.Errorf("limit: Initial must be finite, not %v", cfg.Initial)
	case cfg.Window < 0 || cfg.Interval < 0:
		return nil, fmt.Errorf("limit: negative Window %d or Interval %v", cfg.Window, cfg.Interval)
	case !(0 < cfg.LowErrors && cfg.LowErrors <= cfg.HighErrors && cfg.HighErrors < 1):
		return nil, fmt.Errorf("limit: need 0 < LowErrors <= HighErrors < 1, not %v and %v", cfg.LowErrors, cfg.HighErrors)
	case !(0 < cfg.Decrease && cfg.Decrease < 1 && 1 < cfg.Increase):
		return nil, fmt.Errorf("limit: need 0 < Decrease < 1 < Increase, not %v and %v", cfg.Decrease, cfg.Increase)
	}
	rate, err := NewRate(RateConfig{PerSecond: cfg.Initial})
	if err != nil {
		return nil, err
	}
	return &AdaptiveRate{cfg: cfg, rate: rate, perSecond: cfg.Initial}, nil
}

// Allow is [Rate.Allow].
func (a *AdaptiveRate) Allow(n int) bool {
	ok := a.rate.Allow(n)
	if ok {
		a.admitted.Add(int64(n))
	}
	return ok
}

// Wait is [Rate.Wait].
func (a *AdaptiveRate) Wait(ctx context.Context, n int) error {
	err := a.rate.Wait(ctx, n)
	if err == nil {
		a.admitted.Add(int64(n))
	}
	return err
}

// Delay is [Rate.Delay].
func (a *AdaptiveRate) Delay(n int) time.Duration { return a.rate.Delay(n) }

// Stats is [Rate.Stats].
func (a *AdaptiveRate) Stats() RateStats { return a.rate.Stats() }

// Record reports the result of one attempt, whatever its weight was.
func (a *AdaptiveRate) Record(err error) {
	result := outcomeOf(err)
	if result != succeeded && result != failed {
		return
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	a.outcomes++
	if result == failed {
		a.failures++
	}
	now := a.rate.clock.now()
	if elapsed := now - a.opened; a.outcomes >= a.cfg.Window || elapsed >= a.cfg.Interval && !a.tooFewToTell() {
		a.judge(elapsed)
		a.opened, a.outcomes, a.failures = now, 0, 0
	}
}

// tooFewToTell reports whether one failure in light traffic would cut the rate.
// An unused rate does not grow back, so such cuts would add up to the minimum.
func (a *AdaptiveRate) tooFewToTell() bool {
	light := a.use.taken <= lightUse*a.use.offered
	return light && a.failures == 1 && a.cfg.HighErrors*float64(a.outcomes) < 1
}

func (a *AdaptiveRate) judge(elapsed time.Duration) {
	used := a.use.measure(a.perSecond*elapsed.Seconds(), float64(a.admitted.Swap(0)), elapsed) >= inUse
	switch share := float64(a.failures) / float64(a.outcomes); {
	case share > a.cfg.HighErrors:
		a.perSecond = max(a.perSecond*a.cfg.Decrease, a.cfg.Min)
	case share < a.cfg.LowErrors && used:
		a.perSecond = min(a.perSecond*a.cfg.Increase, a.cfg.Max)
	default:
		return
	}
	_ = a.rate.Set(RateConfig{PerSecond: a.perSecond}) // It is at least Min, so valid.
}

// usage compares what callers took with what the rate offered. It remembers
// about a second, because one window of a burst is over in no time and would
// look like full use.
type usage struct{ offered, taken float64 }

func (u *usage) measure(offered, taken float64, elapsed time.Duration) float64 {
	kept := math.Exp(-elapsed.Seconds())
	u.offered, u.taken = u.offered*kept+offered, u.taken*kept+taken
	return u.taken / u.offered
}
