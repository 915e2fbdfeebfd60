package sqlsink

import (
	"slices"

	"github.com/weirflow/weir"
)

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
		return weir.Reject(ErrIgnored)
	}
	return nil
}

// update returns the writes that did not change a row.
func (p *plan) update(tx Tx, writes []write) (missing []write, err error) {
	var rows []row
	for _, w := range writes {
		if w.novel && p.replaces(w.index) {
			rows = append(rows, p.rows[w.index])
		}
	}
	// One search spares new ids an update each.
	hasNovel, err := p.layout.hasAny(tx, rows)
	if err != nil {
		return nil, err
	}
	tries := func(w write) bool { return p.replaces(w.index) && !w.again && (hasNovel || !w.novel) }
	rows = rows[:0]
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
	return p.layout.insertEvents(tx, msgs)
}
