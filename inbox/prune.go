package inbox

import (
	"context"
	"strings"
	"time"
)

const (
	pruneEvery = time.Minute
	// pruneLimit is more than a transaction adds, so that pruning catches up.
	pruneLimit = 3 * maxShared
	// spanWindows is for how many windows a span lasts. It cannot be for ever, since some
	// logs have a gap after every message.
	spanWindows = 12
)

// pruneIfDue deletes expired records of any consumer.
func (s *store[T]) pruneIfDue(ctx context.Context, c *claim[T], now time.Time) error {
	due := s.nextPrune.Load()
	if now.Unix() < due || !s.nextPrune.CompareAndSwap(due, now.Add(pruneEvery).Unix()) {
		return nil
	}
	var consumer string
	var r record
	pruned, count := map[string][]record{}, 0
	err := c.Query(ctx, s.sql.prune, []any{now.Unix(), pruneLimit}, []any{&consumer, &r.id, &r.message}, func() {
		pruned[consumer], count = append(pruned[consumer], r), count+1
	})
	if err != nil {
		return err
	}
	for consumer, records := range pruned {
		if err := s.execFor(ctx, c, s.sql.forget, consumer, records); err != nil {
			return err
		}
		for _, log := range byLog(records) {
			if err := s.leave(ctx, c, consumer, log); err != nil {
				return err
			}
		}
	}
	if count == pruneLimit {
		s.nextPrune.Store(0)
	}
	return nil
}

// leave notes what was pruned of one log. Records join the spans that they touch, and
// spans raise the horizon.
func (s *store[T]) leave(ctx context.Context, c *claim[T], consumer string, pruned []placed) error {
	var added []span
	var horizon []record
	for _, p := range pruned {
		if strings.HasPrefix(p.id, spanPrefix) || strings.HasPrefix(p.id, horizonPrefix) {
			horizon = []record{p.record}
		} else {
			added = append(added, span{p.at, p.at.Offset})
		}
	}
	fresh, stale := notes(horizonPrefix, horizon), []record(nil)
	if len(added) > 0 {
		from := added[0].last
		from.Offset = max(from.Offset, 1) - 1
		near, _, err := s.spans(ctx, c, consumer, from, added[len(added)-1].last.Offset+1)
		if err != nil {
			return err
		}
		joined := join(append(added, near...))
		fresh, stale = append(fresh, recordsOf(joined, near)...), recordsOf(near, joined)
	}
	for _, r := range stale {
		if err := c.Exec(ctx, s.sql.remove, consumer, r.id); err != nil {
			return err
		}
	}
	_, err := s.insert(ctx, c, consumer, fresh, c.expires+(spanWindows-1)*int64(s.window/time.Second))
	return err
}
