package mysql

import (
	"cmp"
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"strings"

	"github.com/go-sql-driver/mysql"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/connect/internal/sqlsink"
)

// tx implements [sqlsink.Tx].
type tx struct {
	ctx      context.Context
	conn     *sql.Conn
	sql      *sql.Tx
	database string
}

func (t tx) Exec(statements ...sqlsink.Statement) ([]int64, error) {
	return sqlsink.Pipelined(statements, t.pipeline)
}

// pipeline goes to the driver, since database/sql tells only of the last statement.
func (t tx) pipeline(statements []sqlsink.Statement) (counts []int64, err error) {
	if len(statements) == 1 {
		count, err := t.exec(statements[0].SQL, statements[0].Args)
		return []int64{count}, err
	}
	var queries []string
	var args []driver.NamedValue
	for _, s := range statements {
		queries = append(queries, s.SQL)
		for _, arg := range s.Args {
			args = append(args, driver.NamedValue{Ordinal: len(args) + 1, Value: arg})
		}
	}
	var result driver.Result
	closed := t.conn.Raw(func(conn any) error {
		result, err = conn.(driver.ExecerContext).ExecContext(t.ctx, strings.Join(queries, ";"), args)
		return nil // Told of a bad connection, Raw would wait for this transaction to end.
	})
	if err = cmp.Or(closed, err); err == nil {
		return result.(mysql.Result).AllRowsAffected(), nil
	} else if !errors.Is(err, driver.ErrSkip) {
		return nil, err
	}
	// They are more than a packet, and none was sent.
	if counts, err = t.pipeline(statements[:len(statements)/2]); err != nil {
		return nil, err
	}
	rest, err := t.pipeline(statements[len(counts):])
	return append(counts, rest...), err
}

func (t tx) exec(query string, args []any) (int64, error) {
	result, err := t.sql.ExecContext(t.ctx, query, args...)
	if err != nil {
		return 0, err
	}
	return result.RowsAffected()
}

func (t tx) Query(s sqlsink.Statement) (texts [][]string, err error) {
	rows, err := t.sql.QueryContext(t.ctx, s.SQL, s.Args...)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	names, err := rows.Columns()
	if err != nil {
		return nil, err
	}
	values, pointers := make([]sql.RawBytes, len(names)), make([]any, len(names))
	for i := range values {
		pointers[i] = &values[i]
	}
	for rows.Next() {
		if err := rows.Scan(pointers...); err != nil {
			return nil, err
		}
		row := make([]string, len(values))
		for i, value := range values {
			row[i] = string(value)
		}
		texts = append(texts, row)
	}
	return texts, rows.Err()
}

func (t tx) Claim(scope, expires int64, entries []sqlsink.Entry) ([]sqlsink.Entry, error) {
	values, ids := make([]any, 0, 6*len(entries)), []any{scope}
	for _, e := range entries {
		values, ids = append(values, scope, expires, e.ID, e.Message, e.Digest, e.Time), append(ids, e.ID)
	}
	count, err := t.exec(`INSERT INTO weir_ledger (scope, expires, id, message, digest, received) VALUES `+list("(?,?,?,?,?,?)", len(entries))+`
		ON DUPLICATE KEY UPDATE repeats = repeats + 1, expires = greatest(expires, VALUES(expires))`, values)
	if err != nil || count == int64(len(entries)) { // A row that was there counts twice.
		return nil, err
	}
	rows, err := t.Query(sqlsink.Statement{Args: ids, SQL: `SELECT ` + sqlsink.EntryColumns + ` FROM weir_ledger
		WHERE scope = ? AND repeats > 0 AND id IN (` + list("?", len(entries)) + `)`})
	if err != nil {
		return nil, err
	}
	return sqlsink.ParseEntries(rows)
}

func (t tx) InsertEvents(table *sqlsink.Table, stream string, msgs []weir.Message) (skipped []int, err error) {
	for start, chunk := range sqlsink.Chunks(msgs) {
		passed, err := t.insertMissing(table, stream, chunk)
		if err != nil {
			return nil, err
		}
		for _, i := range passed {
			skipped = append(skipped, start+i)
		}
	}
	return skipped, nil
}

// insertMissing looks for the ids and inserts the rest, again if another writer comes
// between. MySQL's own ways to pass over a row also hide a clash in any other index.
func (t tx) insertMissing(table *sqlsink.Table, stream string, msgs []weir.Message) (skipped []int, err error) {
	ids, times, bodies := dialect.EventColumns(stream, msgs)
	find := sqlsink.Statement{SQL: `SELECT id FROM ` + table.Name + ` WHERE id IN (` + list("?", len(ids)) + `)`}
	for _, id := range ids {
		find.Args = append(find.Args, id)
	}
	for before, clash := -1, error(nil); ; before = len(skipped) {
		var found [][]string
		// Without an EventID only a redelivery is a repeat, and that is rare.
		if clash != nil || sqlsink.HasEventIDs(msgs) {
			if found, err = t.Query(find); err != nil {
				return nil, err
			}
		}
		taken := map[string]bool{}
		for _, row := range found {
			taken[row[0]] = true
		}
		var values []any
		skipped = nil
		for i, id := range ids {
			if taken[id] {
				skipped = append(skipped, i)
			} else {
				values, taken[id] = append(values, id, stream, times[i], bodies[i]), true
			}
		}
		if len(values) == 0 {
			return skipped, nil
		}
		if len(skipped) == before { // So the clash was not over an id.
			return nil, clash
		}
		if clash = t.insert(table, values); number(clash) != errDuplicateEntry {
			return skipped, clash
		}
	}
}

// insert takes four values for each row, of which the first is its id.
func (t tx) insert(table *sqlsink.Table, values []any) error {
	query := `INSERT INTO ` + table.Name + ` (id, stream, received_at, body) VALUES ` + list("(?,?,?,?)", len(values)/4)
	if table.Guarded { // The rows will be read back.
		_, err := t.exec(query, values)
		return err
	}
	stored, err := t.Query(sqlsink.Statement{SQL: query + ` RETURNING id`, Args: values})
	for i := 0; err == nil && i < len(values)/4; i++ {
		if i == len(stored) || stored[i][0] != values[4*i] {
			return weir.Reject(sqlsink.ErrIgnored)
		}
	}
	return err
}

func list(item string, n int) string { return strings.Repeat(","+item, n)[1:] }
