package cache_test

import (
	"context"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weirflow/weir/cache"
	. "github.com/weirflow/weir/internal/testenv"
	. "github.com/weirflow/weir/internal/testenv/cachetest"
)

type write = cache.Write[int, int]

func TestWriteThrough(t *testing.T) {
	timeline(t, Config{}, func(t *testing.T, db *Store, c *Cache) {
		OK(t, c.Set(t.Context(), 3, 30))
		OK(t, c.Delete(t.Context(), 1))
		OK(t, c.Apply(t.Context(), []write{{Key: 2, Delete: true}, {Key: 4, Value: 40}, {Key: 2, Value: 21}}))
		keys, want := []int{1, 2, 3, 4}, map[int]int{2: 21, 3: 30, 4: 40}
		Equal(t, "cache", Must(c.GetMany(t.Context(), keys)), want)
		Equal(t, "loads", db.Loads(), 0)
		Equal(t, "store", Must(db.Load(t.Context(), keys)), want)
	})
}

func TestAWriteThatFailsMayHaveBeenCommitted(t *testing.T) {
	for _, fail := range []func() error{func() error { return errDown }, func() error { panic(errDown) }} {
		db := new(Store)
		db.Put(1, 10)
		c := db.Open(t, Config{Write: func(context.Context, []write) error {
			db.Put(1, 11)
			return fail()
		}})
		Expect(t, c, 1, 10)
		func() {
			defer func() { _ = recover() }()
			Equal(t, "error", c.Set(t.Context(), 1, 12), errDown)
		}()
		Expect(t, c, 1, 11)
	}
}

func TestWritersDoNotWaitForEachOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const writers = 256
		db := new(Store)
		var together, done sync.WaitGroup
		together.Add(writers)
		c := db.Open(t, Config{Write: func(ctx context.Context, writes []write) error {
			together.Done()
			together.Wait()
			return db.Write(ctx, writes)
		}})
		for w := range writers {
			done.Go(func() { Equal(t, "error", c.Set(t.Context(), w%4, w+1), nil) })
		}
		done.Wait()
		keys := []int{0, 1, 2, 3}
		Equal(t, "cache", Must(c.GetMany(t.Context(), keys)), Must(db.Load(t.Context(), keys)))
	})
}

func TestTheWriteThatReturnsLastIsNotTakenForTheNewest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		db := new(Store)
		c := db.Open(t, Config{Write: func(ctx context.Context, writes []write) error {
			defer time.Sleep(time.Duration(writes[0].Value) * time.Second)
			return db.Write(ctx, writes)
		}})
		go func() { Equal(t, "error", c.Set(t.Context(), 1, 9), nil) }()
		synctest.Wait()
		OK(t, c.Set(t.Context(), 1, 1))
		pass(time.Minute)
		Expect(t, c, 1, 1)
	})
}

func TestASlowLoadDoesNotOutliveAChange(t *testing.T) {
	for name, tell := range map[string]func(context.Context, *Cache) error{
		"invalidate": func(ctx context.Context, c *Cache) error { return c.Invalidate(ctx, 1) },
		"all":        func(ctx context.Context, c *Cache) error { return c.InvalidateAll(ctx) },
		"write":      func(ctx context.Context, c *Cache) error { return c.Set(ctx, 1, 11) },
	} {
		for _, readMeanwhile := range []bool{false, true} {
			t.Run(name, func(t *testing.T) {
				timeline(t, Config{}, func(t *testing.T, db *Store, c *Cache) {
					_, release := db.HoldNext()
					slow := begin(t.Context(), c, 1)
					db.Put(1, 11)
					OK(t, tell(t.Context(), c))
					if readMeanwhile {
						Expect(t, c, 1, 11)
					}
					release()
					Equal(t, "the read from before", <-slow, outcome{10, nil})
					Expect(t, c, 1, 11)
				})
			})
		}
	}
}

func TestInvalidateAllFreesTheMemory(t *testing.T) {
	timeline(t, Config{}, func(t *testing.T, _ *Store, c *Cache) {
		Must(c.GetMany(t.Context(), []int{1, 2, 3}))
		OK(t, c.InvalidateAll(t.Context()))
		Expect(t, c, 1, 10)
		synctest.Wait()
		Equal(t, "values and absences", []int{c.Stats().Values, c.Stats().Absences}, []int{1, 0})
	})
}

func TestHoldOffKeepsNothingFromALaggingReplica(t *testing.T) {
	timeline(t, Config{HoldOff: time.Second}, func(t *testing.T, replica *Store, c *Cache) {
		for key, invalidate := range map[int]func() error{
			1: func() error { return c.Invalidate(t.Context(), 1) },
			2: func() error { return c.InvalidateAll(t.Context()) },
		} {
			OK(t, invalidate())
			pass(time.Second - 1)
			Expect(t, c, key, key*10)
			replica.Put(key, 99)
			pass(1)
			loads := replica.Loads()
			Expect(t, c, key, 99)
			Expect(t, c, key, 99)
			Equal(t, "loads after the hold-off", replica.Loads()-loads, 1)
		}
	})
}

func TestDelayedDoubleDelete(t *testing.T) {
	timeline(t, Config{InvalidateAgain: time.Second}, func(t *testing.T, replica *Store, c *Cache) {
		for key := 1; key <= 2; key++ {
			OK(t, c.Invalidate(t.Context(), key))
			Expect(t, c, key, key*10)
			replica.Put(key, 99)
			pass(400 * time.Millisecond)
		}
		Expect(t, c, 1, 10)
		pass(200 * time.Millisecond)
		Expect(t, c, 1, 99)
		Expect(t, c, 2, 20)
		pass(400 * time.Millisecond)
		Expect(t, c, 2, 99)

		OK(t, c.Invalidate(t.Context(), make([]int, 102_000)...))
		Equal(t, "repeats beyond the bound are counted", c.Stats().RepeatsDropped > 1000, true)
	})
}
