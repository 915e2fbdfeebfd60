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

// A receiptKind is in the column received. Those from repeatTrace on are traces: they
// say only that their messages have been dealt with, and are not to be taken for new.
type receiptKind int64

const (
	keyedReceipt receiptKind = iota // Its table needs no trace to know a message again.
	ownReceipt
	repeatTrace // Of messages that made no write, since another had their id.
	prunedTrace // What the pruning of the two above leaves.
)

// addReceipts records that these messages are in the table.
func (g *ledger) addReceipts(ids []weir.ID, expires int64) error {
	kind := ownReceipt
	if g.layout.keyed {
		kind = keyedReceipt
	}
	_, err := g.tx.Exec(g.insertReceipts(kind, g.scope, setOf(slices.Values(ids)), expires)...)
	return err
}

func (g *ledger) insertReceipts(kind receiptKind, scope int64, set *idSet, expires int64) (statements []Statement) {
	type receipt struct{ id, offsets, last string }
	all := make([]receipt, 0, len(set.blocks)+len(set.unplaced))
	for _, b := range set.blocks {
		last := b.last.String()
		all = append(all, receipt{"+" + last + "+" + strconv.FormatUint(rand.Uint64(), 36), hex.EncodeToString(b.offsets()), last})
	}
	for _, id := range set.unplaced {
		all = append(all, receipt{id: "+" + id, last: id})
	}
	for chunk := range slices.Chunk(all, idsAtOnce) {
		b, lead := g.layout.dialect.build(`INSERT INTO weir_ledger (scope, id, expires, offsets, message, digest, received)`), " VALUES"
		for _, r := range chunk {
			b.add(lead+` (?, ?, ?, ?, ?, ?, ?)`, scope, r.id, expires, r.offsets, r.last, g.layout.naming, int64(kind))
			lead = ","
		}
		statements = append(statements, b.add(g.layout.dialect.OrNothing).done())
	}
	return statements
}

// receipts are those that a search has found.
type receipts struct {
	// renamed has the messages that were written, and says of each whether that was
	// under another naming.
	renamed map[weir.ID]bool
	traced  map[weir.ID]bool
}

func (r receipts) cover(id weir.ID) bool {
	_, ok := r.renamed[id]
	return ok
}

// receipts returns those of set, or only the ones under another naming.
func (g *ledger) receipts(set *idSet, onlyRenamed bool) (receipts, error) {
	const search = `SELECT message, offsets, digest, received FROM weir_ledger WHERE `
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
		return receipts{}, err
	}

	found, naming := receipts{map[weir.ID]bool{}, map[weir.ID]bool{}}, strconv.FormatInt(g.layout.naming, 10)
	for _, row := range rows {
		id, offsets, err := parseReceipt(row[0], row[1])
		if err != nil {
			return receipts{}, err
		}
		into, value := found.renamed, row[2] != naming
		if kind, _ := strconv.Atoi(row[3]); receiptKind(kind) >= repeatTrace { // The column is an integer.
			into, value = found.traced, true
		}
		if id.Partition == weir.Unplaced {
			into[id] = value
		} else if b := set.blocks[blockOf(id)]; b != nil {
			for id := range idsIn(id, offsets) {
				if b.has(id) {
					into[id] = value
				}
			}
		}
	}
	return found, nil
}

func parseReceipt(message, hexOffsets string) (last weir.ID, offsets []byte, err error) {
	if last, err = weir.ParseID(message); err == nil {
		offsets, err = hex.DecodeString(hexOffsets)
	}
	return last, offsets, err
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
			found.renamed[id] = true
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
