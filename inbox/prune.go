package inbox

import (
	"context"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/weirflow/weir"
)

const (
	pruneEvery = time.Minute
	// pruneLimit is more than a transaction adds, so that pruning catches up.
	pruneLimit = 3 * maxShared
)

// A note is a record that only names a message: its id is a prefix and the text of the
// message's ID. Pruning leaves one for each log's horizon, so those never run out. A
// message that repeats another's id has one too, to raise the horizon in its turn.
const horizonPrefix, repeatPrefix = "p:", "r:"

func notes(prefix string, of []record) (notes []record) {
	for _, r := range of {
		if logOf(r.message) != "" {
			notes = append(notes, record{id: prefix + r.message, message: r.message})
		}
	}
	return notes
}

// horizons holds, for each log, the last message whose record has been pruned. Of that
// message and those before it, a missing record proves nothing.
type horizons map[string]string

func (h horizons) hide(r record) bool { return r.message <= h[logOf(r.message)] }

var noMessage, unplacedLog = weir.ID{}.String(), "-" + strconv.Itoa(weir.Unplaced) + "-"

// logOf returns the text of a message's ID up to its offset, or "" if it is of no log.
func logOf(message string) string {
	log := message[:strings.LastIndexByte(message, '-')+1]
	if message == noMessage || strings.HasSuffix(log, unplacedLog) {
		return ""
	}
	return log
}

// byLog keeps the first of each log's records by an order of their messages.
func byLog(records []record, before func(a, b string) bool) []record {
	kept := map[string]record{}
	for _, r := range records {
		log := logOf(r.message)
		if first, ok := kept[log]; log != "" && (!ok || before(r.message, first.message)) {
			kept[log] = r
		}
	}
	return slices.Collect(maps.Values(kept))
}

// horizons returns those that bear on records. It must follow their claim, to see the
// work of a pruner that the claim waited for.
func (s *store[T]) horizons(ctx context.Context, tx Tx[T], records []record) (horizons, error) {
	var id string
	h := horizons{}
	for _, r := range byLog(records, func(a, b string) bool { return a < b }) {
		log := logOf(r.message)
		between := []any{s.consumer, horizonPrefix + r.message, horizonPrefix + log + "~"}
		if err := tx.Query(ctx, s.sql.horizon, between, []any{&id}, func() { h[log] = id[len(horizonPrefix):] }); err != nil {
			return nil, err
		}
	}
	return h, nil
}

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
		last := byLog(records, func(a, b string) bool { return a > b })
		if _, err := s.insert(ctx, c, consumer, notes(horizonPrefix, last), c.expires); err != nil {
			return err
		}
	}
	if count == pruneLimit {
		s.nextPrune.Store(0)
	}
	return nil
}
