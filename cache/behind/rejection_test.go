package behind_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/cache"
	"github.com/weirflow/weir/cache/behind"
	"github.com/weirflow/weir/deliver"
	. "github.com/weirflow/weir/internal/testenv"
)

func TestARejectedWriteIsKeptAndItsKeyGoesBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		db := newDatabase()
		db.rows = map[string]string{"b": "0", "c": "0"}
		cfg := db.config(t)
		s := open(t, cfg)
		put(t, s, "z=stuck") // It holds the start of a replay before the rest.
		put(t, s, "a=1", "a=bad", "b=bad", "c", "c=bad", "d=1")
		time.Sleep(time.Minute)
		Equal(t, "rows", db.contents(), map[string]string{"a": "1", "b": "0", "d": "1"})

		cfg.Dir = image(t, cfg.Dir)
		db.fail(errDown)
		for _, s := range []*store{s, open(t, cfg)} {
			sees(t, s, "a:1 b:0 d:1", "a", "b", "c", "d")
			Equal(t, "undismissed", s.Stats().Undismissed, 3)
		}
	})
}

func TestRejectionsStayUntilDismissed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cfg := newDatabase().config(t)
		s := open(t, cfg)
		put(t, s, "a=bad1", "a=bad2")
		flush(t, s)
		time.Sleep(time.Hour)
		Equal(t, "rejections", rejections(t, s), []string{"a=bad2", "a=bad1"})
		for r, err := range s.Rejections() {
			Equal(t, "Rejections", err, nil)
			Contains(t, r.Cause, "violates a constraint")
			Equal(t, "Dismiss", s.Dismiss(t.Context(), r), nil)
			break
		}
		Equal(t, "Close", s.Close(), nil)
		Equal(t, "after a restart", rejections(t, open(t, cfg)), []string{"a=bad1"})
	})
}

func TestAKeyThatFailsAloneIsGivenUpOn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := open(t, newDatabase().config(t))
		put(t, s, "a=stuck")
		time.Sleep(time.Hour)
		for minute := range 7 {
			if minute < 5 {
				sees(t, s, "a:stuck", "a")
			}
			for range 6 {
				put(t, s, "b=1")
				time.Sleep(10 * time.Second)
			}
		}
		sees(t, s, "", "a")
		Equal(t, "rejections", rejections(t, s), []string{"a=stuck"})
	})
}

// keepFlushing writes these and a good key each second, so that the database is seen to be well.
func keepFlushing(t *testing.T, s *store, span time.Duration, texts ...string) {
	t.Helper()
	for range span / time.Second {
		put(t, s, append(texts, "other=1")...)
		time.Sleep(time.Second)
	}
}

func TestAWriteIsNotBlamedForAnotherOfItsKey(t *testing.T) {
	for name, test := range map[string]struct{ first, later, rejected []string }{
		"the stuck one came before": {first: []string{"a=stuck"}, later: []string{"a=good"}},
		"the stuck one came after":  {first: []string{"a=good", "a=stuck"}, rejected: []string{"a=stuck"}},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				db := newDatabase()
				cfg := db.config(t)
				cfg.GiveUpAfter, cfg.MaxBatch = time.Minute, 1
				var tried time.Time
				cfg.Write = func(ctx context.Context, batch []write) error {
					if batch[0].Value == "good" {
						if tried = cmp.Or(tried, time.Now()); time.Since(tried) < cfg.GiveUpAfter/2 {
							return errDown
						}
					}
					return db.write(ctx, batch)
				}
				s := open(t, cfg)
				put(t, s, test.first...)
				keepFlushing(t, s, 50*time.Second)
				put(t, s, test.later...)
				keepFlushing(t, s, 80*time.Second)
				Equal(t, "rejections", rejections(t, s), test.rejected)
				Equal(t, "row", db.contents()["a"], "good")
			})
		})
	}
}

func TestAStuckKeyThatIsWrittenOftenLeavesRoomForOthers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cfg := newDatabase().config(t)
		cfg.GiveUpAfter, cfg.MaxBatch, cfg.MaxBytes = time.Second, 1, 16<<10
		s := open(t, cfg)
		for i := range 60 { // More than fit.
			ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
			Equal(t, "Write", s.Write(ctx, writes(fmt.Sprint("a=stuck", i))), nil)
			cancel()
			keepFlushing(t, s, 3*time.Second)
			sees(t, s, fmt.Sprint("a:stuck", i), "a")
		}
		Equal(t, "the first to go", rejections(t, s)[0], "a=stuck0")
	})
}

func TestAChildWaitsForItsParent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		db := newDatabase()
		cfg := db.config(t)
		cfg.MaxBatch = 1
		cfg.Write = func(ctx context.Context, batch []write) error {
			if batch[0].Key == "child" && db.contents()["parent"] == "" {
				return errors.New("violates a foreign key")
			}
			return db.write(ctx, batch)
		}
		s := open(t, cfg)
		put(t, s, "child=1", "parent=1")
		flush(t, s)
		Equal(t, "written", db.written(), "parent=1 child=1")
	})
}

func TestADatabaseThatRejectsEverythingIsDown(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		db := newDatabase()
		db.fail(weir.Reject(errDown))
		s := open(t, db.config(t))
		var many []string
		for i := range 300 {
			many = append(many, fmt.Sprint(i, "=x"))
		}
		put(t, s, many...)
		time.Sleep(time.Minute)
		Equal(t, "state", s.Stats().Delivery.State, deliver.Down)
		db.fail(nil)
		flush(t, s)
		Equal(t, "rejected and flushed", []int{len(rejections(t, s)), len(db.contents())}, []int{100, 200})
	})
}

func TestAValueThatNoLongerDecodesIsRejected(t *testing.T) {
	db := newDatabase()
	cfg := withRecords(t, "a\x01\x0142", "b\x01\x01\"1\"")
	cfg.Write = db.write
	s := open(t, cfg)
	flush(t, s)
	Equal(t, "written", db.written(), "b=1")
	Equal(t, "undismissed", s.Stats().Undismissed, 1)
	for r, err := range s.Rejections() {
		Equal(t, "Rejections", err, nil)
		Equal(t, "bytes", string(r.Encoded), "42")
	}
}

func TestTheCacheForgetsARejectedWrite(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var (
			c    *behind.Cache[string, string]
			seen string
		)
		cfg := newDatabase().config(t)
		cfg.Rejected = func(ctx context.Context, r behind.Rejection[string, string]) {
			seen = r.Value + " is now " + Must(c.Get(ctx, r.Key))
		}
		c = Must(behind.OpenCache(cfg, cache.Config[string, string]{}))
		defer c.Close()
		Equal(t, "Set", c.Set(t.Context(), "a", "1"), nil)
		Equal(t, "Set", c.Set(t.Context(), "a", "bad"), nil)
		Equal(t, "at first", Must(c.Get(t.Context(), "a")), "bad")
		flush(t, c.Store)
		Equal(t, "in the hook", seen, "bad is now 1")
		Equal(t, "afterwards", Must(c.Get(t.Context(), "a")), "1")
	})
}

func TestTheCachesFilterKnowsUnflushedKeys(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		noKeys := func(context.Context) iter.Seq2[string, error] { return func(func(string, error) bool) {} }
		c := Must(behind.OpenCache(withRecords(t, "a\x01\x01\"1\""), cache.Config[string, string]{Filter: &cache.FilterConfig[string]{Keys: noKeys, Capacity: 100}}))
		defer c.Close()
		time.Sleep(time.Minute)
		Equal(t, "ready", c.Stats().FilterReady, true)
		Equal(t, "value", Must(c.Get(t.Context(), "a")), "1")
	})
}

func TestUnflushedWritesAreReadWhileTheBreakerIsOpen(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		db := newDatabase()
		db.fail(errDown)
		cfg := db.config(t)
		cfg.Load = func(context.Context, []string) (map[string]string, error) { return nil, errDown }
		c := Must(behind.OpenCache(cfg, cache.Config[string, string]{BreakAfter: 1}))
		defer c.Close()
		put(t, c.Store, "a=1", "b") // Past the cache, as before a restart.
		_, err := c.Get(t.Context(), "other")
		Equal(t, "a key of the database's", err, errDown)

		found, err := c.GetMany(t.Context(), []string{"a", "b"})
		Equal(t, "unflushed keys", fmt.Sprint(found, err), "map[a:1] <nil>")
		Equal(t, "the breaker is open", c.Stats().BreakerOpen, true)
	})
}
