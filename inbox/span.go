package inbox

import (
	"cmp"
	"context"
	"slices"
	"strconv"
	"strings"

	"github.com/weirflow/weir"
)

// A note is a record that stands for no id: its own begins with a prefix and the text of
// a message's ID.
const (
	// A message that repeats another's id has a note. That counts as a span of one even
	// before it is pruned, since another pruner may take the id's record first.
	repeatPrefix = "r:"
	// A span's note names its last message, and ends with its first offset. The gaps
	// between spans are messages that have had no effect, such as dead letters.
	spanPrefix = "s:"
	// A horizon is what is left of expired spans: any message up to it may have had its
	// effect. Pruning one leaves another.
	horizonPrefix = "p:"
)

func notes(prefix string, of []record) (notes []record) {
	for _, log := range byLog(of) {
		for _, p := range log {
			notes = append(notes, record{id: prefix + p.message, message: p.message})
		}
	}
	return notes
}

type placed struct {
	record
	at weir.ID
}

// byLog returns the records of each log in its order, and leaves out those of none.
func byLog(records []record) map[weir.ID][]placed {
	logs := map[weir.ID][]placed{}
	for _, r := range records {
		if at, err := weir.ParseID(r.message); err == nil && at != (weir.ID{}) && at.Partition != weir.Unplaced {
			log := weir.ID{Origin: at.Origin, Partition: at.Partition}
			logs[log] = append(logs[log], placed{r, at})
		}
	}
	for _, log := range logs {
		slices.SortFunc(log, func(a, b placed) int { return cmp.Compare(a.at.Offset, b.at.Offset) })
	}
	return logs
}

// neighbours is byLog with each log cut at its wide gaps. Between a parked message and a
// fresh one can lie the notes of a whole window, which are not worth reading.
func neighbours(records []record) (groups [][]placed) {
	const wideGap = 1 << 14
	for _, log := range byLog(records) {
		start := 0
		for end := 1; end <= len(log); end++ {
			if end == len(log) || log[end].at.Offset-log[end-1].at.Offset > wideGap {
				groups, start = append(groups, log[start:end]), end
			}
		}
	}
	return groups
}

// A span is a run of a log's messages whose records have all been pruned.
type span struct {
	last  weir.ID
	first uint64
}

// join makes one of any spans of a log that touch.
func join(spans []span) (joined []span) {
	slices.SortFunc(spans, func(a, b span) int { return cmp.Compare(a.first, b.first) })
	for _, s := range spans {
		if n := len(joined) - 1; n >= 0 && s.first <= joined[n].last.Offset+1 {
			joined[n].last.Offset = max(joined[n].last.Offset, s.last.Offset)
		} else {
			joined = append(joined, s)
		}
	}
	return joined
}

// recordsOf returns the notes of the spans that are not among others.
func recordsOf(spans, others []span) (records []record) {
	known := make(map[span]bool, len(others))
	for _, s := range others {
		known[s] = true
	}
	for _, s := range spans {
		if last := s.last.String(); !known[s] {
			records = append(records, record{id: spanPrefix + last + ":" + strconv.FormatUint(s.first, 16), message: last})
		}
	}
	return records
}

// spans returns at least those that have a message between from and an offset, and the
// text of the horizon if from is not past it.
func (s *store[T]) spans(ctx context.Context, tx Tx[T], consumer string, from weir.ID, to uint64) (spans []span, horizon string, _ error) {
	low, high := from.String(), weir.ID{Origin: from.Origin, Partition: from.Partition, Offset: to}.String()
	end := low[:strings.LastIndexByte(low, '-')+1] + "~"
	var id string
	err := tx.Query(ctx, s.sql.spans, []any{
		consumer, repeatPrefix + low, repeatPrefix + high,
		consumer, spanPrefix + low, spanPrefix + high,
		consumer, spanPrefix + high, spanPrefix + end,
		consumer, horizonPrefix + low, horizonPrefix + end,
	}, []any{&id}, func() {
		text, firstText, _ := strings.Cut(id[len(spanPrefix):], ":")
		last, _ := weir.ParseID(text) // Both are as this package wrote them.
		first, _ := strconv.ParseUint(firstText, 16, 64)
		switch id[:len(spanPrefix)] {
		case horizonPrefix:
			horizon = text
		case repeatPrefix:
			spans = append(spans, span{last, last.Offset})
		default:
			spans = append(spans, span{last, first})
		}
	})
	return spans, horizon, err
}

// forgotten returns the messages of which a missing record proves nothing. It must follow
// their claim, to see the work of a pruner that the claim waited for.
func (s *store[T]) forgotten(ctx context.Context, tx Tx[T], records []record) (map[string]bool, error) {
	forgotten := map[string]bool{}
	for _, group := range neighbours(records) {
		spans, horizon, err := s.spans(ctx, tx, s.consumer, group[0].at, group[len(group)-1].at.Offset)
		if err != nil {
			return nil, err
		}
		for _, p := range group {
			covers := func(s span) bool { return s.first <= p.at.Offset && p.at.Offset <= s.last.Offset }
			if p.message <= horizon || slices.ContainsFunc(spans, covers) {
				forgotten[p.message] = true
			}
		}
	}
	return forgotten, nil
}
