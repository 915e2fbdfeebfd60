package config_test

import (
	"fmt"
	"testing"

	"github.com/weirflow/weir/deliver"
	. "github.com/weirflow/weir/internal/testenv"
)

const usersFeed = "db: {type: postgres_changes, url: u, tables: [public.users]}"

func TestInvalidationThatWouldMissChangesIsRefused(t *testing.T) {
	const text = "streams: {s: {buffer: {overflow: %s}, sources: {%s}, sinks: {k: {type: redis_invalidate, url: u, at_most_once: %t, keys: {%s: 'u:{id}'}}}}}"
	for name, test := range map[string]struct {
		overflow, sources string
		atMostOnce        bool
		table, want       string
	}{
		"followed":       {"block", usersFeed, false, "public.users", "<nil>"},
		"misspelled":     {"block", usersFeed, false, "public.user", "line 1: keys: no source of the stream follows public.user, only public.users"},
		"a second feed":  {"block", usersFeed + ", my: {type: mysql_changes, url: u, tables: [shop.users]}", false, "shop.users", "<nil>"},
		"a broker":       {"block", usersFeed + ", bus: {type: rabbitmq, url: u, queue: q}", false, "shop.users", "<nil>"},
		"another relay":  {"block", "", false, "shop.users", "<nil>"},
		"a lossy buffer": {"drop_oldest", usersFeed, false, "public.users", "needs the overflow block"},
		"a lossy sink":   {"block", usersFeed, true, "public.users", "at_most_once: a change that is lost"},
	} {
		t.Run(name, func(t *testing.T) {
			_, err := load(t, fmt.Sprintf(text, test.overflow, test.sources, test.atMostOnce, test.table))
			Contains(t, fmt.Sprint(err), test.want)
		})
	}
}

func TestAKeyDoesNotLetRowsOvertakeATruncate(t *testing.T) {
	const text = "streams: {s: {key: key.id, sources: {" + usersFeed + "}, sinks: {plain: {type: http, url: u}, asked: {type: http, url: u, order: key}}}}"
	sinks := Must(load(t, text)).Streams["s"].Sinks
	Equal(t, "by default", sinks["plain"].Delivery.Order, deliver.InOrder)
	Equal(t, "when asked", sinks["asked"].Delivery.Order, deliver.ByKey)
}
