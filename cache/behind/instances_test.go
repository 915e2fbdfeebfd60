package behind_test

import (
	"testing"
	"time"

	"github.com/weirflow/weir/cache"
	"github.com/weirflow/weir/cache/behind"
	"github.com/weirflow/weir/connect/redis"
	. "github.com/weirflow/weir/internal/testenv"
)

func TestOtherInstancesFollowFlushesAndRejections(t *testing.T) {
	server, db := Redis(t), newDatabase()
	db.rows["a"] = "old"
	instance := func() *behind.Cache[string, string] {
		cfg := db.config(t)
		cfg.Linger = time.Hour
		shared := Must(redis.NewTier(redis.TierConfig{URL: server.URL, Keys: "name:{id}"}))
		c := Must(behind.OpenCache(cfg, cache.Config[string, string]{Shared: shared, TTL: time.Hour}))
		t.Cleanup(func() { c.Close() })
		Eventually(t, "the tier is in use", func() bool { return c.Stats().SharedErr == nil })
		return c
	}
	writer, reader := instance(), instance()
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
