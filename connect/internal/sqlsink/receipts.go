package sqlsink

import (
	"encoding/binary"
	"encoding/hex"
	"math/rand/v2"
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

// spansOf returns ids by block.
func spansOf(ids []weir.ID) map[weir.ID]*span {
	spans := map[weir.ID]*span{}
	for _, id := range ids {
		s := spans[blockOf(id)]
		if s == nil {
			s = &span{first: id, last: id}
			spans[blockOf(id)] = s
		}
		s.first.Offset, s.last.Offset = min(s.first.Offset, id.Offset), max(s.last.Offset, id.Offset)
		s.offsets = binary.BigEndian.AppendUint16(s.offsets, uint16(id.Offset%blockSize))
	}
	return spans
}

// addReceipts records that these messages are in the table.
func (g *ledger) addReceipts(ids []weir.ID, expires int64) error {
	var statements []Statement
	for _, s := range spansOf(ids) {
		last := s.last.String()
		statements = append(statements, g.layout.dialect.statement(
			`INSERT INTO weir_ledger (scope, id, expires, offsets, message, latest, digest, received) VALUES (?, ?, ?, ?, ?, '', ?, 0)`,
			g.scope, "+"+last+"+"+strconv.FormatUint(rand.Uint64(), 36), expires, hex.EncodeToString(s.offsets), last, g.layout.naming))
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
	for block, s := range spansOf(idsOf(msgs)) {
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
func (g *ledger) renamed(msgs []weir.Message) (map[weir.ID]bool, error) {
	renamed, err := g.receipts(msgs)
	if err != nil || !HasEventIDs(msgs) {
		return renamed, err
	}
	l, plain := g.layout, map[string]bool{}
	id := l.columns[l.table.index("id")]
	for _, s := range spansOf(idsOf(msgs)) {
		rows, err := g.tx.Query(l.dialect.build("SELECT "+id+" FROM "+l.table.Name+" WHERE "+id).add(" BETWEEN ? AND ?", s.first.String(), s.last.String()).done())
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
