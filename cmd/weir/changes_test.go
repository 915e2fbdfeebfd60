package main

import (
	"fmt"
	"strings"
	"testing"

	"github.com/weirflow/weir/internal/api"
	. "github.com/weirflow/weir/internal/testenv"
)

func TestChangesInvalidateRedisKeys(t *testing.T) {
	t.Parallel()
	for kind, server := range map[string]func(testing.TB, ...string) *Server{"postgres": Postgres, "mysql": MariaDB} {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			db, redis := server(t), Redis(t)
			db.Exec(t, "CREATE TABLE users (id int PRIMARY KEY, name text)", "INSERT INTO users VALUES (1, 'a'), (2, 'b'), (3, 'c')")
			p := newProcess(t, fmt.Sprintf(`
streams:
  users:
    sources:
      db: {type: %s_changes, url: "%s", tables: [%s]}
    sinks:
      cache: {type: redis_invalidate, url: "%s", keys: {%[3]s: "user:{id}"}}
      default: {type: sqlite}`, kind, db.URL, map[string]string{"postgres": "public", "mysql": "weir"}[kind]+".users", redis.URL))
			gone := func(keys ...string) {
				t.Helper()
				Eventually(t, fmt.Sprint(keys, " are gone"), func() bool { return redis.Do(t, append([]string{"EXISTS"}, keys...)...) == "0" })
			}
			redis.Do(t, "SET", "user:1", "from before the feed")
			p.start()
			gone("user:1")
			p.AwaitSink("users", "cache", Drained)

			redis.Do(t, "MSET", "user:1", "a", "user:2", "b", "user:3", "c", "user:4", "absent", "other:1", "x")
			db.Exec(t, "UPDATE users SET name = 'z' WHERE id = 1")
			gone("user:1")
			p.stop()
			db.Exec(t, "UPDATE users SET id = 4 WHERE id = 2")
			p.start()
			gone("user:2", "user:4")
			Equal(t, "a row that did not change", redis.Do(t, "GET", "user:3"), "c")
			db.Exec(t, "TRUNCATE users")
			gone("user:3")
			Equal(t, "another pattern's key", redis.Do(t, "GET", "other:1"), "x")
			Contains(t, strings.Join(p.delivered("users"), "\n"), `"update"`, `"z"`, `"truncate"`)
		})
	}
}

// owedReset loses a change while Redis is down, and then the letter and the relay's disk too.
func owedReset(t *testing.T, broker *Broker) {
	redis := Redis(t, "appendonly=yes", "appendfsync=always")
	config := fmt.Sprintf(`streams: {s: {buffer: %s, sinks: {k: {type: redis_invalidate, url: "%s", keys: {public.users: "u:{id}"}}}}}`,
		sharing(broker, "owed"), redis.URL)
	const deleted = `{"v":1,"table":"public.users","op":"delete","old":{"id":%d}}`
	redis.Do(t, "MSET", "u:1", "x", "u:2", "x")
	p := newProcess(t, config).start()
	insist(t, []*process{p}, fmt.Sprintf(deleted, 1), "1")
	p.AwaitSink("s", "k", func(s api.SinkStatus) bool { return s.Delivered == 1 && caughtUp(s) })
	Equal(t, "keys before any loss", redis.Do(t, "KEYS", "u:*"), "u:2")

	redis.Kill()
	insist(t, []*process{p}, fmt.Sprintf(deleted, 2), "2")
	p.AwaitSink("s", "k", func(s api.SinkStatus) bool { return s.Blocker != nil })
	p.says("sink", "skip", "s", "k")
	p.AwaitSink("s", "k", func(s api.SinkStatus) bool { return s.Dead == 1 && caughtUp(s) })
	p.says("dead", "purge", "s")
	p.stop()
	Equal(t, "start Redis", redis.Start(), nil)
	newProcess(t, config).start()
	Eventually(t, "the caches are reset", func() bool { return redis.Do(t, "EXISTS", "u:2") == "0" })
}
