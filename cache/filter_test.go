package cache_test

import (
	"context"
	"iter"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weirflow/weir/cache"
	. "github.com/weirflow/weir/internal/testenv"
	. "github.com/weirflow/weir/internal/testenv/cachetest"
)

func filtered() Config { return Config{Filter: &cache.FilterConfig[int]{Capacity: 10_000}} }

func TestTheFilterDeniesOnlyKeysThatDoNotExist(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		db, keys := new(Store), make([]int, 20_000)
		for key := range keys {
			keys[key] = key
			db.Put(key, key%2)
		}
		c := db.Open(t, Config{Filter: &cache.FilterConfig[int]{Keys: db.Keys, Capacity: 10_000}})
		synctest.Wait()
		Equal(t, "values", len(Must(c.GetMany(t.Context(), keys))), 10_000)
		if passed := 10_000 - c.Stats().Filtered; passed > 200 {
			t.Errorf("%d of 10,000 absent keys got past", passed)
		}
	})
}

func TestWritersAddToTheFilterBeforeTheyCommit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		db := new(Store)
		var c *Cache
		c = db.Open(t, Config{Filter: &cache.FilterConfig[int]{Keys: db.Keys}, Write: func(ctx context.Context, writes []write) error {
			defer Expect(t, c, 3, 30) // Before Set returns.
			return db.Write(ctx, writes)
		}})
		synctest.Wait()
		Expect(t, c, 3, 0)
		Equal(t, "loads", db.Loads(), 0)
		OK(t, c.Set(t.Context(), 3, 30))

		OK(t, c.Announce(t.Context(), 4))
		db.Put(4, 40)
		Expect(t, c, 4, 40)

		db.Put(5, 50)
		OK(t, c.Invalidate(t.Context(), 5))
		Expect(t, c, 5, 50)
	})
}

func TestTheFilterIsOpenUntilAScanSucceeds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		db, scans := new(Store), 0
		db.Put(1, 10)
		db.Put(2, 20)
		c := db.Open(t, Config{Filter: &cache.FilterConfig[int]{Keys: func(ctx context.Context) iter.Seq2[int, error] {
			keys := db.Keys(ctx)
			time.Sleep(time.Minute)
			if scans++; scans == 1 {
				return func(yield func(int, error) bool) { _ = yield(1, nil) && yield(0, errDown) }
			}
			return keys
		}}})
		pass(time.Minute)
		Equal(t, "error", c.Stats().FilterErr, errDown)
		Expect(t, c, 2, 20)

		pass(30 * time.Second)
		OK(t, c.Announce(t.Context(), 3)) // The second scan has its snapshot.
		db.Put(3, 30)
		pass(time.Minute)
		Equal(t, "ready", c.Stats().FilterReady, true)
		Equal(t, "error", c.Stats().FilterErr, nil)
		Expect(t, c, 3, 30)
	})
}

func TestARebuildShedsDeletedKeysAndKeepsAnnouncedOnes(t *testing.T) {
	timeline(t, filtered(), func(t *testing.T, db *Store, c *Cache) {
		db.Put(2, 0)
		pass(time.Hour - time.Second)
		OK(t, c.Announce(t.Context(), 3))
		pass(9 * time.Second)
		db.Put(3, 30)
		pass(time.Minute)
		Expect(t, c, 2, 0)
		Equal(t, "loads", db.Loads(), 0)
		Expect(t, c, 3, 30)
	})
}
