//go:build unix

package redis_test

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/cache"
	"github.com/weirflow/weir/change"
	. "github.com/weirflow/weir/internal/testenv"
	. "github.com/weirflow/weir/internal/testenv/cachetest"
	"github.com/weirflow/weir/limit"
)

// brief is a MaxLag for tests that wait it out. They hold if the machine is slower than that.
const brief = 500 * time.Millisecond

func notShared(t *testing.T, err error) {
	t.Helper()
	if !errors.Is(err, cache.ErrNotShared) {
		t.Fatalf("got %v, want ErrNotShared", err)
	}
}

// shares waits until a key's value is in Redis, where a new instance finds it.
func (s *service) shares(key int) {
	s.t.Helper()
	Eventually(s.t, "the value is in Redis", func() bool {
		c := s.start(Config{})
		defer c.Close()
		Read(s.t, c.Cache, key)
		return c.Stats().SharedHits > 0
	})
}

func TestAnInstanceThatIsCutOffFollowsWithinMaxLag(t *testing.T) {
	t.Parallel()
	s, w := newService(t, server(t).URL), newWire(t, server(t))
	a := s.start(Config{})
	s.maxLag = brief
	b := s.startAt(w.url, Config{StaleWhileRefresh: time.Hour}).connected()
	b.expect(1, 10)

	w.stalled.Store(true)
	for value := 11; value <= 12; value++ {
		OK(t, a.Set(t.Context(), 1, value))
		<-time.After(brief) // The bound itself: more time only helps.
		b.expect(1, value)
	}

	OK(t, a.Set(t.Context(), 1, 13))
	w.stalled.Store(false)
	b.connected().expect(1, 13)
}

func TestNoticesThatAreMissedResetTheInstance(t *testing.T) {
	t.Parallel()
	s, w := newService(t, server(t).URL), newWire(t, server(t))
	a, b := s.start(Config{}), s.startAt(w.url, Config{}).connected()
	b.expect(1, 10)
	w.cut.Store(true)
	OK(t, a.Set(t.Context(), 1, 11))
	b.disconnected()
	w.cut.Store(false)
	b.connected().expect(1, 11)

	// A notice is lost on a connection that stays up.
	s.Put(1, 12)
	head := "weir:{" + s.prefix + "*/0}"
	server(t).Do(t, "DEL", head+":1")
	server(t).Do(t, "HINCRBY", head, "sequence", "1")
	OK(t, a.Invalidate(t.Context(), 2))
	b.connected().expect(1, 12)
}

func TestAnInvalidationThatFailsIsReportedAndMadeUpFor(t *testing.T) {
	t.Parallel()
	for name, fail := range map[string]func(instance) error{
		"key":   func(c instance) error { return c.Invalidate(t.Context(), 1) },
		"write": func(c instance) error { return c.Set(t.Context(), 1, 11) },
		"all":   func(c instance) error { return c.InvalidateAll(t.Context()) },
		"more than it remembers": func(c instance) error {
			return c.Invalidate(t.Context(), append(make([]int, 10_000), 1)...)
		},
	} {
		t.Run(name, func(t *testing.T) {
			s, w := newService(t, server(t).URL), newWire(t, server(t))
			a, b := s.startAt(w.url, Config{}).connected(), s.start(Config{})
			a.expect(1, 10)
			b.expect(1, 10)
			w.cut.Store(true)
			s.Put(1, 11)
			notShared(t, fail(a))
			w.cut.Store(false)
			a.expect(1, 11)
			a.connected()
			b.connected().expect(1, 11)
		})
	}
}

func TestWithoutRedisTheFilterDeniesNothingAndKeysCannotBeAnnounced(t *testing.T) {
	t.Parallel()
	s, w := newService(t, server(t).URL), newWire(t, server(t))
	cfg := Config{Filter: &cache.FilterConfig[int]{Keys: s.Keys, CommitWithin: time.Millisecond}}
	a, b := s.start(cfg), s.startAt(w.url, cfg).connected()
	Eventually(t, "the filter is ready", func() bool { return b.Stats().FilterReady })
	w.cut.Store(true)
	OK(t, a.Set(t.Context(), 2, 20))
	b.expect(2, 20)

	err := b.Set(t.Context(), 3, 30)
	Equal(t, "refused before the store", err != nil && !errors.Is(err, cache.ErrNotShared), true)
	b.expect(3, 0)
}

func TestEntriesFromBeforeAnOutageAreNotTrusted(t *testing.T) {
	t.Parallel()
	server := Redis(t)
	s := newService(t, server.URL)
	s.maxLag = brief
	b := s.start(Config{})
	s.shares(1)
	OK(t, server.Freeze())
	s.Put(1, 11) // By an instance that does not live to make up for its invalidation.
	notShared(t, b.Invalidate(t.Context(), 2))
	b.disconnected()
	<-time.After(brief) // An outage is a silence of at least this.
	OK(t, server.Thaw())
	b.connected().expect(1, 11)
}

func TestEntriesOutliveTheirInstances(t *testing.T) {
	t.Parallel()
	s := newService(t, server(t).URL)
	a := s.start(Config{})
	a.expect(1, 10)
	OK(t, a.Close())
	server(t).Do(t, "HSET", "weir:{"+s.prefix+"*/0}", "beat", "0") // Long ago.
	s.start(Config{}).expect(1, 10)
	Equal(t, "loads", s.Loads(), 1)
}

func TestARestartDoesNotBringAnEntryBack(t *testing.T) {
	t.Parallel()
	server := Redis(t)
	s := newService(t, server.URL)
	a := s.start(Config{})
	a.expect(1, 10)
	server.Do(t, "SAVE")
	OK(t, a.Set(t.Context(), 1, 11))
	OK(t, a.Close())
	server.Kill()
	OK(t, server.Start())
	Equal(t, "the entry in Redis", server.Do(t, "HGET", "weir:{"+s.prefix+"*/0}:1", "v"), "10")
	s.start(Config{}).expect(1, 11)
}

func TestAFlushedOrFullServer(t *testing.T) {
	t.Parallel()
	server := Redis(t)
	s := newService(t, server.URL)
	a, b := s.start(Config{}), s.start(Config{})
	b.expect(1, 10)
	server.Do(t, "FLUSHALL")
	OK(t, a.Set(t.Context(), 1, 11))
	b.connected().expect(1, 11)

	a.connected()
	server.Do(t, "CONFIG", "SET", "maxmemory", "1")
	OK(t, a.Set(t.Context(), 1, 12))
	b.connected().expect(1, 12)
	s.Put(1, 13)
	OK(t, a.InvalidateAll(t.Context()))
	b.connected().expect(1, 13)
}

func TestASentinelFailoverDoesNotBringAnEntryBack(t *testing.T) {
	t.Parallel()
	group := RedisSentinel(t)
	s := newService(t, sentinelURL(group))
	a, b := s.start(Config{}), s.start(Config{})
	a.expect(1, 10)
	b.expect(1, 10)
	primary, replica := group.Roles(t)
	stored := func() string { return replica.Do(t, "HGET", "weir:{"+s.prefix+"*/0}:1", "v") }
	Eventually(t, "the replica has the entry", func() bool { return stored() == "10" })

	// The replica misses an invalidation that the primary acknowledges.
	replica.Do(t, "CONFIG", "SET", "masterauth", "wrong")
	primary.Do(t, "CLIENT", "KILL", "TYPE", "replica")
	s.Put(1, 11)
	OK(t, a.Invalidate(t.Context(), 1))
	Equal(t, "the replica's entry", stored(), "10")

	group.Failover(t)
	a.expect(1, 11)
	a.connected()
	b.connected().expect(1, 11)
	s.start(Config{}).expect(1, 11)
	OK(t, a.connected().Set(t.Context(), 1, 12))
	b.connected().expect(1, 12)
}

// In a failover, some go on invalidating on the old primary while others fill the new one.
func TestWhoeverMovesLastClearsTheNewPrimary(t *testing.T) {
	t.Parallel()
	for _, last := range []string{"instance", "sink"} {
		t.Run(last, func(t *testing.T) {
			old, heir := server(t), Redis(t)
			s, w := newService(t, heir.URL), newWire(t, old)
			early := s.start(Config{})
			early.expect(1, 10)
			s.Put(1, 11)
			if last == "instance" {
				OK(t, s.startAt(w.url, Config{}).connected().Invalidate(t.Context(), 1))
			} else {
				s.startAt(old.URL, Config{}).connected()
				Write(t, newSink(t, w.url, s.pattern()), []weir.Message{Change(users, change.Delete, `{"id":1}`, "")}, "ok")
			}
			w.target.Store(heir)
			Eventually(t, "the stale entry is gone", func() bool { return Read(t, early.Cache, 1) == 11 })
		})
	}
}

func TestAClusterNodeRestarts(t *testing.T) {
	t.Parallel()
	nodes := RedisCluster(t)
	s := newService(t, nodes[0].URL)
	a, b := s.start(Config{}), s.start(Config{})
	keys, want := make([]int, 100), map[int]int{}
	for key := range keys {
		keys[key], want[key] = key, 2
		s.Put(key, 1)
	}
	Must(b.GetMany(t.Context(), keys))
	for _, node := range nodes {
		Contains(t, node.Do(t, "KEYS", "weir:*}:*"), "weir:") // Each has its share.
		node.Do(t, "SAVE")
	}
	for key := range keys {
		s.Put(key, 2)
	}
	OK(t, a.Invalidate(t.Context(), keys...))

	nodes[1].Kill()
	Equal(t, "values while a node is down", Must(a.GetMany(t.Context(), keys)), want)
	a.disconnected()
	b.disconnected()
	OK(t, nodes[1].Start())
	for _, c := range []instance{a.connected(), b.connected(), s.start(Config{})} {
		Equal(t, "values", Must(c.GetMany(t.Context(), keys)), want)
	}
}

func TestRacingOverABadConnection(t *testing.T) {
	t.Parallel()
	race, s, w := &Race{Faults: true}, newService(t, server(t).URL), newWire(t, server(t))
	s.Store = &race.Store
	a, b := s.start(race.Config(Config{})), s.startAt(w.url, race.Config(Config{})).connected()
	w.cutEvery.Store(150)
	race.Run(t, *operations/RoundSize, Instance{Cache: a.Cache, Sync: a.sync}, Instance{Cache: b.Cache, Sync: b.sync})
	Equal(t, "some reads went around Redis", b.Stats().Bypassed > 0, true)
}

func TestTheDatabaseStaysWithinItsLimitWhenRedisIsKilled(t *testing.T) {
	t.Parallel()
	const instances, each, readers, keys = 2, 4, 200, 2000
	server := Redis(t)
	s := newService(t, server.URL)
	for key := range keys {
		s.Put(key, key+1)
	}
	s.AfterRead(func(context.Context) error {
		<-time.After(time.Millisecond)
		return nil
	})
	var reads, busy atomic.Int64
	var running sync.WaitGroup
	ctx, stop := context.WithCancel(t.Context())
	defer running.Wait()
	defer stop()
	var all []instance
	for range instances {
		c := s.start(Config{MaxSize: 10, Concurrency: limit.ConcurrencyConfig{Max: each, MaxWaiting: 20}})
		all = append(all, c)
		for reader := range readers / instances {
			running.Go(func() {
				for key := reader * 17 % keys; ctx.Err() == nil; key = (key + 1) % keys {
					value, err := c.Get(context.WithoutCancel(ctx), key)
					reads.Add(1)
					if errors.Is(err, limit.ErrOverloaded) {
						busy.Add(1)
						<-time.After(20 * time.Millisecond)
					} else if err != nil || value != key+1 {
						t.Errorf("key %d: %d, %v", key, value, err)
						return
					}
				}
			})
		}
	}
	Eventually(t, "Redis takes load", func() bool { return all[0].Stats().SharedHits > 200 })
	server.Kill()
	loads, refusals := s.Loads(), busy.Load()
	Eventually(t, "the database takes it", func() bool { return s.Loads() > loads+500 && busy.Load() > refusals+100 })
	OK(t, server.Start())
	hits := all[0].Stats().SharedHits
	Eventually(t, "Redis takes load again", func() bool { return all[0].Stats().SharedHits > hits+50 })
	t.Logf("%d reads, %d busy, %d loads, at most %d at once", reads.Load(), busy.Load(), s.Loads(), s.Peak())
	Equal(t, "within the limit", s.Peak() <= instances*each, true)
}

func TestWithoutRedisAStaleValueStandsInWhereAllowed(t *testing.T) {
	t.Parallel()
	s, w := newService(t, server(t).URL), newWire(t, server(t))
	s.maxLag = brief
	c := s.startAt(w.url, Config{StaleIfError: time.Hour}).connected()
	Eventually(t, "the value is in memory", func() bool { return Read(t, c.Cache, 1) == 10 && c.Stats().Hits > 0 })
	w.cut.Store(true)
	s.AfterRead(func(context.Context) error { return weir.Busy(0, nil) })
	Eventually(t, "the value is served stale", func() bool { return Read(t, c.Cache, 1) == 10 && c.Stats().Stale > 0 })
	_, err := c.Get(t.Context(), 2)
	_, busy := weir.RetryAfter(err)
	Equal(t, "busy", busy, true)
}
