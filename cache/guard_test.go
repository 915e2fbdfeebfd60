package cache_test

import (
	"errors"
	"testing"
	"time"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/cache"
	. "github.com/weirflow/weir/internal/testenv"
	. "github.com/weirflow/weir/internal/testenv/cachetest"
	"github.com/weirflow/weir/limit"
)

func TestLoadsBeyondTheLimitAreBusy(t *testing.T) {
	cfg := Config{Concurrency: limit.ConcurrencyConfig{Max: 4}}
	timeline(t, cfg, func(t *testing.T, db *Store, c *Cache) {
		db.AfterRead(takes(time.Second, nil))
		var readers []<-chan outcome
		for key := range 100 {
			readers = append(readers, begin(t.Context(), c, 100+key))
		}
		busy := 0
		for _, reader := range readers {
			if err := (<-reader).err; isBusy(err) && errors.Is(err, limit.ErrOverloaded) {
				busy++
			}
		}
		Equal(t, "peak", db.Peak(), 4)
		Equal(t, "busy and loaded", busy+db.Loads(), 100)
		Equal(t, "refused", c.Stats().Refused, uint64(busy))
		Equal(t, "most are busy", busy > 70, true)
	})
}

func TestTheLimitFallsWhenTheDatabasePushesBack(t *testing.T) {
	timeline(t, Config{BreakAfter: 1e6}, func(t *testing.T, db *Store, c *Cache) {
		db.AfterRead(takes(10*time.Millisecond, weir.Busy(0, errDown)))
		before := c.Stats().Concurrency.Limit
		for key := range 300 {
			begin(t.Context(), c, key)
		}
		pass(time.Minute)
		if after := c.Stats().Concurrency.Limit; after >= before {
			t.Errorf("the limit went from %d to %d", before, after)
		}
	})
}

func TestBreaker(t *testing.T) {
	timeline(t, Config{BreakAfter: 3}, func(t *testing.T, db *Store, c *Cache) {
		db.AfterRead(takes(0, weir.Reject(errDown)))
		for range 5 {
			failsWith(t, c, 1, errDown)
		}
		db.AfterRead(takes(time.Millisecond, errDown))
		for range 3 {
			failsWith(t, c, 1, errDown)
		}
		Equal(t, "refusal", (<-begin(t.Context(), c, 2)).err, weir.Busy(time.Second, cache.ErrBreakerOpen))
		Equal(t, "open", c.Stats().BreakerOpen, true)

		pass(time.Second + 1)
		probe := begin(t.Context(), c, 1)
		Equal(t, "busy during the probe", isBusy((<-begin(t.Context(), c, 2)).err), true)
		Equal(t, "probe", (<-probe).err, errDown)
		failsWith(t, c, 1, cache.ErrBreakerOpen)
		Equal(t, "loads", db.Loads(), 9)

		db.AfterRead(nil)
		pass(time.Second + 1)
		Expect(t, c, 1, 10)
		Expect(t, c, 2, 20)
	})
}
