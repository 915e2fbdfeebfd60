package deliver_test

import (
	"context"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/deliver"
	"github.com/weirflow/weir/limit"
)

// flood is an endless source with a thousand keys.
type flood struct{ next uint64 }

func (f *flood) Commit(context.Context, weir.Progress) error { return nil }

func (f *flood) Fetch(_ context.Context, limit weir.Size) (run weir.Run, _ error) {
	for range limit.Count {
		run.Messages = append(run.Messages, weir.Message{Offset: f.next, Key: []byte{byte(f.next % 1000), byte(f.next % 1000 >> 8)}})
		f.next++
	}
	return run, nil
}

// measure returns the deliveries a second, and the retries for each, over a time.
func measure(d *deliver.Delivery, over time.Duration) (rate, retries float64) {
	before := d.Stats()
	time.Sleep(over)
	after := d.Stats()
	delivered := float64(after.Delivered - before.Delivered)
	return delivered / over.Seconds(), float64(after.Retries-before.Retries) / delivered
}

func TestConcurrencyFollowsTheSinksCapacity(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		var capacity, inFlight atomic.Int64
		d, _ := start(t, &flood{}, deliver.Handler(func(context.Context, weir.Message) error {
			defer inFlight.Add(-1)
			if inFlight.Add(1) > capacity.Load() {
				return weir.Busy(0, nil)
			}
			time.Sleep(50 * time.Millisecond)
			return nil
		}), deliver.Config{Order: deliver.ByKey})
		for _, c := range []int64{40, 5, 60} {
			capacity.Store(c)
			time.Sleep(10 * time.Second)
			if rate, retries := measure(d, 10*time.Second); rate < 0.85*float64(c)*20 || retries > 0.03 {
				t.Errorf("at a capacity of %d a second: %.0f a second, with %.3f retries each", c*20, rate, retries)
			}
		}
	})
}

func TestRefusalsByChanceDoNotStopConcurrency(t *testing.T) {
	t.Parallel()
	for _, fault := range []error{weir.Busy(0, nil), errServer} {
		synctest.Test(t, func(t *testing.T) {
			var calls atomic.Int64
			d, _ := start(t, &flood{}, deliver.Handler(func(context.Context, weir.Message) error {
				time.Sleep(200 * time.Millisecond)
				if calls.Add(1)%20 == 0 {
					return fault
				}
				return nil
			}), deliver.Config{Order: deliver.ByKey, Concurrency: 50})
			time.Sleep(2 * time.Minute)
			if rate, _ := measure(d, time.Minute); rate < 8*5 {
				t.Errorf("%v one time in twenty: %.0f a second, which is under eight at once", fault, rate)
			}
		})
	}
}

func TestRateFollowsTheSinksLimit(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		allowed := must(limit.NewRate(limit.RateConfig{PerSecond: 200}))
		d, _ := start(t, &flood{}, deliver.Handler(func(context.Context, weir.Message) error {
			time.Sleep(time.Millisecond)
			if !allowed.Allow(1) {
				return weir.Busy(time.Second, nil)
			}
			return nil
		}), deliver.Config{})
		time.Sleep(time.Minute)
		if rate, retries := measure(d, time.Minute); rate < 140 || retries > 0.01 {
			t.Errorf("%.0f a second of 200, with %.3f retries each", rate, retries)
		}
	})
}

func TestCapsHold(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		var inFlight atomic.Int64
		d, _ := start(t, &flood{}, weir.SinkFunc(func(_ context.Context, msgs []weir.Message) error {
			defer inFlight.Add(-1)
			if n := inFlight.Add(1); n > 3 || len(msgs) > 100 {
				t.Errorf("%d writes at once, one of %d messages", n, len(msgs))
			}
			time.Sleep(500 * time.Millisecond)
			return nil
		}), deliver.Config{Order: deliver.AnyOrder, Batch: weir.Size{Count: 100}, Concurrency: 3, Rate: 500})
		if rate, _ := measure(d, time.Minute); rate < 450 || rate > 501 {
			t.Errorf("%.0f a second, want 500", rate)
		}
	})
}

func TestBatchesShrinkToWhatTheSinkTakes(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		src, dead, dst := newSource(), &letters{}, &recorder{}
		d, _ := start(t, src, weir.SinkFunc(func(ctx context.Context, msgs []weir.Message) error {
			if weir.SizeOf(msgs).Bytes > 100 {
				return weir.ErrTooLarge
			}
			return dst.Write(ctx, msgs)
		}), deliver.Config{DeadLetters: dead})
		src.feedKeys(strings.Repeat("a", 10_000))
		src.feed(1, 101, weir.Lease{})
		time.Sleep(time.Second)
		calls, offsets := dst.seen(t)
		equal(t, "written", len(offsets), 10_000)
		equal(t, "batches of 25 to 50", calls < 400, true)
		equal(t, "dead letters", dead.offsets(), []uint64{10_000})
		equal(t, "state", d.Stats().State, deliver.OK)
	})
}

func TestTheBatchComesBackQuicklyAfterAStall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		src, stallEnds := newSource(), time.Now().Add(10*time.Minute)
		src.feed(10_000, 1, weir.Lease{})
		remote := weir.SinkFunc(func(ctx context.Context, _ []weir.Message) error {
			select {
			case <-time.After(max(time.Second, time.Until(stallEnds))):
				return nil
			case <-ctx.Done():
				return ctx.Err()
			}
		})
		d, _ := start(t, src, remote, deliver.Config{Batch: weir.Size{Count: 1000}})
		time.Sleep(9 * time.Minute)
		equal(t, "the batch in the stall", d.Stats().Batch, 125)
		time.Sleep(time.Until(stallEnds) + 10*time.Second)
		equal(t, "the batch after it", d.Stats().Batch, 500)
	})
}
