package redis_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/cache"
	"github.com/weirflow/weir/connect/redis"
	. "github.com/weirflow/weir/internal/testenv"
	. "github.com/weirflow/weir/internal/testenv/cachetest"
)

var operations = flag.Int("operations", 4000, "reads and writes in each race")

func TestInstancesShareLoadsWritesAndInvalidations(t *testing.T) {
	onBoth(t, func(t *testing.T, nodes RedisServers) {
		s := newService(t, nodes[0].URL)
		a, b := s.start(Config{}), s.start(Config{})
		keys, want := make([]int, 1200), map[int]int{}
		for key := range keys {
			keys[key] = key
			if key%3 > 0 {
				want[key] = key * 10
				s.Put(key, key*10)
			}
		}
		for _, c := range []instance{a, b, a, b} {
			Equal(t, "values", Must(c.GetMany(t.Context(), keys)), want)
		}
		Equal(t, "loads", s.Loads(), 3)
		Equal(t, "hits in Redis and in memory", []uint64{b.Stats().SharedHits, b.Stats().Hits}, []uint64{1200, 1200})

		OK(t, a.Set(t.Context(), 1, 11))
		OK(t, a.Delete(t.Context(), 2))
		for _, c := range []instance{a, b.connected()} {
			c.expect(1, 11)
			c.expect(2, 0)
		}
		Equal(t, "loads after writing through", s.Loads(), 3)

		s.Put(3, 30)
		OK(t, a.Invalidate(t.Context(), 3))
		b.connected().expect(3, 30)
		s.Put(3, 31)
		OK(t, a.InvalidateAll(t.Context()))
		b.connected().expect(3, 31)
	})
}

func TestRacingReadsAndWrites(t *testing.T) {
	onBoth(t, func(t *testing.T, nodes RedisServers) {
		race, s := new(Race), newService(t, nodes[0].URL)
		s.Store = &race.Store
		var instances []Instance
		for range 4 {
			c := s.start(race.Config(Config{}))
			instances = append(instances, Instance{Cache: c.Cache, Sync: c.sync})
		}
		race.Run(t, *operations/RoundSize, instances...)
	})
}

func TestASlowLoadFillsNothingAfterAnotherInstancesInvalidation(t *testing.T) {
	for name, invalidate := range map[string]func(instance) error{
		"key":   func(c instance) error { return c.Invalidate(t.Context(), 1) },
		"all":   func(c instance) error { return c.InvalidateAll(t.Context()) },
		"write": func(c instance) error { return c.Set(t.Context(), 1, 11) },
	} {
		t.Run(name, func(t *testing.T) {
			s := newService(t, server(t).URL)
			a, b := s.start(Config{}), s.start(Config{})
			reading, release := s.HoldNext()
			slow := a.begin(1)
			<-reading
			s.Put(1, 11)
			OK(t, invalidate(b))
			release()
			Equal(t, "the read from before", <-slow, 10)
			b.expect(1, 11)
			a.expect(1, 11)
		})
	}
}

// A lateClaim is a tier whose Claim times out, and reaches Redis when land is called.
type lateClaim struct {
	*redis.Tier
	land func() error
}

func (l *lateClaim) Claim(ctx context.Context, token string, keys []string) error {
	l.land = func() error { return l.Tier.Claim(ctx, token, keys) }
	return context.DeadlineExceeded
}

func TestAClaimThatLandsAfterItsWriteFillsNothing(t *testing.T) {
	s := newService(t, server(t).URL)
	b := s.start(Config{})
	late := &lateClaim{Tier: Must(redis.NewTier(redis.TierConfig{URL: s.url, Keys: s.pattern(), MaxLag: patient}))}
	overtaken := func(ctx context.Context, _ []cache.Write[int, int]) error {
		s.Put(1, 11)
		return errors.Join(b.Set(ctx, 1, 12), late.land())
	}
	a := instance{s.Open(t, Config{Shared: late, Codec: cache.JSON[int]{}, Write: overtaken}), t, late.Tier}.connected()
	b.connected()

	OK(t, a.Set(t.Context(), 1, 11))
	a.connected().expect(1, 12)
	b.connected().expect(1, 12)
}

func TestALoadThatFailsFreesItsKeyAtOnce(t *testing.T) {
	s := newService(t, server(t).URL)
	s.maxLag = time.Hour
	a, b := s.start(Config{}), s.start(Config{})
	_, err := a.GetOrLoad(t.Context(), 1, func(context.Context, int) (int, error) { panic("oops") })
	Contains(t, fmt.Sprint(err), "oops")
	b.expect(1, 10)
}

func TestHeartbeatsRenewALease(t *testing.T) {
	s := newService(t, server(t).URL)
	a, b := s.start(Config{}), s.start(Config{LoadTimeout: 50 * time.Millisecond})
	reading, release := s.HoldNext()
	slow := a.begin(1)
	<-reading
	lapses := func() string { return server(t).Do(t, "HGET", "weir:{"+s.prefix+"*/0}:1", "l") }
	first := lapses()
	Eventually(t, "the lease is renewed", func() bool { return lapses() > first })

	_, err := b.Get(t.Context(), 1)
	if _, busy := weir.RetryAfter(err); !busy {
		t.Errorf("a wait beyond LoadTimeout gave %v", err)
	}
	release()
	Equal(t, "value and loads", []int{<-slow, s.Loads()}, []int{10, 1})
}

func TestAnotherInstancesExpiredValueStandsIn(t *testing.T) {
	s := newService(t, server(t).URL)
	cfg := Config{TTL: time.Nanosecond, StaleIfError: time.Hour}
	s.start(cfg).expect(1, 10)
	s.AfterRead(func(context.Context) error { return errors.New("down") })
	s.start(cfg).expect(1, 10)
	Equal(t, "loads", s.Loads(), 2)
}

func TestHoldOffIsShared(t *testing.T) {
	s := newService(t, server(t).URL)
	a := s.start(Config{HoldOff: time.Hour})
	// This one stands for an instance that has yet to hear of the invalidation.
	b := s.start(Config{})
	b.expect(1, 10)
	b.expect(1, 10)
	Equal(t, "loads while a new generation is held off", s.Loads(), 2)

	server(t).Do(t, "HSET", "weir:{"+s.prefix+"*/0}", "held", "0")
	b.expect(1, 10)
	b.expect(1, 10)
	Equal(t, "loads after that", s.Loads(), 3)

	OK(t, a.Invalidate(t.Context(), 1))
	b.connected().expect(1, 10) // The replica lags.
	s.Put(1, 11)
	b.expect(1, 11)

	OK(t, a.Set(t.Context(), 1, 12)) // What is written through comes from no replica.
	b.connected().expect(1, 12)
	Equal(t, "loads", s.Loads(), 5)
}

func TestAbsencesInRedisAreBounded(t *testing.T) {
	s := newService(t, server(t).URL)
	keys := make([]int, 1000)
	for i := range keys {
		keys[i] = 100 + i
	}
	Must(s.start(Config{MaxAbsent: 100, AbsentTTL: time.Hour}).GetMany(t.Context(), keys))
	if n := len(strings.Fields(server(t).Do(t, "KEYS", "weir:{"+s.prefix+"*}:*"))); n == 0 || n > 100 {
		t.Errorf("%d absences in Redis", n)
	}
}

func TestTheFilterIsConfirmedAcrossInstances(t *testing.T) {
	onBoth(t, func(t *testing.T, nodes RedisServers) {
		s := newService(t, nodes[0].URL)
		cfg := Config{Filter: &cache.FilterConfig[int]{Keys: s.Keys, CommitWithin: time.Millisecond}}
		a, b := s.start(cfg), s.start(cfg)
		Eventually(t, "the filter denies a key", func() bool { return Read(t, b.Cache, -1-s.Loads()) == 0 && b.Stats().Filtered > 0 })
		for key := 100; key < 400; key++ {
			OK(t, a.Announce(t.Context(), key))
			s.Put(key, key)
			b.expect(key, key)
		}
	})
}

type pickyCodec struct{ cache.JSON[int] }

func (pickyCodec) Encode(value int) ([]byte, error) {
	if value == 13 {
		return nil, errors.New("unlucky")
	}
	return []byte("a new format"), nil
}

func TestValuesThatTheCodecRefuses(t *testing.T) {
	s := newService(t, server(t).URL)
	a, b := s.start(Config{Codec: pickyCodec{}}), s.start(Config{})
	a.expect(1, 10)
	b.expect(1, 10)
	b.expect(1, 10)
	Equal(t, "loads and undecodable", []int{s.Loads(), int(b.Stats().Undecodable)}, []int{2, 1})

	OK(t, a.Set(t.Context(), 1, 13))
	_, err := a.Get(t.Context(), 1)
	Contains(t, fmt.Sprint(err), "encode", "unlucky")
	b.connected().expect(1, 13)
}

func TestKeysAreText(t *testing.T) {
	keys := []string{"", " ", "a b 3:x", "}{", "*", "\r\nFLUSHALL\r\n", "\x00\xff", strings.Repeat("k", 70_000)}
	onBoth(t, func(t *testing.T, nodes RedisServers) {
		pattern := "{{" + newService(t, "").pattern() + "}}"
		open := func() (*cache.Cache[string, int], *redis.Tier) {
			tier := Must(redis.NewTier(redis.TierConfig{URL: nodes[0].URL, Keys: pattern, MaxLag: patient}))
			c := Must(cache.New(cache.Config[string, int]{Shared: tier, Codec: cache.JSON[int]{}}))
			t.Cleanup(func() { c.Close() })
			return c, tier
		}
		a, _ := open()
		b, tier := open()
		for version := range 2 {
			OK(t, a.Invalidate(t.Context(), keys...))
			OK(t, tier.Sync(t.Context(), keys))
			for i, key := range keys {
				want := 100*version + i
				Equal(t, "value", Must(b.GetOrLoad(t.Context(), key, func(context.Context, string) (int, error) { return want, nil })), want)
			}
		}
	})
}

func TestDatabasesAreApart(t *testing.T) {
	s := newService(t, server(t).URL)
	a, b := s.start(Config{}), s.startAt(s.url+"/3", Config{}).connected()
	resets := a.Stats().Resets
	a.expect(1, 10)
	OK(t, b.Set(t.Context(), 1, 11))
	a.connected().expect(1, 10)
	Equal(t, "resets", a.Stats().Resets, resets)
}

func TestTLS(t *testing.T) {
	server := RedisTLS(t)
	s := newService(t, server.URL)
	stranger := s.startAt(s.url, Config{})
	stranger.expect(1, 10)
	Contains(t, fmt.Sprint(stranger.Stats().SharedErr), "certificate")

	tier := Must(redis.NewTier(redis.TierConfig{URL: s.url, TLS: server.TLS, Keys: s.pattern(), MaxLag: patient}))
	c := s.Open(t, Config{Shared: tier, Codec: cache.JSON[int]{}})
	OK(t, c.Set(t.Context(), 1, 11))
	Equal(t, "error", c.Stats().SharedErr, nil)
}

func TestAWrongPasswordIsReportedAndNotShown(t *testing.T) {
	s := newService(t, strings.Replace(server(t).URL, Password, "wrong-secret", 1))
	text := fmt.Sprint(s.startAt(s.url, Config{}).Invalidate(t.Context(), 1))
	Contains(t, text, "WRONGPASS")
	Equal(t, "shows the password", strings.Contains(text, "wrong-secret"), false)
}

func TestBadConfigs(t *testing.T) {
	for url, want := range map[string]string{
		"":                                  "url is required",
		"localhost:6379":                    "must start with redis://",
		"redis://":                          "and a host",
		"redis://:secret/x@127.0.0.1":       "malformed",
		"redis://u:1#secret@127.0.0.1":      "malformed",
		"redis://u:1/secret@127.0.0.1":      "database's number",
		"redis://u:1?secret@127.0.0.1":      "parameter other than",
		"redis://:secret@127.0.0.1?master=": "master_set",
	} {
		_, tierErr := redis.NewTier(redis.TierConfig{URL: url, Keys: "u:{id}"})
		_, sinkErr := redis.NewSink(redis.SinkConfig{URL: url, Keys: map[string][]string{"a.b": {"u:{id}"}}})
		for _, err := range []error{tierErr, sinkErr} {
			Contains(t, fmt.Sprint(err), want)
			Equal(t, "shows the password", strings.Contains(err.Error(), "secret"), false)
		}
	}

	url := server(t).URL
	_, err := redis.NewTier(redis.TierConfig{URL: url, Keys: "users"})
	Contains(t, fmt.Sprint(err), "needs a place for the key")
	_, err = redis.NewTier(redis.TierConfig{URL: url, Keys: "u:{id}", MaxLag: 1})
	Contains(t, fmt.Sprint(err), "MaxLag")
	_, err = redis.NewSink(redis.SinkConfig{URL: url, Keys: map[string][]string{"a.b": {"{id}"}}})
	Contains(t, fmt.Sprint(err), "fixed text")

	taken := newService(t, url).start(Config{}).tier
	_, err = cache.New(Config{Shared: taken})
	Contains(t, fmt.Sprint(err), "needs a Codec")
	_, err = cache.New(Config{Shared: taken, Codec: cache.JSON[int]{}})
	Contains(t, fmt.Sprint(err), "serves one cache")
}
