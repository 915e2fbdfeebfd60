package main

import (
	"context"
	"time"

	"github.com/failsafe-go/failsafe-go/adaptivelimiter"
	gclimit "github.com/platinummonkey/go-concurrency-limits/limit"
	gclimiter "github.com/platinummonkey/go-concurrency-limits/limiter"
	"github.com/platinummonkey/go-concurrency-limits/strategy"

	"github.com/weirflow/weir/limit"
)

// A limiter is any of the adaptive concurrency limiters.
type limiter struct {
	// do runs attempt under a permit, and reports whether there was one.
	do    func(ctx context.Context, attempt func() error) bool
	limit func() int
}

// An entrant makes a limiter. Each has its library's default algorithm and windows.
type entrant struct {
	name string
	open func() (limiter, error)
}

var (
	// weirLimiter is set up as its documentation says that a server should be.
	weirLimiter = entrant{"weir", func() (limiter, error) {
		return openWeir(func(ctx context.Context, c *limit.Concurrency) (limit.Permit, error) {
			return c.Acquire(ctx, limit.Normal)
		})
	}}
	// weirNoLine refuses at once, as the peers do.
	weirNoLine = entrant{"weir, TryAcquire", func() (limiter, error) {
		return openWeir(func(_ context.Context, c *limit.Concurrency) (limit.Permit, error) { return c.TryAcquire() })
	}}
	vegas    = entrant{"go-concurrency-limits 1.0.2 Vegas", openVegas}
	failsafe = entrant{"failsafe-go 0.9.8", openFailsafe}
)

func openWeir(acquire func(context.Context, *limit.Concurrency) (limit.Permit, error)) (limiter, error) {
	c, err := limit.NewConcurrency(limit.ConcurrencyConfig{MaxWait: 100 * time.Millisecond})
	return limiter{
		do: func(ctx context.Context, attempt func() error) bool {
			permit, err := acquire(ctx, c)
			if err != nil {
				return false
			}
			permit.Release(attempt())
			return true
		},
		limit: func() int { return c.Stats().Limit },
	}, err
}

func openVegas() (limiter, error) {
	l, err := gclimiter.NewDefaultLimiterWithDefaults("bench", strategy.NewSimpleStrategy(20), gclimit.NoopLimitLogger{}, nil)
	return limiter{
		do: func(ctx context.Context, attempt func() error) bool {
			listener, ok := l.Acquire(ctx)
			switch {
			case !ok:
			case attempt() == nil:
				listener.OnSuccess()
			default:
				listener.OnDropped()
			}
			return ok
		},
		limit: l.EstimatedLimit,
	}, err
}

func openFailsafe() (limiter, error) {
	l := adaptivelimiter.NewWithDefaults[struct{}]()
	return limiter{
		do: func(_ context.Context, attempt func() error) bool {
			permit, ok := l.TryAcquirePermit()
			switch {
			case !ok:
			case attempt() == nil:
				permit.Record()
			default:
				permit.Drop()
			}
			return ok
		},
		limit: l.Limit,
	}, nil
}
