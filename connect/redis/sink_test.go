package redis_test

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/change"
	"github.com/weirflow/weir/connect/redis"
	. "github.com/weirflow/weir/internal/testenv"
	. "github.com/weirflow/weir/internal/testenv/cachetest"
)

const users, orders = "public.users", "public.orders"

// newSink has a pattern for users, and perhaps one for orders.
func newSink(t *testing.T, url string, patterns ...string) *redis.Sink {
	keys := map[string][]string{}
	for i, pattern := range patterns {
		keys[[]string{users, orders}[i]] = []string{pattern}
	}
	sink := Must(redis.NewSink(redis.SinkConfig{URL: url, Keys: keys}))
	t.Cleanup(func() { sink.Close() })
	return sink
}

// onItsNode runs a command on whichever node takes it.
func onItsNode(t *testing.T, nodes RedisServers, command ...string) string {
	t.Helper()
	for _, node := range nodes {
		if reply, err := node.Try(command...); err == nil {
			return reply
		}
	}
	t.Fatalf("no node takes %q", command)
	return ""
}

func TestSinkDeletesPlainKeysAndNoOthers(t *testing.T) {
	truncate := Change(users, change.Truncate, "", "")
	typed := func(of string) weir.Message {
		return weir.Message{Body: []byte(`{"v":1,"table":"public.users","op":"truncate","types":{"id":"` + of + `"}}`)}
	}
	const uuid = "123e4567-e89b-12d3-a456-426655440000"
	for name, test := range map[string]struct {
		patterns   []string
		msg        weir.Message
		result     string
		gone, kept []string
	}{
		"old and new key": {[]string{"u:{id}"}, Change(users, change.Update, `{"id":1}`, `{"id":2}`), "ok", []string{"u:1", "u:2"}, []string{"u:3"}},
		"values are text": {
			[]string{"u:{id}"}, Change(users, change.Update, `{"id":"*"}`, `{"id":"a b:\r\n{x}"}`), "ok",
			[]string{"u:*", "u:a b:\r\n{x}"}, []string{"u:1", "u:a"},
		},
		"null":        {[]string{"u:{id}"}, Change(users, change.Insert, "", `{"id":null}`), "ok", nil, []string{"u:", "u:null"}},
		"fixed key":   {[]string{"count"}, Change(users, change.Insert, "", `{"id":1}`), "ok", []string{"count"}, []string{"counts"}},
		"other table": {[]string{"u:{id}"}, Change(orders, change.Truncate, "", ""), "ok", nil, []string{"u:1"}},
		"truncate": {
			[]string{"u:{id:nocolon}"}, truncate, "ok",
			[]string{"u:1", "u:2", "u:3", "u:4", "u:5", "u:6", "u:7", "u:8", "u:*"}, []string{"u:1:orders", "u", "uu:1"},
		},
		"any text": {[]string{"u:{id}"}, truncate, "ok", []string{"u:1", "u:urn:1"}, []string{"u", "other:1:2"}},
		"text that looks like another table's key": {[]string{"u:{id}", "u:{id}:orders"}, typed("text"), "ok", []string{"u:1", "u:1:orders"}, nil},
		"numbers":                   {[]string{"u:{id}"}, typed("number"), "ok", []string{"u:1", "u:-1.5e+7", "u:NaN"}, []string{"u:1:orders", "u:count", "u:"}},
		"uuids":                     {[]string{"u:{id}"}, typed("uuid"), "ok", []string{"u:" + uuid}, []string{"u:1", "u:" + uuid + ":orders"}},
		"a type of a later version": {[]string{"u:{id}"}, typed("instant"), "ok", []string{"u:03:04"}, nil},
		"old number absent":         {[]string{"u:{team}"}, Change(users, change.Update, `{"id":1}`, `{"id":1,"team":2}`), "ok", []string{"u:1", "u:2"}, []string{"u:1:orders"}},
		"reset":                     {[]string{"u:{id}:n"}, Change(users, change.Reset, "", ""), "ok", []string{"u:1:n"}, []string{"u:1", "u:1:name"}},
		"another's keys":            {[]string{"u_{id}", "u_{id}_orders"}, typed("number"), "ok", []string{"u_1"}, []string{"u_1_orders"}},
		"a wider pattern":           {[]string{"u:{id}:n", "u:{id}"}, truncate, "ok", []string{"u:1:n"}, []string{"u:1"}},
		"glob characters":           {[]string{`[u]*?\:{id}`}, truncate, "ok", []string{`[u]*?\:1`}, []string{"uxy:1", "u:1"}},
		"old value absent":          {[]string{"u:{name}"}, Change(users, change.Update, `{"id":1}`, `{"id":1,"name":"b"}`), "ok", []string{"u:a", "u:b"}, []string{"v:a"}},
		"no such column":            {[]string{"u:{title}"}, Change(users, change.Insert, "", `{"name":"a"}`), "[rejected]", []string{"u:a"}, nil},
		"not a change":              {[]string{"u:{id}"}, weir.Message{Body: []byte("{}")}, "[rejected]", nil, []string{"u:1"}},
	} {
		t.Run(name, func(t *testing.T) {
			onBoth(t, func(t *testing.T, nodes RedisServers) {
				prefix := newService(t, "").prefix
				var patterns, kept []string
				for _, pattern := range test.patterns {
					patterns = append(patterns, prefix+pattern)
				}
				keys := slices.Concat(test.gone, test.kept)
				for _, key := range keys {
					onItsNode(t, nodes, "SET", prefix+key, "x")
				}
				Write(t, newSink(t, nodes[0].URL, patterns...), []weir.Message{test.msg}, test.result)
				for _, key := range keys {
					if onItsNode(t, nodes, "EXISTS", prefix+key) == "1" {
						kept = append(kept, key)
					}
				}
				Equal(t, "kept", kept, test.kept)
				Equal(t, "keys of its own", nodes[0].Do(t, "KEYS", "weir:{"+prefix+"*"), "")
			})
		})
	}
}

func TestSinkInvalidatesForCaches(t *testing.T) {
	onBoth(t, func(t *testing.T, nodes RedisServers) {
		s := newService(t, nodes[0].URL)
		other := newService(t, s.url)
		other.prefix = s.prefix + "orders:"
		c, bystander := s.start(Config{}), other.start(Config{})
		bystander.expect(1, 10)
		sink := newSink(t, s.url, s.prefix+"{user_id}", other.pattern())
		for value, msg := range []weir.Message{
			Change(users, change.Insert, "", `{"user_id":1}`),
			Change(users, change.Update, `{"user_id":1}`, `{"user_id":2}`),
			Change(users, change.Delete, `{"pk":1}`, ""),
			Change(users, change.Truncate, "", ""),
			Change(users, change.Reset, "", ""),
		} {
			Read(t, c.Cache, 1)
			s.Put(1, value)
			Write(t, sink, []weir.Message{msg}, "ok")
			c.connected().expect(1, value)
		}
		bystander.connected().expect(1, 10)
		Equal(t, "the other cache's loads", other.Loads(), 1)
		Equal(t, "stats", sink.Stats(), redis.SinkStats{Keys: 3, Sweeps: 3, Incomplete: 1})
	})
}

func TestSinkOutlastsAnOutage(t *testing.T) {
	t.Parallel()
	server := Redis(t)
	sink, msgs := newSink(t, server.URL, "u:{id}"), []weir.Message{Change(users, change.Delete, `{"id":1}`, "")}
	for range 2 { // Before it has ever connected, and after.
		server.Kill()
		Write(t, sink, msgs, "outage")
		OK(t, server.Start())
		server.Do(t, "SET", "u:1", "x")
		Eventually(t, "a write succeeds", func() bool { return sink.Write(t.Context(), msgs) == nil })
		Equal(t, "keys", server.Do(t, "DBSIZE"), "0")
	}
	OK(t, sink.Close())
	Contains(t, fmt.Sprint(sink.Write(t.Context(), msgs)), "closed")
}

func TestASweepThatRunsOutOfTimeGoesOnFromThere(t *testing.T) {
	t.Parallel()
	const pages = 100
	server := Redis(t, "enable-debug-command=yes")
	server.Do(t, "DEBUG", "POPULATE", strconv.Itoa(pages*1000), "other")
	server.Do(t, "DEBUG", "POPULATE", "1000", "u")
	sink, truncate := newSink(t, server.URL, "u:{id}"), Change(users, change.Truncate, "", "")
	truncate.ID = Messages(1, "")[0].ID

	ctx := expiringContext{t.Context(), func() bool { return sink.Stats().Swept > 500 }}
	Equal(t, "interrupted", sink.Write(ctx, []weir.Message{truncate}) != nil, true)
	Write(t, sink, []weir.Message{truncate}, "ok")
	Equal(t, "keys", server.Do(t, "DBSIZE"), strconv.Itoa(pages*1000))
	_, stats, _ := strings.Cut(server.Do(t, "INFO", "commandstats"), "cmdstat_scan:calls=")
	calls, _, _ := strings.Cut(stats, ",")
	if scans := Must(strconv.Atoi(calls)); scans > pages+10 {
		t.Errorf("%d scans for %d pages", scans, pages)
	}
}

// An expiringContext has ended for whoever asks once a condition holds.
type expiringContext struct {
	context.Context
	expired func() bool
}

func (c expiringContext) Err() error {
	if c.expired() {
		return context.DeadlineExceeded
	}
	return nil
}

func (c expiringContext) Done() <-chan struct{} {
	if !c.expired() {
		return nil
	}
	done := make(chan struct{})
	close(done)
	return done
}
