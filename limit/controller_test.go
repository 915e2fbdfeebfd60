package limit

import (
	"context"
	"fmt"
	"math/rand/v2"
	"testing"
	"time"
)

const second = time.Second

// eachSeed makes sure that no result rests on one fortunate run.
func eachSeed(t *testing.T, test func(t *testing.T, seed uint64)) {
	t.Helper()
	for seed := range uint64(3) {
		t.Run(fmt.Sprint("seed", seed), func(t *testing.T) { test(t, seed) })
	}
}

// settled returns a world that has had time to find the server's capacity.
func settled(seed uint64, workers int) *world {
	w := newWorld(seed, workers, steady(unloaded))
	w.run(10*second, unloaded)
	return w
}

func (r report) wantHealthy(t *testing.T) {
	t.Helper()
	if r.goodput < 0.95 || r.latency > 1.25 || r.failures > 0.02 {
		t.Errorf("got %+v, want goodput 0.95, latency 1.25 and failures 0.02, or better", r)
	}
}

func (r report) wantLimitWithin(t *testing.T, lowest, highest int) {
	t.Helper()
	if r.lowest < lowest || r.highest > highest {
		t.Errorf("the limit went from %d to %d, want within %d to %d", r.lowest, r.highest, lowest, highest)
	}
}

func TestFindsCapacity(t *testing.T) {
	for name, service := range map[string]func(time.Duration) func(*rand.Rand) time.Duration{
		"steady": steady, "lognormal": lognormal, "exponential": exponential,
	} {
		for _, workers := range []int{10, 60, 300} {
			t.Run(fmt.Sprint(name, workers), func(t *testing.T) {
				w := newWorld(1, workers, service(unloaded))
				period := 60_000 * unloaded / time.Duration(workers)
				w.run(period/2+10*second, unloaded)
				w.run(period, unloaded).wantHealthy(t)
			})
		}
	}
}

func TestCopesWithTwoKindsOfRequest(t *testing.T) {
	w := newWorld(1, 60, cached(unloaded))
	w.run(time.Minute, unloaded)
	if r := w.run(time.Minute, unloaded); r.goodput < 0.9 || r.latency > 1.4 {
		t.Errorf("got %+v", r)
	}
}

func TestStartsAboveCapacity(t *testing.T) {
	eachSeed(t, func(t *testing.T, seed uint64) {
		for workers := 1; workers <= 4; workers++ {
			w := settled(seed, workers)
			w.run(30*second, unloaded)
			w.run(time.Minute, unloaded).wantHealthy(t)
		}
	})
}

func TestFollowsCapacityDownAndUp(t *testing.T) {
	eachSeed(t, func(t *testing.T, seed uint64) {
		w := settled(seed, 60)
		for _, w.workers = range []int{10, 60} {
			w.run(5*second, unloaded)
			w.run(10*second, unloaded).wantHealthy(t)
		}
	})
}

// A server that refuses shows no rise in latency, so only the refusals tell.
func TestRefusalsCount(t *testing.T) {
	eachSeed(t, func(t *testing.T, seed uint64) {
		for _, workers := range []int{10, 60} {
			w := newWorld(seed, workers, steady(unloaded))
			w.refusal = time.Millisecond
			w.run(5*second, unloaded)
			r := w.run(20*second, unloaded)
			r.wantHealthy(t)
			r.wantLimitWithin(t, workers*7/10, workers*14/10)

			w.refusal = unloaded // As from across a network.
			if r := w.run(20*second, unloaded); r.goodput < 0.95 || r.failures > 0.04 {
				t.Errorf("slow refusals: got %+v", r)
			}
		}
	})
}

// When every attempt times out, latency is perfectly steady.
func TestFallsUnderSteadyTimeouts(t *testing.T) {
	for _, gaveUp := range []error{context.DeadlineExceeded, context.Canceled} {
		eachSeed(t, func(t *testing.T, seed uint64) {
			w := settled(seed, 60)
			w.service, w.timeout, w.gaveUp = steady(second), 4*unloaded, gaveUp
			w.run(10*second, second)
			w.run(time.Minute, second).wantLimitWithin(t, 1, 1)

			w.service = steady(unloaded)
			w.run(10*second, unloaded)
			w.run(10*second, unloaded).wantHealthy(t)
		})
	}
}

func TestOneLuckySampleChangesNothing(t *testing.T) {
	eachSeed(t, func(t *testing.T, seed uint64) {
		w := settled(seed, 60)
		usual, calls := w.service, 0
		w.service = func(r *rand.Rand) time.Duration {
			if calls++; calls%1000 == 1 {
				return time.Microsecond
			}
			return usual(r)
		}
		r := w.run(20*second, unloaded)
		r.wantHealthy(t)
		r.wantLimitWithin(t, 45, 80)
	})
}

func TestBaselineDoesNotDriftInALongIncident(t *testing.T) {
	w := settled(1, 60)
	w.workers = 10
	w.run(30*time.Minute, unloaded)
	r := w.run(time.Minute, unloaded)
	r.wantHealthy(t)
	r.wantLimitWithin(t, 7, 14)
}

func TestSlowerServerIsNotMistakenForOverload(t *testing.T) {
	eachSeed(t, func(t *testing.T, seed uint64) {
		w := settled(seed, 60)
		for _, mean := range []time.Duration{3 * unloaded, unloaded, unloaded * 12 / 10} {
			w.service = steady(mean)
			w.run(10*second, mean)
			w.run(10*second, mean).wantHealthy(t)
		}
	})
}

func TestUnusedLimitDoesNotGrow(t *testing.T) {
	w := newWorld(1, 1000, steady(unloaded))
	w.demand = 5
	w.run(5*time.Minute, unloaded).wantLimitWithin(t, 10, 10)
}

func TestFailuresUnrelatedToLoadCostLittle(t *testing.T) {
	eachSeed(t, func(t *testing.T, seed uint64) {
		for _, share := range []float64{0.01, 0.05} {
			w := settled(seed, 60)
			w.errors = share
			w.run(10*second, unloaded)
			if r := w.run(20*second, unloaded); r.goodput < 0.95*(1-share) || r.latency > 1.25 {
				t.Errorf("with %v failing: got %+v", share, r)
			}
		}
	})
}

func TestStaysWithinBounds(t *testing.T) {
	w := newWorld(1, 1000, steady(unloaded))
	w.control = newController(span[int]{5, 10, 30})
	for _, w.errors = range []float64{0, 1, 0.1, 0.4, 0} {
		w.run(20*second, unloaded).wantLimitWithin(t, 5, 30)
	}
	if r := w.run(second, unloaded); r.highest != 30 {
		t.Errorf("the limit is back at %d, want 30", r.highest)
	}
}
