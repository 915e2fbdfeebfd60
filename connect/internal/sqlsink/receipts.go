package sqlsink

import (
	"encoding/hex"
	"math/rand/v2"
	"slices"
	"strconv"

	"github.com/weirflow/weir"
)

// A receipt says which messages one write put in the table, from one block of a log.
// Rows and entries go by event id, so it alone knows a message again after a change
// in where ids come from. For a keyed table it also tells a redelivery from a
// duplicate, at a fraction of the cost of entries.
//
// It is a row of weir_ledger. Its id is a plus sign, the text of its last message's
// ID and a random number, so that a search for new messages meets no receipts. Its
// offsets count from the start of the block, in four hex digits each. Its digest is
// the sink's naming.
//
// An unplaced message has no neighbours to share with. Its receipt's id is a plus
// sign and its ID alone, so that one statement finds those of a whole batch.
const blockSize = 4096

// addReceipts records that these messages are in the table.
func (g *ledger) addReceipts(ids []weir.ID, expires int64) error {
	type receipt struct{ id, offsets, last string }
	set := setOf(slices.Values(ids))
	all := make([]receipt, 0, len(set.blocks)+len(set.unplaced))
	for _, b := range set.blocks {
		last := b.last.String()
		all = append(all, receipt{"+" + last + "+" + strconv.FormatUint(rand.Uint64(), 36), hex.EncodeToString(b.offsets()), last})
	}
	for _, id := range set.unplaced {
		all = append(all, receipt{id: "+" + id, last: id})
	}
	var statements []Statement
	for chunk := range slices.Chunk(all, idsAtOnce) {
		b, lead := g.layout.dialect.build(`INSERT INTO weir_ledger (scope, id, expires, offsets, message, latest, digest, received)`), " VALUES"
		for _, r := range chunk {
			b.add(lead+` (?, ?, ?, ?, ?, '', ?, 0)`, g.scope, r.id, expires, r.offsets, r.last, g.layout.naming)
			lead = ","
		}
		statements = append(statements, b.add(g.layout.dialect.OrNothing).done())
	}
	_, err := g.tx.Exec(statements...)
	return err
}

// receipts holds the messages that have one, and says of each whether it was
// written under another naming.
type receipts map[weir.ID]bool

func (r receipts) cover(id weir.ID) bool {
	_, ok := r[id]
	return ok
}

// receipts returns those of set, or only the ones under another naming.
func (g *ledger) receipts(set idSet, onlyRenamed bool) (receipts, error) {
	const search = `SELECT message, offsets, digest FROM weir_ledger WHERE `
	d := g.layout.dialect
	var searches []*builder
	for first, last := range set.ranges() {
		last.Offset |= blockSize - 1
		searches = append(searches, d.build(search+`scope = ? AND id BETWEEN ? AND ?`, g.scope, "+"+first.String(), "+"+last.String()+","))
	}
	for chunk := range slices.Chunk(set.unplaced, idsAtOnce) {
		ids := make([]string, len(chunk))
		for i, id := range chunk {
			ids[i] = "+" + id
		}
		searches = append(searches, d.byIDs(search, g.scope, ids))
	}
	for i := 0; onlyRenamed && i < len(searches); i++ {
		searches[i].add(` AND digest <> ?`, g.layout.naming)
	}
	rows, err := g.queryAll(searches)
	if err != nil {
		return nil, err
	}

	found, naming := receipts{}, strconv.FormatInt(g.layout.naming, 10)
	for _, row := range rows {
		id, err := weir.ParseID(row[0])
		if err != nil {
			return nil, err
		}
		offsets, err := hex.DecodeString(row[1])
		if err != nil {
			return nil, err
		}
		if id.Partition == weir.Unplaced {
			found[id] = row[2] != naming
		} else if b := set.blocks[blockOf(id)]; b != nil {
			for id := range b.among(offsets) {
				found[id] = row[2] != naming
			}
		}
	}
	return found, nil
}

// keyedReceipts is receipts for a keyed table, where a row that is under its message's
// own ID is its own receipt.
func (g *ledger) keyedReceipts(msgs []weir.Message, onlyRenamed bool) (receipts, error) {
	set := setOf(idsOf(msgs))
	found, err := g.receipts(set, onlyRenamed)
	if err != nil || !HasEventIDs(msgs) {
		return found, err
	}
	l := g.layout
	id := l.columns[l.table.index("id")]
	search := "SELECT " + id + " FROM " + l.table.Name + " WHERE " + id
	var searches []*builder
	for first, last := range set.ranges() {
		searches = append(searches, l.dialect.build(search).add(" BETWEEN ? AND ?", first.String(), last.String()))
	}
	for chunk := range slices.Chunk(set.unplaced, idsAtOnce) {
		searches = append(searches, l.dialect.build(search).in(chunk))
	}
	rows, err := g.queryAll(searches)
	for _, row := range rows {
		if id, err := weir.ParseID(row[0]); err == nil { // Any other text is an event's id.
			found[id] = true
		}
	}
	return found, err
}

func (g *ledger) queryAll(searches []*builder) (all [][]string, err error) {
	for _, search := range searches {
		rows, err := g.tx.Query(search.done())
		if err != nil {
			return nil, err
		}
		all = append(all, rows...)
	}
	return all, nil
}
