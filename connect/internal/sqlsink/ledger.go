package sqlsink

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
)

// formatVersion is that of the bookkeeping tables, which are a stored format:
//
//	weir_tables  name → version, scope, filled    a row for each table written to
//	weir_ledger  scope, id → expires, and an Entry with its repeats, or a receipt or trace
//	weir_pruned  scope, message                   for each log, its horizons
//
// A scope is a random number for one life of a table. Giving the table a new one
// forgets its entries at once, and leaves them to expire.
const formatVersion = 1

var bookkeeping = []string{"weir_tables", "weir_ledger", "weir_pruned"}

func isBookkeeping(table string) bool {
	name := strings.ToLower(table[strings.IndexByte(table, '.')+1:])
	return slices.Contains(bookkeeping, name)
}

// A ledger is one table's entries, within a transaction.
//
// Locks are taken in this order: the table's row of weir_tables, its entries by
// id, and then the table's own rows.
type ledger struct {
	tx     Tx
	layout *layout
	scope  int64
	// filled says that the table has been seen to have rows in this scope. One that
	// never shows any, because a trigger or a policy hides them, was not emptied.
	filled bool
}

// openLedger holds the table's scope still for the rest of the transaction. If
// the table has been emptied and refill is set, that is a new scope.
//
// Being empty is the one sign of a new table that cannot mislead. A table's
// identity also changes with a restore or a rewrite, which keep its rows.
func openLedger(tx Tx, l *layout, refill bool) (_ *ledger, err error) {
	g := &ledger{tx: tx, layout: l}
	empty := false
	if refill {
		if empty, err = g.tableIsEmpty(); err != nil {
			return nil, err
		}
	}
	if !empty {
		return g, g.lock(l.dialect.ForShare)
	}
	if err := g.lock(l.dialect.ForUpdate); err != nil || !g.filled {
		return g, err
	}
	// The writers that the lock waited for may have filled it.
	if empty, err = g.tableIsEmpty(); err != nil || !empty {
		return g, err
	}
	g.scope, g.filled = rand.Int64(), false
	return g, g.exec(`UPDATE weir_tables SET scope = ?, filled = 0 WHERE name = ?`, g.scope, l.table.Name)
}

func (g *ledger) lock(mode string) error {
	d, name := g.layout.dialect, g.layout.table.Name
	for {
		rows, err := g.tx.Query(d.statement(`SELECT version, scope, filled FROM weir_tables WHERE name = ?`+mode, name))
		if err != nil {
			return err
		}
		if len(rows) > 0 {
			if version := rows[0][0]; version != strconv.Itoa(formatVersion) {
				return fmt.Errorf("weir_tables has it in format %s, and this version of Weir reads format %d", version, formatVersion)
			}
			g.filled = rows[0][2] == "1"
			g.scope, err = strconv.ParseInt(rows[0][1], 10, 64)
			return err
		}
		err = g.exec(`INSERT INTO weir_tables (name, version, scope, filled) VALUES (?, ?, ?, 0)`+d.OrNothing, name, int64(formatVersion), rand.Int64())
		if err != nil {
			return err
		}
	}
}

func (g *ledger) tableIsEmpty() (bool, error) {
	rows, err := g.tx.Query(Statement{SQL: `SELECT 1 FROM ` + g.layout.table.Name + ` LIMIT 1`})
	return len(rows) == 0, err
}

// noteFilled follows a write.
func (g *ledger) noteFilled() error {
	if g.filled {
		return nil
	}
	if empty, err := g.tableIsEmpty(); err != nil || empty {
		return err
	}
	return g.exec(`UPDATE weir_tables SET filled = 1 WHERE name = ?`, g.layout.table.Name)
}

// claim takes the ids of entries, each for the first entry that has it, and
// returns the entries that had taken some of them before.
func (g *ledger) claim(entries []Entry, expires int64) (map[string]Entry, error) {
	sorted := make([]*Entry, 0, len(entries))
	for i := range entries {
		if entries[i].ID != "" {
			sorted = append(sorted, &entries[i])
		}
	}
	slices.SortStableFunc(sorted, func(a, b *Entry) int { return strings.Compare(a.ID, b.ID) })
	claims := make([]Entry, 0, len(sorted))
	for _, e := range sorted {
		if len(claims) == 0 || claims[len(claims)-1].ID != e.ID {
			claims = append(claims, *e)
		}
	}
	known := make(map[string]Entry, len(claims))
	for chunk := range slices.Chunk(claims, statementArgs/4) {
		found, err := g.tx.Claim(g.scope, expires, chunk)
		if err != nil {
			return nil, err
		}
		for _, e := range found {
			known[e.ID] = e
		}
	}
	return known, nil
}

// replace returns the statement that gives a claimed id to another message.
func (g *ledger) replace(e Entry) Statement {
	return g.layout.dialect.statement(`UPDATE weir_ledger SET message = ?, digest = ?, received = ? WHERE scope = ? AND id = ?`,
		e.Message, e.Digest, e.Time, g.scope, e.ID)
}

// release returns the statement that takes back a claim.
func (g *ledger) release(id string) Statement {
	return g.layout.dialect.statement(`DELETE FROM weir_ledger WHERE scope = ? AND id = ?`, g.scope, id)
}

func (g *ledger) exec(sql string, args ...any) error {
	_, err := g.tx.Exec(g.layout.dialect.statement(sql, args...))
	return err
}
