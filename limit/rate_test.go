package limit_test

import (
	"context"
	"math"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"

	"github.com/weirflow/weir/limit"
)

// timedWait starts a Wait, and yields how long it took.
func timedWait(ctx context.Context, r *limit.Rate, n int) <-chan time.Duration {
	began := time.Now()
	return start(func() time.Duration {
		if r.Wait(ctx, n) != nil {
			return -1
		}
		return time.Since(began)
	})
}

func emptyRate(perSecond float64, burst int) *limit.Rate {
	r := must(limit.NewRate(limit.RateConfig{PerSecond: perSecond, Burst: burst}))
	r.Allow(burst)
	return r
}

func TestRateIsSharedAmongCallers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, began := emptyRate(1000, 50), time.Now()
		var wg sync.WaitGroup
		for weight := 1; weight <= 10; weight++ {
			wg.Go(func() {
				for range 100 {
					if err := r.Wait(t.Context(), weight); err != nil {
						t.Error(err)
					}
				}
			})
		}
		wg.Wait()
		want(t, "time for 5,500 units", time.Since(began), 5500*time.Millisecond)
	})
}

func TestRateServesInOrderAndForgetsTheCancelled(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := emptyRate(10, 10)
		ctx, cancel := context.WithTimeout(t.Context(), 1500*time.Millisecond)
		defer cancel()
		large, cancelled, small := timedWait(t.Context(), r, 10), timedWait(ctx, r, 10), timedWait(t.Context(), r, 6)
		want(t, "delay behind them", r.Delay(1), 2700*time.Millisecond)
		time.Sleep(500 * time.Millisecond)
		want(t, "stats", r.Stats(), limit.RateStats{PerSecond: 10, Available: 5, Waiting: 26})
		want(t, "passing the line", r.Allow(1), false)
		want(t, "large", <-large, time.Second)
		want(t, "cancelled", <-cancelled, -1)
		want(t, "small", <-small, 1600*time.Millisecond)
	})
}

func TestRateChangesWhileCallersWait(t *testing.T) {
	for perSecond, took := range map[float64]time.Duration{5: 6 * time.Second, 0.5: 15 * time.Second, math.Inf(1): 5 * time.Second} {
		synctest.Test(t, func(t *testing.T) {
			r := emptyRate(1, 10)
			waited := timedWait(t.Context(), r, 10)
			time.Sleep(5 * time.Second)
			wantErr(t, r.Set(limit.RateConfig{PerSecond: perSecond, Burst: 10}), nil)
			want(t, "wait", <-waited, took)
		})
	}
}

func TestWeightAboveBurstIsOwed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := must(limit.NewRate(limit.RateConfig{PerSecond: 100}))
		want(t, "first", <-timedWait(t.Context(), r, 500), 0)
		want(t, "second", <-timedWait(t.Context(), r, 500), 5*time.Second)
	})
}

func TestRateAtExtremes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for _, perSecond := range []float64{math.SmallestNonzeroFloat64, 1, 1e10} {
			r := must(limit.NewRate(limit.RateConfig{PerSecond: perSecond}))
			want(t, "a huge weight", r.Allow(math.MaxInt), true)
			wantErr(t, r.Set(limit.RateConfig{PerSecond: perSecond}), nil)
			time.Sleep(time.Hour)
			want(t, "in debt", r.Allow(1), false)
		}
		unlimited := must(limit.NewRate(limit.RateConfig{PerSecond: math.Inf(1)}))
		want(t, "no limit", unlimited.Allow(math.MaxInt) && unlimited.Allow(1), true)
		want(t, "a negative weight", unlimited.Allow(-1), false)
	})
}

// Time stands still in the bubble, so exactly one burst may pass.
func TestSetRacingAllowGrantsNothingExtra(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const burst = 20_000
		r := must(limit.NewRate(limit.RateConfig{PerSecond: 1, Burst: burst}))
		var (
			wg     sync.WaitGroup
			passed atomic.Int64
		)
		for range 4 {
			wg.Go(func() {
				for r.Allow(1) {
					if n := passed.Add(1); n%7 == 0 && r.Set(limit.RateConfig{PerSecond: float64(1 + n%2), Burst: burst}) != nil {
						t.Error("Set failed")
					}
				}
			})
		}
		wg.Wait()
		want(t, "passed", passed.Load(), burst)
	})
}

func TestRateIsATokenBucket(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		rapid.SyncTest(t, func(t *rapid.T) {
			rates := rapid.Float64Range(0.1, 1e4)
			cfg := limit.RateConfig{PerSecond: rates.Draw(t, "rate"), Burst: rapid.IntRange(1, 100).Draw(t, "burst")}
			r, tokens := must(limit.NewRate(cfg)), float64(cfg.Burst)
			const rounding = 0.01
			t.Repeat(map[string]func(*rapid.T){
				"sleep": func(t *rapid.T) {
					d := time.Duration(rapid.Int64Range(0, 1e9).Draw(t, "ns"))
					time.Sleep(d)
					tokens = min(tokens+d.Seconds()*cfg.PerSecond, float64(cfg.Burst))
				},
				"allow": func(t *rapid.T) {
					n := rapid.IntRange(1, 120).Draw(t, "n")
					spare, allowed := tokens-float64(min(n, cfg.Burst)), r.Allow(n)
					if allowed && spare < -rounding || !allowed && spare > rounding {
						t.Fatalf("Allow(%d) = %v with %v tokens", n, allowed, tokens)
					}
					if allowed {
						tokens -= float64(n)
					}
				},
				"set": func(t *rapid.T) {
					cfg.PerSecond = rates.Draw(t, "rate")
					if r.Set(cfg) != nil {
						t.Fatal("Set failed")
					}
				},
				"": func(t *rapid.T) {
					if got := r.Stats().Available; math.Abs(got-tokens) > rounding {
						t.Fatalf("%v are available, want %v", got, tokens)
					}
				},
			})
		})
	})
}

func TestRateErrorsNameTheCause(t *testing.T) {
	r := emptyRate(1, 1)
	wantMentions(t, map[string]error{
		"above zero, not 0":   errOf(limit.NewRate(limit.RateConfig{})),
		"above zero, not NaN": r.Set(limit.RateConfig{PerSecond: math.NaN()}),
		"negative Burst":      r.Set(limit.RateConfig{PerSecond: 1, Burst: -1}),
		"negative weight":     r.Wait(t.Context(), -1),
	})
}
