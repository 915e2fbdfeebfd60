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

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/limit"
)

func TestBackoffDoublesWithJitter(t *testing.T) {
	for failures, step := range map[int]time.Duration{1: 100 * time.Millisecond, 4: 800 * time.Millisecond, math.MaxInt: 30 * time.Second} {
		seen := map[time.Duration]bool{}
		for range 100 {
			delay := limit.Backoff{}.Delay(failures, errDown)
			seen[delay] = true
			if delay < step/2 || delay > step {
				t.Fatalf("after %d failures: %v is not in the upper half of %v", failures, delay, step)
			}
		}
		want(t, "jitter", len(seen) > 50, true)
	}
}

func TestBackoffIsNeverSoonerThanAsked(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		duration := func(name string) time.Duration { return time.Duration(rapid.Int64().Draw(t, name)) }
		b, asked := limit.Backoff{Initial: duration("initial"), Max: duration("max")}, duration("asked")
		if delay := b.Delay(rapid.Int().Draw(t, "failures"), weir.Busy(asked, nil)); delay < max(0, asked) {
			t.Fatalf("got %v", delay)
		}
	})
}

func TestRetry(t *testing.T) {
	const ms = time.Millisecond
	busy, rejected := weir.Busy(time.Minute, nil), weir.Reject(errDown)
	for name, c := range map[string]struct {
		results     []error // The last one repeats.
		timeout     time.Duration
		attempts    int
		least, most time.Duration
		wraps       []error
	}{
		"five retries":      {[]error{errDown}, time.Hour, 6, 1550 * ms, 3100 * ms, []error{errDown}},
		"success":           {[]error{errDown, nil}, time.Hour, 2, 50 * ms, 100 * ms, []error{nil}},
		"rejected":          {[]error{rejected}, time.Hour, 1, 0, 0, []error{rejected}},
		"busy":              {[]error{busy, nil}, time.Hour, 2, time.Minute, time.Minute + 50*ms, []error{nil}},
		"busy for too long": {[]error{busy}, time.Second, 1, 0, 0, []error{busy, context.DeadlineExceeded}},
		"already over":      {[]error{nil}, 0, 0, 0, 0, []error{context.DeadlineExceeded}},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				ctx, cancel := context.WithTimeout(t.Context(), c.timeout)
				defer cancel()
				attempts, began := 0, time.Now()
				err := limit.Retry{}.Do(ctx, func(context.Context) error {
					attempts++
					return c.results[min(attempts, len(c.results))-1]
				})
				for _, target := range c.wraps {
					wantErr(t, err, target)
				}
				if took := time.Since(began); attempts != c.attempts || took < c.least || took > c.most {
					t.Errorf("%d attempts took %v", attempts, took)
				}
			})
		})
	}
}

func TestCancellingEndsABackoff(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithCancel(t.Context())
		retry := start(func() error { return limit.Retry{}.Do(ctx, func(context.Context) error { return errDown }) })
		wait := start(func() error { return limit.Backoff{}.Wait(ctx, 1, errDown) })
		cancel()
		wantErr(t, <-retry, context.Canceled)
		wantErr(t, <-wait, context.Canceled)
	})
}

func TestBudgetStopsARetryStorm(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const requests = 5000
		retry := limit.Retry{Budget: must(limit.NewBudget(limit.BudgetConfig{}))}
		var (
			wg       sync.WaitGroup
			attempts atomic.Int64
		)
		fail := func(context.Context) error { attempts.Add(1); return errDown }
		for range requests {
			time.Sleep(2 * time.Millisecond)
			wg.Go(func() { _ = retry.Do(t.Context(), fail) })
		}
		wg.Wait()
		// A tenth of the requests, the savings, and one for each of ten seconds.
		if retries := attempts.Load() - requests; retries < 600 || retries > 615 || uint64(retries) != retry.Budget.Stats().Allowed {
			t.Errorf("%d retries, with %+v", retries, retry.Budget.Stats())
		}
		wantErr(t, retry.Do(t.Context(), fail), limit.ErrBudgetSpent)
		time.Sleep(time.Hour)
		want(t, "savings", retry.Budget.Stats().Balance, 100)
	})
}

func TestRetryErrorsNameTheCause(t *testing.T) {
	wantMentions(t, map[string]error{
		"negative Retries": limit.Retry{Retries: -1}.Do(t.Context(), nil),
		"Ratio:-1":         errOf(limit.NewBudget(limit.BudgetConfig{Ratio: -1})),
	})
}

func TestTheDefaultMaxGivesWayToInitial(t *testing.T) {
	for failures := 1; failures < 5; failures++ {
		if got := (limit.Backoff{Initial: 10 * time.Minute}).Delay(failures, nil); got < 5*time.Minute || got > 10*time.Minute {
			t.Errorf("delay %d is %v, want 5 to 10 minutes", failures, got)
		}
	}
}

func TestBackoffObeysTheLongestHintAmongOutcomes(t *testing.T) {
	cause := weir.Outcomes{nil, weir.Busy(time.Minute, nil), weir.Busy(time.Hour, nil), weir.Busy(0, nil)}
	if got := (limit.Backoff{}).Delay(1, cause); got < time.Hour {
		t.Errorf("the delay is %v, want an hour or more", got)
	}
}

func TestWhatCanNeverSucceedIsNotRetried(t *testing.T) {
	for _, result := range []error{weir.ErrTooLarge, weir.ErrDuplicate} {
		synctest.Test(t, func(t *testing.T) {
			attempts := 0
			wantErr(t, limit.Retry{}.Do(t.Context(), func(context.Context) error { attempts++; return result }), result)
			want(t, "attempts", attempts, 1)
		})
	}
}
