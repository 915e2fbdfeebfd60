package metrics

import (
	"time"

	"github.com/weirflow/weir/change"
	"github.com/weirflow/weir/connect/sqltable"
	"github.com/weirflow/weir/inbox"
)

// Feed records a database's change feed.
func Feed(r Recorder, s change.FeedStats) {
	r.Flag("weir_feed_live", "Whether it is following the database's log.", s.Live)
	if !s.CaughtUp.IsZero() {
		r.Gauge("weir_feed_lag_seconds", "Time since it was last known to have every change.", time.Since(s.CaughtUp).Seconds())
	}
	r.Counter("weir_feed_changes_total", "Changes read.", s.Changes)
	r.Counter("weir_feed_resets_total", "Times that changes may have been missed.", s.Resets)
	r.Counter("weir_feed_trimmed_total", "Changes that had columns left out for their size.", s.Trimmed)
}

// Table records a SQL sink. The fields are not named, since senders choose those.
func Table(r Recorder, s sqltable.Stats) {
	total := s.OtherUnmapped
	for _, n := range s.Unmapped {
		total += n
	}
	r.Counter("weir_table_unmapped_fields_total", "Fields of written events that no column took.", total)
}

// Inbox records an inbox.
func Inbox(r Recorder, s inbox.Stats) {
	r.Outcomes("weir_inbox_messages_total", "Messages given to the inbox.", map[string]uint64{"handled": s.Handled, "redelivered": s.Redelivered, "duplicate": s.Duplicates})
	r.Counter("weir_inbox_rollbacks_total", "Transactions undone.", s.Rollbacks)
}
