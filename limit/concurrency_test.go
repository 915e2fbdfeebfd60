package limit_test

import (
	"context"
	"math/rand/v2"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/limit"
)

// A door is a limiter whose only permit is taken. It logs who then gets in.
type door struct {
	*limit.Concurrency
	held   limit.Permit
	served []string
}

func newDoor(cfg limit.ConcurrencyConfig) *door {
	cfg.Max = 1
	c := must(limit.NewConcurrency(cfg))
	return &door{Concurrency: c, held: must(c.TryAcquire())}
}

func (d *door) join(ctx context.Context, name string, priority limit.Priority) <-chan error {
	return start(func() error {
		permit, err := d.Acquire(ctx, priority)
		if err == nil {
			d.served = append(d.served, name)
			permit.Release(nil)
		}
		return err
	})
}

func (d *door) open() string {
	d.held.Release(nil)
	synctest.Wait()
	return strings.Join(d.served, " ")
}

func wantShed(t *testing.T, err error) {
	t.Helper()
	wantErr(t, err, limit.ErrOverloaded)
	_, busy := weir.RetryAfter(err)
	want(t, "busy", busy, true)
}

func TestLineServesByPriorityAndShedsTheLowest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d, ctx := newDoor(limit.ConcurrencyConfig{MaxWaiting: 4}), t.Context()
		d.join(ctx, "low1", limit.Low)
		low2 := d.join(ctx, "low2", limit.Low)
		d.join(ctx, "normal1", limit.Normal)
		d.join(ctx, "normal2", limit.Normal)
		wantShed(t, <-d.join(ctx, "low3", limit.Low))
		d.join(ctx, "high", limit.High)
		wantShed(t, <-low2)
		wantShed(t, errOf(d.TryAcquire()))
		want(t, "stats", d.Stats(), limit.ConcurrencyStats{Limit: 1, InFlight: 1, Waiting: 4, Admitted: 1, Refused: 3})
		want(t, "order", d.open(), "high normal1 normal2 low1")
	})
}

// A lateContext has a deadline, and a timer that has yet to fire.
type lateContext struct {
	context.Context
	deadline time.Time
}

func (c lateContext) Deadline() (time.Time, bool) { return c.deadline, true }

func TestLineDoesNotServeTheExpired(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := newDoor(limit.ConcurrencyConfig{})
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		timedOut := d.join(ctx, "timed out", limit.High)
		late := d.join(lateContext{t.Context(), time.Now().Add(time.Second)}, "late", limit.High)
		d.join(t.Context(), "patient", limit.Low)
		time.Sleep(2 * time.Second)
		want(t, "served", d.open(), "patient")
		wantErr(t, <-timedOut, context.DeadlineExceeded)
		wantErr(t, <-late, context.DeadlineExceeded)
		want(t, "stats", d.Stats(), limit.ConcurrencyStats{Limit: 1, Admitted: 2})
		wantErr(t, errOf(d.Acquire(ctx, limit.High)), context.DeadlineExceeded)
	})
}

func TestStandingLineServesTheNewest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d, ctx := newDoor(limit.ConcurrencyConfig{MaxWait: time.Second, MaxWaiting: 3}), t.Context()
		a := d.join(ctx, "a", limit.Normal)
		time.Sleep(500 * time.Millisecond)
		b := d.join(ctx, "b", limit.Normal)
		wantShed(t, <-a)
		for _, name := range []string{"c", "d", "e"} {
			d.join(ctx, name, limit.Normal)
		}
		wantShed(t, <-b)
		want(t, "order", d.open(), "e d c")

		d.held, d.served = must(d.TryAcquire()), nil
		d.join(ctx, "f", limit.Normal)
		d.join(ctx, "g", limit.Normal)
		want(t, "order in a mere burst", d.open(), "f g")
	})
}

func TestPermitEndsOnce(t *testing.T) {
	d := newDoor(limit.ConcurrencyConfig{})
	d.held.Release(nil)
	d.held.Discard()
	new(limit.Permit).Release(nil)
	want(t, "in flight", d.Stats().InFlight, 0)
}

func TestNoPermitLeaksWhenCancellationRacesAGrant(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := must(limit.NewConcurrency(limit.ConcurrencyConfig{Min: 3, Max: 3, MaxWaiting: 5, MaxWait: 3}))
		var (
			wg     sync.WaitGroup
			inside atomic.Int32
		)
		for caller := range uint64(12) {
			wg.Go(func() {
				rng := rand.New(rand.NewPCG(1, caller))
				for range 500 {
					time.Sleep(time.Duration(rng.IntN(2)))
					ctx, cancel := context.WithCancel(t.Context())
					timer := time.AfterFunc(time.Duration(1+rng.IntN(4)), cancel)
					if permit, err := c.Acquire(ctx, limit.Priority(rng.IntN(3)-1)); err == nil {
						if inside.Add(1) > 3 {
							t.Error("the limit was exceeded")
						}
						time.Sleep(2 * time.Nanosecond)
						inside.Add(-1)
						permit.Release(nil)
					}
					timer.Stop()
					cancel()
				}
			})
		}
		wg.Wait()
		if s := c.Stats(); s.InFlight != 0 || s.Waiting != 0 || s.Admitted < 500 {
			t.Errorf("got %+v", s)
		}
	})
}

// Callers reach the server in any order here, which the controller's own
// simulation cannot show. Time in line must not pass for latency, either.
func TestConcurrencyProtectsAServerThatRefuses(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const capacity, service, period = 10, 100 * time.Millisecond, 2 * time.Minute
		c, began := must(limit.NewConcurrency(limit.ConcurrencyConfig{})), time.Now()
		slots := make(chan struct{}, capacity)
		var (
			wg              sync.WaitGroup
			served, refused atomic.Int64
		)
		for range 5 * capacity {
			wg.Go(func() {
				for time.Since(began) < period {
					permit := must(c.Acquire(t.Context(), limit.Normal))
					select {
					case slots <- struct{}{}:
						time.Sleep(service*9/10 + time.Duration(served.Add(1)*7919%200)*service/1000)
						<-slots
						permit.Release(nil)
					default:
						refused.Add(1)
						time.Sleep(time.Millisecond)
						permit.Release(weir.Busy(0, nil))
					}
				}
			})
		}
		wg.Wait()
		possible := int64(capacity * period / service)
		if s := c.Stats(); served.Load() < possible*95/100 || refused.Load() > possible/50 || (s.Baseline-service).Abs() > service/10 {
			t.Errorf("served %d of %d and had %d refused, with %+v", served.Load(), possible, refused.Load(), s)
		}
	})
}

func TestConcurrencyErrorsNameTheCause(t *testing.T) {
	wantMentions(t, map[string]error{
		"Min <= Initial <= Max": errOf(limit.NewConcurrency(limit.ConcurrencyConfig{Initial: 9, Max: 3})),
		"negative MaxWaiting":   errOf(limit.NewConcurrency(limit.ConcurrencyConfig{MaxWaiting: -1})),
		"unknown priority":      errOf(newDoor(limit.ConcurrencyConfig{}).Acquire(t.Context(), 7)),
	})
}

func TestAfterVeryQuickAttemptsOnlyOneFailureGoesUnheeded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := must(limit.NewConcurrency(limit.ConcurrencyConfig{}))
		attempt := func(result error) {
			permit := must(c.TryAcquire())
			time.Sleep(4 * time.Microsecond)
			permit.Release(result)
		}
		for range 13 * 1000 {
			attempt(nil)
		}
		want(t, "baseline", c.Stats().Baseline, 4*time.Microsecond)
		for range 4 {
			attempt(errDown)
		}
		want(t, "limit", c.Stats().Limit, 7)
	})
}
