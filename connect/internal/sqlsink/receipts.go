package sqlsink

import (
	"encoding/binary"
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

func blockOf(id weir.ID) weir.ID {
	id.Offset -= id.Offset % blockSize
	return id
}

// A span is some messages of one block.
type span struct {
	first, last weir.ID
	offsets     []byte
}

func idsOf(msgs []weir.Message) []weir.ID {
	ids := make([]weir.ID, len(msgs))
	for i := range msgs {
		ids[i] = msgs[i].ID
	}
	return ids
}

// spansOf returns ids by block, and the text of those that are unplaced.
func spansOf(ids []weir.ID) (spans map[weir.ID]*span, unplaced []string) {
	spans = map[weir.ID]*span{}
	for _, id := range ids {
		if id.Partition == weir.Unplaced {
			unplaced = append(unplaced, id.String())
			continue
		}
		s := spans[blockOf(id)]
		if s == nil {
			s = &span{first: id, last: id}
			spans[blockOf(id)] = s
		}
		s.first.Offset, s.last.Offset = min(s.first.Offset, id.Offset), max(s.last.Offset, id.Offset)
		s.offsets = binary.BigEndian.AppendUint16(s.offsets, uint16(id.Offset%blockSize))
	}
	return spans, unplaced
}

// addReceipts records that these messages are in the table.
func (g *ledger) addReceipts(ids []weir.ID, expires int64) error {
	type receipt struct{ id, offsets, last string }
	spans, unplaced := spansOf(ids)
	all := make([]receipt, 0, len(spans)+len(unplaced))
	for _, s := range spans {
		last := s.last.String()
		all = append(all, receipt{"+" + last + "+" + strconv.FormatUint(rand.Uint64(), 36), hex.EncodeToString(s.offsets), last})
	}
	for _, id := range unplaced {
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

// receipts returns those of msgs, and perhaps of their neighbours.
func (g *ledger) receipts(msgs []weir.Message) (receipts, error) {
	found, naming := receipts{}, strconv.FormatInt(g.layout.naming, 10)
	spans, unplaced := spansOf(idsOf(msgs))
	for i, id := range unplaced {
		unplaced[i] = "+" + id
	}
	for chunk := range slices.Chunk(unplaced, idsAtOnce) {
		rows, err := g.tx.Query(g.layout.dialect.build(`SELECT message, digest FROM weir_ledger WHERE scope = ? AND id`, g.scope).in(chunk).done())
		if err != nil {
			return nil, err
		}
		for _, row := range rows {
			id, err := weir.ParseID(row[0])
			if err != nil {
				return nil, err
			}
			found[id] = row[1] != naming
		}
	}
	for block, s := range spans {
		id := block
		id.Offset += blockSize - 1
		rows, err := g.tx.Query(g.layout.dialect.statement(`SELECT offsets, digest FROM weir_ledger WHERE scope = ? AND id > ? AND id < ?`,
			g.scope, "+"+s.first.String(), "+"+id.String()+","))
		if err != nil {
			return nil, err
		}
		for _, row := range rows {
			offsets, err := hex.DecodeString(row[0])
			if err != nil {
				return nil, err
			}
			for ; len(offsets) >= 2; offsets = offsets[2:] {
				if id.Offset = block.Offset + uint64(binary.BigEndian.Uint16(offsets)); s.first.Offset <= id.Offset && id.Offset <= s.last.Offset {
					found[id] = row[1] != naming
				}
			}
		}
	}
	return found, nil
}

// renamed returns the messages of a keyed table whose rows are under other ids than
// they would be given now. A row that is under its message's own ID is its own receipt.
func (g *ledger) renamed(msgs []weir.Message) (receipts, error) {
	renamed, err := g.receipts(msgs)
	if err != nil || !HasEventIDs(msgs) {
		return renamed, err
	}
	l, plain := g.layout, map[string]bool{}
	id := l.columns[l.table.index("id")]
	search := "SELECT " + id + " FROM " + l.table.Name + " WHERE " + id
	var searches []*builder
	spans, unplaced := spansOf(idsOf(msgs))
	for _, s := range spans {
		searches = append(searches, l.dialect.build(search).add(" BETWEEN ? AND ?", s.first.String(), s.last.String()))
	}
	for chunk := range slices.Chunk(unplaced, idsAtOnce) {
		searches = append(searches, l.dialect.build(search).in(chunk))
	}
	for _, search := range searches {
		rows, err := g.tx.Query(search.done())
		if err != nil {
			return nil, err
		}
		for _, row := range rows {
			plain[row[0]] = true
		}
	}
	for i := 0; i < len(msgs) && len(plain) > 0; i++ {
		if plain[msgs[i].ID.String()] {
			renamed[msgs[i].ID] = true
		}
	}
	return renamed, nil
}
