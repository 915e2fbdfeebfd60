package pgfeed

import (
	"context"
	"slices"

	"github.com/weirflow/weir/connect/internal/feed"
)

// A snapshot says which transactions a query would see. A commit reaches the log,
// and so the feed, before the server marks it as ended: a cache that was invalidated
// in between could load the old row again.
type snapshot struct {
	taken   bool
	next    uint32 // the first transaction after all that have ended
	running []uint32
}

func (s *snapshot) sees(xid uint32) bool {
	return s.taken && int32(xid-s.next) < 0 && !slices.Contains(s.running, xid) // IDs wrap around.
}

// awaitVisible returns once a committed transaction is visible. One snapshot serves
// for all that had ended by then, so a feed that is behind rarely asks.
func (s *session) awaitVisible(ctx context.Context, last *snapshot, xid uint32) error {
	if last.sees(xid) {
		return nil
	}
	return feed.Poll(ctx, func() (bool, error) {
		err := s.ask(ctx, `SELECT pg_snapshot_xmax(s)::xid, ARRAY(SELECT pg_snapshot_xip(s)::xid) FROM pg_current_snapshot() s`, nil, &last.next, &last.running)
		last.taken = err == nil
		return last.sees(xid), err
	})
}

// awaitWriters returns once the transactions that are now writing to the tables have
// ended. What they wrote before the table was published, or the slot made, will not
// be in the feed, so a reset must come after it.
func (s *session) awaitWriters(ctx context.Context, tables []string) error {
	var relations []uint32
	for _, name := range tables {
		for _, r := range s.catalog.tables[name] {
			relations = append(relations, r.OID)
		}
	}
	var writers []string
	return feed.Poll(ctx, func() (bool, error) {
		err := s.ask(ctx, `SELECT array_agg(virtualtransaction) FROM pg_locks
			WHERE database = (SELECT oid FROM pg_database WHERE datname = current_database()) AND relation = ANY ($1) AND granted
			AND mode IN ('RowExclusiveLock', 'AccessExclusiveLock') AND ($2::text[] IS NULL OR virtualtransaction = ANY ($2))`,
			[]any{relations, writers}, &writers)
		return len(writers) == 0, err
	})
}
