package mysql

import (
	"context"
	"database/sql"
	"strings"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/connect/internal/sqlsink"
)

// tx implements [sqlsink.Tx].
type tx struct {
	ctx      context.Context
	sql      *sql.Tx
	database string
}

func (t tx) Exec(statements ...sqlsink.Statement) (counts []int64, err error) {
	counts = make([]int64, len(statements))
	for i, s := range statements {
		if counts[i], err = t.exec(s.SQL, s.Args); err != nil {
			return nil, err
		}
	}
	return counts, nil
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
	values, ids := make([]any, 0, 7*len(entries)), []any{scope}
	for _, e := range entries {
		values, ids = append(values, scope, expires, e.ID, e.Message, e.Latest, e.Digest, e.Time), append(ids, e.ID)
	}
	count, err := t.exec(`INSERT INTO weir_ledger (scope, expires, id, message, latest, digest, received) VALUES `+list("(?,?,?,?,?,?,?)", len(entries))+`
		ON DUPLICATE KEY UPDATE repeats = repeats + 1,
			expires = greatest(expires, VALUES(expires)), latest = greatest(latest, VALUES(message), VALUES(latest))`, values)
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

func (t tx) InsertEvents(table *sqlsink.Table, stream string, msgs []weir.Message) (all bool, err error) {
	all = true
	for chunk := range sqlsink.Chunks(msgs) {
		ids, times, bodies := dialect.EventColumns(stream, chunk)
		values := make([]any, 0, 4*len(chunk))
		for i := range chunk {
			values = append(values, ids[i], stream, times[i], bodies[i])
		}
		// The count of the second form does not tell a repeat from a new row.
		insert := `INSERT INTO ` + table.Name + ` (id, stream, received_at, body) VALUES ` + list("(?,?,?,?)", len(chunk))
		if _, err = t.exec(insert, values); number(err) == errDuplicateEntry {
			all = false
			_, err = t.exec(insert+` ON DUPLICATE KEY UPDATE id = id`, values)
		}
		if err != nil {
			return false, err
		}
	}
	return all, nil
}

func list(item string, n int) string { return strings.Repeat(","+item, n)[1:] }
