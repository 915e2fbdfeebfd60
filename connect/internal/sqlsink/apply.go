package sqlsink

import (
	"errors"
	"slices"

	"github.com/weirflow/weir"
)

var errIgnored = errors.New("a trigger, a conflict clause or another unique index of the table kept the row out")

// apply makes the plan's writes. Under upsert, the first for each id updates its
// row or else inserts it, and the others then have a row to update.
func (p *plan) apply(tx Tx) error {
	if !p.upsert {
		return p.insert(tx, p.writes)
	}
	var first, later []write
	seen := map[string]bool{}
	for _, w := range p.writes {
		if id := p.entries[w.index].ID; p.replaces(w.index) && seen[id] {
			later = append(later, w)
		} else {
			first, seen[id] = append(first, w), true
		}
	}
	missing, err := p.update(tx, first)
	if err != nil {
		return err
	}
	if err := p.insert(tx, missing); err != nil {
		return err
	}
	if missing, err = p.update(tx, later); err != nil {
		return err
	}
	if slices.ContainsFunc(missing, func(w write) bool { return !w.again }) {
		return weir.Reject(errIgnored)
	}
	return nil
}

// update returns the writes that did not change a row.
func (p *plan) update(tx Tx, writes []write) (missing []write, err error) {
	tries := func(w write) bool { return p.replaces(w.index) && !w.again }
	var rows []row
	for _, w := range writes {
		if tries(w) {
			rows = append(rows, p.rows[w.index])
		}
	}
	found, err := p.layout.update(tx, rows)
	if err != nil {
		return nil, err
	}
	for _, w := range writes {
		if !tries(w) || found[0] == 0 {
			missing = append(missing, w)
		}
		if tries(w) {
			found = found[1:]
		}
	}
	return missing, nil
}

func (p *plan) insert(tx Tx, writes []write) error {
	if !p.layout.keyed {
		rows := make([]row, len(writes))
		for i, w := range writes {
			rows[i] = p.rows[w.index]
		}
		return p.layout.insert(tx, rows)
	}
	msgs := make([]weir.Message, len(writes))
	for i, w := range writes {
		msgs[i] = p.msgs[w.index]
	}
	// An id that is new to the ledger may have outlived its entry in the table.
	return p.layout.insertEvents(tx, msgs, func(i int) bool { return msgs[i].EventID != "" && !writes[i].again })
}

// insertEvents inserts into a keyed table. If that passes over some rows, it checks
// that they are there, and with the same body where compare says so.
func (l *layout) insertEvents(tx Tx, msgs []weir.Message, compare func(i int) bool) error {
	if len(msgs) == 0 {
		return nil
	}
	if all, err := tx.InsertEvents(l.table, l.stream, msgs); all || err != nil {
		return err
	}
	start := 0
	for chunk := range Chunks(msgs) {
		ids, body := make([]string, len(chunk)), "''"
		for i := range chunk {
			if ids[i] = string(AppendID(nil, l.stream, &chunk[i])); compare(start + i) {
				body = l.columns[l.table.index("body")]
			}
		}
		id := l.columns[l.match]
		rows, err := tx.Query(l.dialect.build("SELECT " + id + ", " + body + " FROM " + l.table.Name + " WHERE " + id).in(ids).done())
		if err != nil {
			return err
		}
		bodies := make(map[string]string, len(rows))
		for _, r := range rows {
			bodies[r[0]] = r[1]
		}
		for i := range chunk {
			if stored, ok := bodies[ids[i]]; !ok {
				return weir.Reject(errIgnored)
			} else if compare(start+i) && stored != Borrow(chunk[i].Body) {
				return errOtherBody(&chunk[i])
			}
		}
		start += len(chunk)
	}
	return nil
}
