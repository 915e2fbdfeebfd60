package webhook_test

import (
	"regexp"
	"strings"
	"testing"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/connect/webhook"
	. "github.com/weirflow/weir/internal/testenv"
)

func TestIdempotencyKey(t *testing.T) {
	var r recorder
	s := serve(t, plain, r.handle)
	// Each key comes from a new sink, as after a restart.
	key := func(scope string, msgs ...weir.Message) string {
		_ = s.sink(t, webhook.Config{Scope: scope}).Write(t.Context(), msgs)
		seen := r.requests()
		return seen[len(seen)-1].Header.Get("Idempotency-Key")
	}
	message := func(origin byte, offset uint64, eventID string) weir.Message {
		return weir.Message{ID: weir.ID{Origin: weir.Origin{origin}, Offset: offset}, EventID: eventID, Body: []byte("{}")}
	}
	a, b, otherPartition := message(1, 0, ""), message(1, 1, ""), message(1, 0, "")
	otherPartition.ID.Partition = 1

	uuid := regexp.MustCompile(`^[0-9a-f]{8}-[0-9a-f]{4}-8[0-9a-f]{3}-[89ab][0-9a-f]{3}-[0-9a-f]{12}$`)
	seen := map[string]bool{}
	for i, key := range []string{
		key("", a), key("", b), key("", a, b), key("", b, a), key("", otherPartition), key("", message(2, 0, "")),
		key("", message(1, 0, "x")), key("", message(2, 0, "x")), key("", message(1, 0, "y")),
		key("orders", message(1, 0, "x")), key("users", message(1, 0, "x")), key("order", message(1, 0, "sx")),
		key("s", message(0, 0, "ab"), message(0, 0, "c")), key("s", message(0, 0, "a"), message(0, 0, "bc")),
		key("", message(1, 0, "é\r\n\x00"+strings.Repeat("x", 100_000))),
	} {
		if seen[key] || !uuid.MatchString(key) {
			t.Errorf("key %d, %q, is a repeat or malformed", i, key)
		}
		seen[key] = true
	}

	Equal(t, "an event sent twice", key("", message(1, 0, "x")), key("", message(1, 9, "x")))
	Equal(t, "an event in two logs of a scope", key("s", message(1, 0, "x")), key("s", message(2, 9, "x")))
	Equal(t, "with a body left out", key("", a, weir.Message{}, b), key("", a, b))
	Equal(t, "with no id", key("s", a, message(0, 0, "")), "")
	Equal(t, "with an event id in no scope", key("", message(0, 0, "x")), "")

	// An upgrade must not change the key of a request that is still being retried.
	SameList(t, "keys",
		[]string{key("", a), key("", message(1, 0, "x")), key("s", message(1, 0, "x"))},
		[]string{"7a4fcb29-21d7-847f-86c5-589c8c6d6d78", "6e4c1e73-c226-8c90-9a74-3acdb7eea7d5", "350f0cdb-596f-8a68-b8b8-fe5d0bdac5e2"})
}
