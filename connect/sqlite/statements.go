package sqlite

import (
	"cmp"
	"errors"

	"github.com/ncruces/go-sqlite3"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/connect/internal/sqlsink"
)

func (c *conn) Exec(statements ...sqlsink.Statement) ([]int64, error) {
	counts := make([]int64, len(statements))
	for i, s := range statements {
		stmt, err := c.prepare(s)
		if err != nil {
			return nil, err
		}
		if err := cmp.Or(blameValues(stmt.Exec()), stmt.ClearBindings()); err != nil {
			return nil, err
		}
		counts[i] = c.sql.Changes()
	}
	return counts, nil
}

func (c *conn) Query(s sqlsink.Statement) (rows [][]string, err error) {
	stmt, err := c.prepare(s)
	if err != nil {
		return nil, err
	}
	for stmt.Step() {
		row := make([]string, stmt.ColumnCount())
		for i := range row {
			row[i] = stmt.ColumnText(i)
		}
		rows = append(rows, row)
	}
	err = cmp.Or(stmt.Err(), stmt.Reset())
	if len(s.Args) > groupRows { // Large, and unlikely to come again.
		delete(c.statements, s.SQL)
		err = cmp.Or(err, stmt.Close())
	}
	return rows, err
}

func (c *conn) Claim(scope, expires int64, entries []sqlsink.Entry) ([]sqlsink.Entry, error) {
	const (
		add = `INSERT INTO weir_ledger (scope, id, expires, message, digest, received) VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT DO NOTHING`

		repeat = `UPDATE weir_ledger SET repeats = repeats + 1, expires = max(expires, ?3)
			WHERE scope = ?1 AND id = ?2 RETURNING ` + sqlsink.EntryColumns
	)
	var found [][]string
	for _, e := range entries {
		args := []any{scope, e.ID, expires, e.Message, e.Digest, e.Time}
		added, err := c.Exec(sqlsink.Statement{SQL: add, Args: args})
		if err != nil {
			return nil, err
		}
		if added[0] == 0 {
			rows, err := c.Query(sqlsink.Statement{SQL: repeat, Args: args[:3]})
			if err != nil {
				return nil, err
			}
			found = append(found, rows...)
		}
	}
	return sqlsink.ParseEntries(found)
}

// prepare returns a statement with its arguments bound.
func (c *conn) prepare(s sqlsink.Statement) (stmt *sqlite3.Stmt, err error) {
	if stmt = c.statements[s.SQL]; stmt == nil {
		if len(c.statements) == maxStatements {
			c.forgetStatements()
		}
		if stmt, _, err = c.sql.Prepare(s.SQL); err != nil {
			return nil, err
		}
		c.statements[s.SQL] = stmt
	}
	for i := 0; i < len(s.Args) && err == nil; i++ {
		switch arg := s.Args[i].(type) {
		case string:
			err = stmt.BindText(i+1, arg)
		case int64:
			err = stmt.BindInt64(i+1, arg)
		case float64:
			err = stmt.BindFloat(i+1, arg)
		default: // No column of SQLite's is unsigned.
			err = stmt.BindNull(i + 1)
		}
	}
	return stmt, err
}

func (c *conn) forgetStatements() {
	for _, stmt := range c.statements {
		_ = stmt.Close() // Only repeats the error of its last run.
	}
	clear(c.statements)
}

// blameValues judges the error of a statement that compiled against this very
// schema. A generic one means that an expression of the user's failed on these
// values, as json_extract does on malformed JSON.
func blameValues(err error) error {
	if errors.Is(err, sqlite3.ERROR) {
		return weir.Reject(err)
	}
	return err
}
