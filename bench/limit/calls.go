package main

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/weirflow/weir/bench/internal/measure"
	"github.com/weirflow/weir/limit"
)

func callCases(quick bool) []measure.Case {
	calls := 2_000_000
	if quick {
		calls = 200_000
	}
	return []measure.Case{
		rateCase("limit/rate", 2, calls, limit.RateConfig{PerSecond: 1e9, Burst: 1e9}),
		rateCase("limit/rate-refusing", 0, calls, limit.RateConfig{PerSecond: 1000, Burst: 100}),
		acquireCase("limit/acquire", 2, calls, 4),
		acquireCase("limit/acquire-alone", 0, calls, 1),
	}
}

// hammer shares calls among goroutines, and counts those that return true.
func hammer(calls, goroutines int, call func() bool) (elapsed time.Duration, passed int) {
	var (
		wg    sync.WaitGroup
		total atomic.Int64
	)
	start := time.Now()
	for range goroutines {
		wg.Go(func() {
			n := int64(0)
			for range calls / goroutines {
				if call() {
					n++
				}
			}
			total.Add(n)
		})
	}
	wg.Wait()
	return time.Since(start), int(total.Load())
}

func rateCase(name string, target float64, calls int, cfg limit.RateConfig) measure.Case {
	run := func(allow func() bool, slack float64) (float64, error) {
		elapsed, passed := hammer(calls, 4, allow)
		due := min(float64(calls), float64(cfg.Burst)+cfg.PerSecond*elapsed.Seconds())
		if passed < min(calls, cfg.Burst) || float64(passed) > slack*due+1 {
			return 0, fmt.Errorf("%d calls passed where %.0f were due", passed, due)
		}
		return float64(elapsed) / float64(calls), nil
	}
	return measure.Case{
		Name: name, Unit: "ns/call", LowerIsBetter: true, Target: target,
		Weir: func(context.Context) (float64, error) {
			r, err := limit.NewRate(cfg)
			if err != nil {
				return 0, err
			}
			return run(func() bool { return r.Allow(1) }, 1)
		},
		Peers: []measure.Peer{{Name: "x/time/rate 0.16", Trial: func(context.Context) (float64, error) {
			// It reads the clock before its lock, so contended calls can pass a few too many.
			return run(rate.NewLimiter(rate.Limit(cfg.PerSecond), cfg.Burst).Allow, 2)
		}}},
	}
}

func acquireCase(name string, target float64, calls, goroutines int) measure.Case {
	trial := func(e entrant) measure.Trial {
		return func(ctx context.Context) (float64, error) {
			l, err := e.open()
			if err != nil {
				return 0, err
			}
			// A refusal is not an acquisition, so only the calls that passed are paid for.
			elapsed, passed := hammer(calls, goroutines, func() bool { return l.do(ctx, func() error { return nil }) })
			if passed < calls/2 {
				return 0, fmt.Errorf("only %d of %d calls got a permit", passed, calls)
			}
			return float64(elapsed) / float64(passed), nil
		}
	}
	return measure.Case{
		Name: name, Unit: "ns/call", LowerIsBetter: true, Target: target,
		Weir:  trial(weirLimiter),
		Peers: []measure.Peer{{Name: vegas.name, Trial: trial(vegas)}, {Name: failsafe.name, Trial: trial(failsafe)}},
	}
}
