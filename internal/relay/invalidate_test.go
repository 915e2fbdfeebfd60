package relay

import (
	"bytes"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/weirflow/weir/cache"
	"github.com/weirflow/weir/connect/kafka"
	"github.com/weirflow/weir/connect/redis"
	"github.com/weirflow/weir/internal/api"
	. "github.com/weirflow/weir/internal/testenv"
	"github.com/weirflow/weir/internal/testenv/cachetest"
	"github.com/weirflow/weir/journal"
)

func invalidating(server *RedisServer, sources string) string {
	return `streams: {s: {` + sources + `sinks: {k: {type: redis_invalidate, url: "` + server.URL + `", keys: {public.users: "u:{id}"}}}}}`
}

func TestWholeTableChangesDeleteTheKeysThatRowsCouldHave(t *testing.T) {
	t.Parallel()
	db, server := Postgres(t, "fsync=off"), Redis(t)
	db.Exec(t, "CREATE TABLE users (id int PRIMARY KEY)", "CREATE TABLE docs (urn text PRIMARY KEY)")
	yaml := invalidating(server, `sources: {db: {type: postgres_changes, url: "`+db.URL+`", tables: [public.users, public.docs]}}, `)
	var f *fixture
	for _, step := range []struct {
		name string
		do   func()
	}{
		{"the first start", func() {
			f = start(t, t.TempDir(), strings.Replace(yaml, "keys: {", `keys: {public.docs: "d:{urn}", `, 1))
		}},
		{"a truncate", func() { db.Exec(t, "TRUNCATE users, docs") }},
		{"a loss", func() { f.Post("s", `{"v":2}`) }},
	} {
		server.Do(t, "MSET", "u:1", "x", "u:1:orders", "x", "d:urn:isbn:1", "x")
		step.do()
		Eventually(t, "the keys are gone after "+step.name, func() bool { return server.Do(t, "EXISTS", "u:1", "d:urn:isbn:1") == "0" })
		f.AwaitSink("s", "k", Drained)
		Equal(t, "another program's key after "+step.name, server.Do(t, "EXISTS", "u:1:orders"), "1")
	}
	f.AwaitSink("s", "k", func(k api.SinkStatus) bool { return k.Dead == 1 })
}

func TestLostChangesResetTheCachesOnce(t *testing.T) {
	t.Parallel()
	server := Redis(t, "appendonly=yes", "appendfsync=always")
	f := start(t, t.TempDir(), invalidating(server, ""))
	recorded := func(losses string) {
		t.Helper()
		Eventually(t, "the file says "+losses, func() bool {
			text, _ := os.ReadFile(filepath.Join(f.dir, "data", "streams", "s", "sinks", "k", "losses"))
			return string(text) == "1 "+losses+"\n"
		})
	}
	madeUp := func(losses string) {
		t.Helper()
		recorded(losses)
		Equal(t, "keys", server.Do(t, "DBSIZE"), "0")
		server.Do(t, "SET", "u:1", "x")
	}
	server.Do(t, "SET", "u:1", "x")
	f.Post("s", `{"v":2,"table":"public.users"}`) // A dead letter.
	madeUp("1")

	server.Kill()
	const lost = `{"v":1,"table":"public.users","op":"delete","old":{"id":1}}`
	f.Post("s", lost)
	f.stop()
	dir := filepath.Join(f.dir, "data", "streams", "s", "journal")
	for _, path := range Must(filepath.Glob(filepath.Join(dir, "*.log"))) {
		WriteFile(t, dir, filepath.Base(path), string(bytes.ReplaceAll(Must(os.ReadFile(path)), []byte(lost), make([]byte, len(lost)))))
	}
	Equal(t, "lost", Must(journal.Repair(t.Context(), dir, nil)).Lost, 1)
	f = start(t, f.dir, invalidating(server, ""))
	recorded("owed")
	Equal(t, "start Redis", server.Start(), nil)
	madeUp("2")

	f.stop()
	f = start(t, f.dir, invalidating(server, ""))
	v := f.relay.openStreams()[0].sinks["k"].invalidator
	Eventually(t, "the losses have been counted", func() bool { return v.caughtUp.Load() != nil })
	Equal(t, "keys after a restart", server.Do(t, "DBSIZE"), "1")
}

// Both may come between two looks, as they do while a long reset runs.
func TestARetriedLetterHidesNoNewLoss(t *testing.T) {
	t.Parallel()
	server := Redis(t)
	server.Kill()
	f := start(t, t.TempDir(), invalidating(server, ""))
	v := f.relay.openStreams()[0].sinks["k"].invalidator
	f.Post("s", `{"v":1,"table":"public.users","op":"delete","old":{"id":1}}`)
	f.AwaitSink("s", "k", func(k api.SinkStatus) bool { return k.Blocker != nil })
	f.Do(200, http.MethodPost, "/v1/streams/s/sinks/k/skip", "")
	losses := func() uint64 {
		f.AwaitSink("s", "k", func(k api.SinkStatus) bool { return Drained(k) && k.Dead == 1 })
		n, _ := v.losses()
		return n
	}
	first := losses()

	Equal(t, "start Redis", server.Start(), nil)
	Contains(t, f.Do(200, http.MethodPost, "/v1/streams/s/dead/retry", "").Body, "1 dead letter delivered")
	f.Post("s", `{"v":2}`)
	Equal(t, "losses", []uint64{first, losses()}, []uint64{1, 2})
}

func TestCachesTellWhenTheRelayIsBehind(t *testing.T) {
	t.Parallel()
	db, server := Postgres(t, "fsync=off"), Redis(t)
	db.Exec(t, "CREATE TABLE users (id int PRIMARY KEY)")
	tier := Must(redis.NewTier(redis.TierConfig{URL: server.URL, Keys: "u:{id}", FeedLag: 2 * time.Second}))
	c := new(cachetest.Store).Open(t, cachetest.Config{Shared: tier, Codec: cache.JSON[int]{}})
	yaml := invalidating(server, `sources: {db: {type: postgres_changes, url: "`+db.URL+`", tables: [public.users]}}, `)
	f := start(t, t.TempDir(), strings.Replace(yaml, "keys:", "delay: 1h, keys:", 1))

	// The feed is up to date, and its first reset waits in the buffer.
	s := f.relay.openStreams()[0]
	v := s.sinks["k"].invalidator
	Eventually(t, "the feed has caught up", func() bool { return !v.waterline().fed.IsZero() })
	Equal(t, "the sink has too", v.hasReached(v.waterline()), false)
	f.stop()

	start(t, f.dir, yaml)
	Eventually(t, "the cache relies on the feed", func() bool {
		return server.Do(t, "HEXISTS", "weir:{u:*/0}", "fed") == "1" && !c.Stats().Lagging
	})
	db.Kill()
	Eventually(t, "the cache knows that it is down", func() bool { return c.Stats().Lagging && c.Stats().SharedErr == nil })
}

func TestAKafkaBacklogFromBeforeTheStartIsWaitedFor(t *testing.T) {
	t.Parallel()
	buffer := kafka.BufferStats{Partitions: 2, Ends: map[int32]uint64{1: 9}}
	group := []kafka.PartitionStats{{Partition: 0, Committed: 3, End: 50, Lag: 47}, {Partition: 1, Committed: 7, End: 7}}
	ends, committed := kafkaOffsets(buffer, group)
	Equal(t, "ends", ends, map[int32]uint64{0: 50, 1: 9})
	Equal(t, "committed", committed, map[int32]uint64{0: 3, 1: 7})
	for known := range group {
		ends, _ = kafkaOffsets(buffer, group[:known])
		Equal(t, "unknown", ends == nil, true)
	}
}
