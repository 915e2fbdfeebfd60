package cache_test

import (
	"context"
	"errors"
	"runtime"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/cache"
	. "github.com/weirflow/weir/internal/testenv"
	. "github.com/weirflow/weir/internal/testenv/cachetest"
)

func TestCacheAside(t *testing.T) {
	c := Must(cache.New(cache.Config[string, int]{}))
	defer c.Close()
	type traceKey struct{}
	rows, loads := map[string]int{"a": 1}, 0
	get := func(key string) (int, error) {
		return c.GetOrLoad(context.WithValue(t.Context(), traceKey{}, 7), key, func(ctx context.Context, key string) (int, error) {
			loads++
			if value, ok := rows[key]; ok && ctx.Value(traceKey{}) == 7 {
				return value, nil
			}
			return -1, cache.ErrNotFound
		})
	}
	for range 2 {
		Equal(t, "value", Must(get("a")), 1)
		value, err := get("b")
		Equal(t, "absent key", outcome{value, err}, outcome{0, cache.ErrNotFound})
	}
	Equal(t, "loads", loads, 2)

	rows["a"], rows["b"] = 2, 3
	OK(t, c.Invalidate(t.Context(), "a", "b"))
	Equal(t, "values", []int{Must(get("a")), Must(get("b"))}, []int{2, 3})
	s := c.Stats()
	Equal(t, "hits, misses, loads, invalidated", []uint64{s.Hits, s.Misses, s.Loads, s.Invalidated}, []uint64{2, 4, 4, 2})

	_, err := c.Get(t.Context(), "c")
	Contains(t, err.Error(), "Config.Load")
	Contains(t, c.Set(t.Context(), "c", 1).Error(), "Config.Write")
}

func TestGetManyLoadsWhatIsMissingInBatches(t *testing.T) {
	var batches [][]int
	load := func(_ context.Context, keys []int) (map[int]int, error) {
		batches = append(batches, slices.Clone(keys))
		if slices.Contains(keys, 9) {
			return nil, errDown
		}
		return map[int]int{1: 10, 2: 20, 3: 30, 5: 50, 7: 70}, nil
	}
	timeline(t, Config{Load: load, MaxBatch: 3}, func(t *testing.T, _ *Store, c *Cache) {
		Expect(t, c, 2, 20)
		Equal(t, "values", Must(c.GetMany(t.Context(), []int{1, 1, 2, 3, 4, 5, 6})), map[int]int{1: 10, 2: 20, 3: 30, 5: 50})
		Equal(t, "batches", batches, [][]int{{2}, {1, 3}, {4, 5, 6}})

		values, err := c.GetMany(t.Context(), []int{1, 4, 9})
		Equal(t, "values beside a failure", values, map[int]int{1: 10})
		Equal(t, "failure", err, errDown)
	})
}

func TestAHitAllocatesNothing(t *testing.T) {
	db := new(Store)
	db.Put(1, 10)
	c, ctx := db.Open(t, Config{}), t.Context()
	Expect(t, c, 1, 10)
	Equal(t, "allocations", testing.AllocsPerRun(1000, func() {
		_, _ = c.GetOrLoad(ctx, 1, func(context.Context, int) (int, error) { return 0, errDown })
	}), 0)
}

func TestReadersShareOneLoadButNotTheirContexts(t *testing.T) {
	timeline(t, Config{}, func(t *testing.T, db *Store, c *Cache) {
		db.AfterRead(takes(time.Second, nil))
		first, cancel := context.WithCancel(t.Context())
		leader := begin(first, c, 1)
		var others []<-chan outcome
		for range 1000 {
			others = append(others, begin(t.Context(), c, 1))
		}
		cancel()
		Equal(t, "the reader that began the load", <-leader, outcome{0, context.Canceled})

		start := time.Now()
		hasty, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
		defer cancel()
		Equal(t, "a reader with a deadline", <-begin(hasty, c, 1), outcome{0, context.DeadlineExceeded})
		Equal(t, "its wait", time.Since(start), 100*time.Millisecond)

		for _, other := range others {
			Equal(t, "another reader", <-other, outcome{10, nil})
		}
		Equal(t, "a reader that has given up already", <-begin(first, c, 2), outcome{0, context.Canceled})
		Equal(t, "loads", db.Loads(), 1)
	})
}

func TestALoaderThatDiesFreesItsKey(t *testing.T) {
	for want, die := range map[string]func(){
		"loader panicked: oops":   func() { panic("oops") },
		"ended its goroutine":     runtime.Goexit,
		"longer than LoadTimeout": func() { time.Sleep(time.Hour) },
	} {
		timeline(t, Config{}, func(t *testing.T, db *Store, c *Cache) {
			db.AfterRead(func(context.Context) error { die(); return nil })
			start := time.Now()
			_, err := c.Get(t.Context(), 1)
			Contains(t, err.Error(), want)
			Equal(t, "waited beyond LoadTimeout", time.Since(start) > 10*time.Second, false)
			db.AfterRead(nil)
			Expect(t, c, 1, 10)
			pass(time.Hour)
			Equal(t, "permits held", c.Stats().Concurrency.InFlight, 0)
		})
	}
}

func TestNotFoundForABatchIsNotTakenForAbsence(t *testing.T) {
	timeline(t, Config{}, func(t *testing.T, db *Store, c *Cache) {
		db.AfterRead(takes(0, cache.ErrNotFound))
		_, err := c.GetMany(t.Context(), []int{1, 3})
		Contains(t, err.Error(), "leave those that do not exist out")
		Equal(t, "looks like absence", errors.Is(err, cache.ErrNotFound), false)
		db.AfterRead(nil)
		Expect(t, c, 1, 10)
	})
}

func TestValuesLoadedTogetherExpireApart(t *testing.T) {
	timeline(t, Config{}, func(t *testing.T, db *Store, c *Cache) {
		keys := make([]int, 1000)
		for i := range keys {
			keys[i] = i
			db.Put(i, 1)
		}
		expired := func() uint64 {
			before := c.Stats().Misses
			Must(c.GetMany(t.Context(), keys))
			return c.Stats().Misses - before
		}
		expired()
		pass(270*time.Second - 1)
		total := expired()
		Equal(t, "expired within 90% of the TTL", total, 0)
		for range 3 {
			pass(10*time.Second + 1)
			n := expired()
			total += n
			if n < 200 || n > 470 {
				t.Errorf("%d expired in a third of the last 30 s", n)
			}
		}
		Equal(t, "expired within the TTL", total, 1000)
	})
}

func TestAbsenceIsBriefAndDisplacesNoValue(t *testing.T) {
	timeline(t, Config{MaxSize: 10, MaxAbsent: 50, Jitter: -1}, func(t *testing.T, db *Store, c *Cache) {
		Expect(t, c, 1, 10)
		Expect(t, c, 3, 0)
		db.Put(3, 30)
		pass(10*time.Second - 1)
		Expect(t, c, 3, 0)
		pass(1)
		Expect(t, c, 3, 30)

		for key := range 2000 {
			Expect(t, c, 100+key, 0)
		}
		synctest.Wait()
		if s := c.Stats(); s.Absences > 50 || s.Values != 2 {
			t.Errorf("%d absences and %d values", s.Absences, s.Values)
		}
	})
}

func TestWeightIsBounded(t *testing.T) {
	weigh := func(_, value int) uint32 { return uint32(value - 1) }
	for value, most := range map[int]int{11: 10, 1: 100} {
		timeline(t, Config{MaxSize: 100, Weigh: weigh}, func(t *testing.T, _ *Store, c *Cache) {
			for key := range 1000 {
				OK(t, c.Set(t.Context(), key, value))
			}
			synctest.Wait()
			Equal(t, "values", c.Stats().Values, most)
		})
	}
}

func TestAnExpiredValueIsServedWhileOneRefreshRuns(t *testing.T) {
	timeline(t, Config{TTL: time.Minute, Jitter: -1, StaleWhileRefresh: 5 * time.Second}, func(t *testing.T, db *Store, c *Cache) {
		Expect(t, c, 1, 10)
		db.Put(1, 11)
		db.AfterRead(takes(time.Second, nil))
		pass(time.Minute)
		for range 100 {
			Expect(t, c, 1, 10)
			pass(10 * time.Millisecond)
		}
		Expect(t, c, 1, 11)
		Equal(t, "loads", db.Loads(), 2)
		Equal(t, "stale", c.Stats().Stale, 100)

		// Refreshes that fail are spaced out, and do not stretch the bound.
		db.AfterRead(takes(0, weir.Reject(errDown)))
		pass(time.Minute)
		for range 500 {
			Expect(t, c, 1, 11)
			pass(10 * time.Millisecond)
		}
		Equal(t, "loads", db.Loads(), 2+50)
		failsWith(t, c, 1, errDown)
	})
}

func TestStaleIfError(t *testing.T) {
	timeline(t, Config{TTL: time.Minute, Jitter: -1, StaleIfError: time.Hour}, func(t *testing.T, db *Store, c *Cache) {
		Equal(t, "values", len(Must(c.GetMany(t.Context(), []int{1, 2, 3}))), 2)
		pass(time.Minute)
		db.AfterRead(takes(time.Second, errDown))
		hasty, cancel := context.WithTimeout(t.Context(), time.Millisecond)
		defer cancel()
		Equal(t, "at a deadline", <-begin(hasty, c, 1), outcome{10, nil})
		Expect(t, c, 1, 10)
		failsWith(t, c, 3, errDown) // An absence does not stand in.

		OK(t, c.Invalidate(t.Context(), 2))
		failsWith(t, c, 2, errDown)
		pass(time.Hour)
		failsWith(t, c, 1, errDown)
	})
}

func TestClose(t *testing.T) {
	timeline(t, Config{InvalidateAgain: time.Second}, func(t *testing.T, db *Store, c *Cache) {
		Expect(t, c, 2, 20)
		db.HoldNext()
		reader := begin(t.Context(), c, 1)
		OK(t, c.Close())
		Equal(t, "a reader in progress", <-reader, outcome{0, weir.ErrClosed})
		failsWith(t, c, 2, weir.ErrClosed)
		ctx := t.Context()
		for _, err := range []error{c.Set(ctx, 1, 1), c.Invalidate(ctx, 1), c.InvalidateAll(ctx), c.Announce(ctx, 1)} {
			Equal(t, "error", err, weir.ErrClosed)
		}
	})
}
