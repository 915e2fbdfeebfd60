package sqlsink

import (
	"errors"

	"github.com/weirflow/weir"
)

// ErrIgnored is why a row is rejected that was taken, and is not there.
var ErrIgnored = errors.New("a trigger or a conflict clause of the table kept the row out, or changed its id")

// HasEventIDs reports whether any of msgs has one.
func HasEventIDs(msgs []weir.Message) bool {
	for i := range msgs {
		if msgs[i].EventID != "" {
			return true
		}
	}
	return false
}

// insertEvents inserts into a keyed table, and checks that a retry would find each row.
func (l *layout) insertEvents(tx Tx, msgs []weir.Message) error {
	if len(msgs) == 0 {
		return nil
	}
	skipped, err := tx.InsertEvents(l.table, l.stream, msgs)
	if err != nil {
		return err
	}
	if !l.table.Guarded {
		msgs = pick(msgs, skipped)
	}
	return l.readBack(tx, msgs, noColumn, func(string) {})
}

// insertOnce is insertEvents for a table that has been given EventIDs, which its own
// index keeps to one row each. It returns the outcomes.
func (l *layout) insertOnce(g *ledger, msgs []weir.Message, expires int64) (weir.Outcomes, error) {
	found, err := g.keyedReceipts(msgs, true)
	if err != nil {
		return nil, err
	}
	if len(found.renamed) == 0 && !HasEventIDs(msgs) {
		return nil, l.insertEvents(g.tx, msgs)
	}
	var repeats []int
	firsts := make([]int, 0, len(msgs))
	seen := make(map[string]struct{}, len(msgs))
	for i := range msgs {
		switch _, repeat := seen[msgs[i].EventID]; {
		case found.renamed[msgs[i].ID]:
		case repeat && msgs[i].EventID != "":
			repeats = append(repeats, i)
		default:
			firsts, seen[msgs[i].EventID] = append(firsts, i), struct{}{}
		}
	}
	offered := pick(msgs, firsts)
	skipped, err := g.tx.InsertEvents(l.table, l.stream, offered)
	if err == nil && l.table.Guarded {
		err = l.readBack(g.tx, offered, noColumn, func(string) {})
	}
	if err != nil {
		return nil, err
	}
	inserted := make([]weir.ID, 0, len(firsts))
	for n, i := range firsts {
		if len(skipped) > 0 && skipped[0] == n {
			repeats, skipped = append(repeats, i), skipped[1:]
		} else if msgs[i].EventID != "" {
			inserted = append(inserted, msgs[i].ID)
		}
	}
	if err := g.addReceipts(inserted, expires); err != nil {
		return nil, err
	}

	repeated := pick(msgs, repeats)
	var same []bool
	err = l.readBack(g.tx, repeated, l.columns[l.table.index("body")], func(body string) {
		same = append(same, body == string(repeated[len(same)].Body))
	})
	if err != nil {
		return nil, err
	}
	// These are read after the insert, to have those of a writer that it waited for.
	written, err := g.receipts(setOf(idsOf(repeated)), false)
	if err != nil {
		return nil, err
	}
	outcomes := make(weir.Outcomes, len(msgs))
	for n, i := range repeats {
		switch {
		case msgs[i].EventID == "", written.cover(msgs[i].ID):
		case same[n]:
			outcomes[i] = weir.ErrDuplicate
		default:
			outcomes[i] = errOtherBody(&msgs[i])
		}
	}
	return outcomes, nil
}

// noColumn is for reading back only to see that the rows are there.
const noColumn = "''"

// readBack yields a column of each message's row in turn, and rejects msgs if one has no row.
func (l *layout) readBack(tx Tx, msgs []weir.Message, column string, yield func(string)) error {
	id := l.columns[l.table.index("id")]
	for _, chunk := range Chunks(msgs) {
		ids, _, _ := l.dialect.EventColumns(l.stream, chunk)
		rows, err := tx.Query(l.dialect.build("SELECT " + id + ", " + column + " FROM " + l.table.Name + " WHERE " + id).in(ids).done())
		if err != nil {
			return err
		}
		stored := make(map[string]string, len(rows))
		for _, r := range rows {
			stored[r[0]] = r[1]
		}
		for _, id := range ids {
			value, ok := stored[id]
			if !ok {
				return weir.Reject(ErrIgnored)
			}
			yield(value)
		}
	}
	return nil
}

func pick[T any](all []T, indexes []int) []T {
	picked := make([]T, len(indexes))
	for n, i := range indexes {
		picked[n] = all[i]
	}
	return picked
}
