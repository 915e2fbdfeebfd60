package change

import (
	"context"
	"time"

	"github.com/weirflow/weir"
)

// FeedConfig describes a [Feed].
type FeedConfig struct {
	// URL is as for the database's sink. It leads straight to one server, with no pooler.
	URL string
	// Tables are those to follow, each as schema.table, or in MySQL database.table,
	// spelled as in the catalog and without quotes.
	Tables []string
	// Columns lists for a table the columns that every Old and New must have, such
	// as those in its cache keys. The primary key need not be listed. A table that
	// cannot give them is refused.
	Columns map[string][]string

	// Name tells the feed from others on its server. In PostgreSQL, the slot and the
	// publication are named after it. The default is "changes".
	Name string
	// Dir is where the feed keeps its position. It belongs to one feed, and is made
	// by the first Fetch.
	Dir string
	// Temporary, in place of Dir, keeps no position: each connection starts from that
	// moment, with a reset. Any number of temporary feeds may share a Name.
	Temporary bool

	// MaxEventBytes is the size at which an event's largest columns are left out,
	// other than its key and Columns. The default is 1 MiB.
	MaxEventBytes int
}

// A Feed is a source whose messages are events, in the order of their commits. It
// hands one out only when a new query on that server would see the change.
//
// The messages of one row share a [weir.Message.Key]. A [Truncate] or [Reset] is a
// barrier: it is fetched only when all before it is committed, and nothing after it
// is fetched until it is committed too.
//
// It connects on the first Fetch. When it loses its connection, Fetch returns the
// cause, and the next Fetch connects again once all that was fetched is committed.
type Feed interface {
	weir.Source
	// Tables returns the names of the tables that it follows.
	Tables() []string
	// Types returns those of a table's primary key and Columns, once the feed has begun to
	// follow it. A column that the feed has seen with different types is [Text].
	Types(table string) (_ Types, known bool)
	// CaughtUp returns a time by the local clock such that every change in the
	// server's log by then has been fetched and committed, or covered by a [Reset] that
	// has. While all is well it is less than a second ago, even if nothing changes.
	// It stands still while the feed is cut off or its consumer is stuck, and is zero
	// at first. It is cheap enough to call on every read of a cache.
	CaughtUp() time.Time
	// Sync waits until CaughtUp is later than the call: the feed is then following
	// the log, and every earlier change has been dealt with. Something else must be
	// fetching and committing. If ctx ends first, the error says why the feed is down.
	Sync(ctx context.Context) error
	Stats() FeedStats
	// Close disconnects. The position stays, and so does what the server keeps for it.
	Close() error
}

// FeedStats is a snapshot of a [Feed].
type FeedStats struct {
	// Live says that the feed is connected and following the log.
	Live bool
	// CaughtUp is as the method of [Feed] returns it.
	CaughtUp time.Time
	// Changes and Resets count the events read. Trimmed counts the changes that had
	// columns left out for their size.
	Changes, Resets, Trimmed uint64
	// LastReset is the table and the reason of the latest reset.
	LastReset string
}
