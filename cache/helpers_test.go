package cache_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weirflow/weir"
	. "github.com/weirflow/weir/internal/testenv/cachetest"
)

var errDown = errors.New("the database is down")

// timeline runs a test in virtual time, on a store in which key 1 is 10 and key 2 is 20.
func timeline(t *testing.T, cfg Config, test func(t *testing.T, db *Store, c *Cache)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		db := new(Store)
		db.Put(1, 10)
		db.Put(2, 20)
		if cfg.Filter != nil && cfg.Filter.Keys == nil {
			cfg.Filter.Keys = db.Keys
		}
		c := db.Open(t, cfg)
		synctest.Wait()
		test(t, db, c)
	})
}

// pass lets virtual time go by, and everything come to rest.
func pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

// takes makes each load last d, and end with err.
func takes(d time.Duration, err error) func(context.Context) error {
	return func(ctx context.Context) error {
		select {
		case <-time.After(d):
			return err
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

type outcome struct {
	value int
	err   error
}

// begin starts a read, and lets it get as far as it can.
func begin(ctx context.Context, c *Cache, key int) <-chan outcome {
	done := make(chan outcome, 1)
	go func() {
		value, err := c.Get(ctx, key)
		done <- outcome{value, err}
	}()
	synctest.Wait()
	return done
}

func failsWith(t *testing.T, c *Cache, key int, want error) {
	t.Helper()
	value, err := c.Get(t.Context(), key)
	if !errors.Is(err, want) {
		t.Fatalf("get %d: %d, %v, want %v", key, value, err, want)
	}
}

func isBusy(err error) bool {
	_, busy := weir.RetryAfter(err)
	return busy
}
