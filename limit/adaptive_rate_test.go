package limit_test

import (
	"context"
	"math"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/limit"
)

// attempt makes n attempts as fast as a allows, of which the first few fail.
func attempt(t *testing.T, a *limit.AdaptiveRate, n, failing int) {
	t.Helper()
	for i := range n {
		wantErr(t, a.Wait(t.Context(), 1), nil)
		if i < failing {
			a.Record(errDown)
		} else {
			a.Record(nil)
		}
	}
}

func TestAdaptiveRateDefaults(t *testing.T) {
	for failing, rate := range map[int]float64{0: 110, 1: 100, 10: 100, 11: 80} {
		synctest.Test(t, func(t *testing.T) {
			a := must(limit.NewAdaptiveRate(limit.AdaptiveRateConfig{}))
			attempt(t, a, 99, failing)
			want(t, "before the window closes", a.Stats().PerSecond, 100)
			attempt(t, a, 1, 0)
			want(t, "after", math.Round(a.Stats().PerSecond), rate)
		})
	}
}

func TestAdaptiveRateRecoversQuicklyBetweenItsBounds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := must(limit.NewAdaptiveRate(limit.AdaptiveRateConfig{}))
		attempt(t, a, 1000, 1000)
		want(t, "floor", a.Stats().PerSecond, 10)
		// Windows of 100 outcomes alone would take 100 s.
		for began := time.Now(); time.Since(began) < 30*time.Second; {
			attempt(t, a, 1, 0)
		}
		want(t, "recovered", a.Stats().PerSecond > 100, true)
		attempt(t, a, 10_000, 0)
		want(t, "ceiling", a.Stats().PerSecond, 10_000)
	})
}

func TestUnusedRateDoesNotGrow(t *testing.T) {
	for _, clump := range []int{1, 500} {
		synctest.Test(t, func(t *testing.T) {
			a := must(limit.NewAdaptiveRate(limit.AdaptiveRateConfig{Initial: 5000}))
			for range 10_000 / clump {
				time.Sleep(time.Duration(clump) * time.Millisecond)
				attempt(t, a, clump, 0)
			}
			want(t, "rate", a.Stats().PerSecond, 5000)
		})
	}
}

func TestAdaptiveRateFindsAQuota(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := must(limit.NewAdaptiveRate(limit.AdaptiveRateConfig{}))
		quota := must(limit.NewRate(limit.RateConfig{PerSecond: 700, Burst: 10}))
		var served, refused float64
		for began := time.Now(); time.Since(began) < time.Minute; {
			wantErr(t, a.Wait(t.Context(), 1), nil)
			if quota.Allow(1) {
				served++
				a.Record(nil)
			} else {
				refused++
				a.Record(weir.Busy(0, nil))
			}
		}
		if served < 0.8*700*60 || refused > 0.1*(served+refused) {
			t.Errorf("%v were served and %v refused", served, refused)
		}
	})
}

func TestOnlyTheServersFailuresCount(t *testing.T) {
	for name, c := range map[string]struct {
		err  error
		rate float64
	}{
		"rejected":      {weir.Reject(errDown), 100},
		"cancelled":     {context.Canceled, 100},
		"some rejected": {weir.Outcomes{nil, weir.Reject(errDown)}, 100},
		"some busy":     {weir.Outcomes{nil, weir.Busy(0, nil)}, 80},
		"timed out":     {context.DeadlineExceeded, 80},
	} {
		a := must(limit.NewAdaptiveRate(limit.AdaptiveRateConfig{Window: 1}))
		a.Record(c.err)
		want(t, name, a.Stats().PerSecond, c.rate)
	}
}

func TestAdaptiveRateConfig(t *testing.T) {
	type config = limit.AdaptiveRateConfig
	want(t, "start under a low Max", must(limit.NewAdaptiveRate(config{Max: 2})).Stats().PerSecond, 2)
	want(t, "start over a high Min", must(limit.NewAdaptiveRate(config{Min: 5e4})).Stats().PerSecond, 5e4)
	wantMentions(t, map[string]error{
		"Min <= Initial <= Max":   errOf(limit.NewAdaptiveRate(config{Min: 5, Max: 2})),
		"not be negative":         errOf(limit.NewAdaptiveRate(config{Max: math.NaN()})),
		"finite":                  errOf(limit.NewAdaptiveRate(config{Initial: math.Inf(1)})),
		"negative Window":         errOf(limit.NewAdaptiveRate(config{Window: -1})),
		"LowErrors <= HighErrors": errOf(limit.NewAdaptiveRate(config{LowErrors: 0.5})),
		"Decrease < 1":            errOf(limit.NewAdaptiveRate(config{Decrease: 2})),
	})
}

func TestDuplicatesAndOversizedRequestsAreNotFailures(t *testing.T) {
	for _, result := range []error{weir.Outcomes{nil, weir.ErrDuplicate}, weir.ErrDuplicate, weir.ErrTooLarge} {
		synctest.Test(t, func(t *testing.T) {
			a := must(limit.NewAdaptiveRate(limit.AdaptiveRateConfig{}))
			for range 1000 {
				a.Record(result)
			}
			want(t, "the rate after "+result.Error(), a.Stats().PerSecond, 100)
		})
	}
}

func TestRareFailuresDoNotWearDownAQuietRate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := must(limit.NewAdaptiveRate(limit.AdaptiveRateConfig{}))
		record := func(err error) {
			time.Sleep(time.Second)
			a.Record(err)
		}
		for range 20 {
			record(weir.Busy(0, nil))
			for range 49 {
				record(nil)
			}
		}
		want(t, "the rate after 2% failures", a.Stats().PerSecond, 100)
		record(weir.Busy(0, nil))
		record(weir.Busy(0, nil))
		want(t, "the rate after two in a row", a.Stats().PerSecond, 80)
	})
}
