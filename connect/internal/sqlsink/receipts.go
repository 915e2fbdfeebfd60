package sqlsink

import (
	"encoding/binary"
	"encoding/hex"
	"math/rand/v2"
	"strconv"

	"github.com/weirflow/weir"
)

// A keyed table knows which events it has, but not which message brought each, and
// that is what tells a redelivery from a duplicate. A receipt says so for all that
// one write took from one block of a log, at a fraction of the cost of entries.
//
// It is a row of weir_ledger. Its id is the text of the block's first ID, a plus
// sign and a random number; its offsets count from there, in four hex digits each.
const blockSize = 4096

func blockOf(id weir.ID) weir.ID {
	id.Offset -= id.Offset % blockSize
	return id
}

// addReceipts records that these messages made their rows.
func (g *ledger) addReceipts(ids []weir.ID, expires int64) error {
	blocks := map[weir.ID][]byte{}
	for _, id := range ids {
		block := blockOf(id)
		blocks[block] = binary.BigEndian.AppendUint16(blocks[block], uint16(id.Offset%blockSize))
	}
	var statements []Statement
	for block, offsets := range blocks {
		statements = append(statements, g.layout.dialect.statement(
			`INSERT INTO weir_ledger (scope, id, expires, offsets, message, latest, digest, received) VALUES (?, ?, ?, ?, '', '', 0, 0)`,
			g.scope, block.String()+"+"+strconv.FormatUint(rand.Uint64(), 36), expires, hex.EncodeToString(offsets)))
	}
	_, err := g.tx.Exec(statements...)
	return err
}

// receipts are those of the blocks that have been asked about.
type receipts map[weir.ID]*[blockSize]bool

func (r receipts) cover(g *ledger, id weir.ID) (bool, error) {
	block := blockOf(id)
	if r[block] == nil {
		rows, err := g.tx.Query(g.layout.dialect.statement(`SELECT offsets FROM weir_ledger WHERE scope = ? AND id > ? AND id < ?`,
			g.scope, block.String()+"+", block.String()+","))
		if err != nil {
			return false, err
		}
		covered := new([blockSize]bool)
		for _, row := range rows {
			offsets, err := hex.DecodeString(row[0])
			if err != nil {
				return false, err
			}
			for ; len(offsets) >= 2; offsets = offsets[2:] {
				covered[binary.BigEndian.Uint16(offsets)%blockSize] = true
			}
		}
		r[block] = covered
	}
	return r[block][id.Offset%blockSize], nil
}
