package behind_test

import (
	"testing"
	"time"

	"github.com/weirflow/weir/cache"
	"github.com/weirflow/weir/cache/behind"
	"github.com/weirflow/weir/connect/redis"
	. "github.com/weirflow/weir/internal/testenv"
)

// instance flushes only when it is told to.
func instance(t *testing.T, cfg config, redisURL string) *behind.Cache[string, string] {
	cfg.Linger = time.Hour
	shared := Must(redis.NewTier(redis.TierConfig{URL: redisURL, Keys: "name:{id}", MaxLag: time.Minute}))
	c := Must(behind.OpenCache(cfg, cache.Config[string, string]{Shared: shared, TTL: time.Hour}))
	t.Cleanup(func() { c.Close() })
	Eventually(t, "the tier is in use", func() bool { return c.Stats().SharedErr == nil })
	return c
}

func TestAWriterPrefersItsUnflushedWriteToTheTier(t *testing.T) {
	server, db := Redis(t), newDatabase()
	db.rows["a"], db.rows["b"] = "old", "shared"
	cfg := db.config(t)
	writer, reader := instance(t, cfg, server.URL), instance(t, db.config(t), server.URL)
	Equal(t, "Set", writer.Set(t.Context(), "a", "new"), nil)
	Equal(t, "Close", writer.Close(), nil)

	keys := []string{"a", "b"}
	Equal(t, "Invalidate", reader.Invalidate(t.Context(), "a"), nil) // As if the tier had evicted it.
	Equal(t, "the other instance", Must(reader.GetMany(t.Context(), keys)), db.contents())

	writer = instance(t, cfg, server.URL)
	Equal(t, "the writer", Must(writer.GetMany(t.Context(), keys)), map[string]string{"a": "new", "b": "shared"})
	Equal(t, "hits in the tier", writer.Stats().SharedHits, 1)
}

func TestOtherInstancesFollowFlushesAndRejections(t *testing.T) {
	server, db := Redis(t), newDatabase()
	db.rows["a"] = "old"
	writer, reader := instance(t, db.config(t), server.URL), instance(t, db.config(t), server.URL)
	awaitReader := func(want string) {
		Eventually(t, "the other instance reads "+want, func() bool { return Must(reader.Get(t.Context(), "a")) == want })
	}
	set := func(value string) {
		Eventually(t, "the write is shared", func() bool { return writer.Set(t.Context(), "a", value) == nil })
	}

	set("new")
	// Once the tier has lost the value, only the writer has it.
	Eventually(t, "the tier has lost it", func() bool { return reader.Invalidate(t.Context(), "a") == nil })
	awaitReader("old")
	flush(t, writer.Store)
	awaitReader("new")

	set("bad")
	Must(reader.Get(t.Context(), "a"))
	flush(t, writer.Store)
	Eventually(t, "the writer has gone back", func() bool { return Must(writer.Get(t.Context(), "a")) == "new" })
	awaitReader("new")
}
