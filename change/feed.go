package change

import (
	"time"

	"github.com/weirflow/weir"
)

// A Feed is a source whose messages are events, in the order of their commits. It
// hands one out only when a new query on that server would see the change.
//
// The messages of one row share a [weir.Message.Key]. A [Truncate] or [Reset] is a
// barrier: it is fetched only when all before it is committed, and nothing after it
// is fetched until it is committed too.
type Feed interface {
	weir.Source
	// Tables returns the names of the tables that it follows.
	Tables() []string
	// CaughtUp returns a time by the local clock such that every change in the
	// server's log by then has been fetched and committed, or covered by a [Reset] that
	// has. While all is well it is less than a second ago, even if nothing changes.
	// It stands still while the feed is cut off or its consumer is stuck, and is zero
	// at first. It is cheap enough to call on every read of a cache.
	CaughtUp() time.Time
}
