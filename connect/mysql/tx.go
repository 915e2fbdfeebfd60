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

func (t tx) InsertEvents(table *sqlsink.Table, stream string, msgs []weir.Message) (skipped []int, err error) {
	start := 0
	for chunk := range sqlsink.Chunks(msgs) {
		passed, err := t.insertMissing(table.Name, stream, chunk)
		if err != nil {
			return nil, err
		}
		for _, i := range passed {
			skipped = append(skipped, start+i)
		}
		start += len(chunk)
	}
	return skipped, nil
}

// insertMissing looks for the ids and inserts the rest, again if another writer comes
// between. MySQL's own ways to pass over a row also hide a clash in any other index.
func (t tx) insertMissing(table, stream string, msgs []weir.Message) (skipped []int, err error) {
	ids, times, bodies := dialect.EventColumns(stream, msgs)
	find := sqlsink.Statement{SQL: `SELECT id FROM ` + table + ` WHERE id IN (` + list("?", len(ids)) + `)`}
	for _, id := range ids {
		find.Args = append(find.Args, id)
	}
	for before, clash := -1, error(nil); ; before = len(skipped) {
		found, err := t.Query(find)
		if err != nil {
			return nil, err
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
		_, clash = t.exec(`INSERT INTO `+table+` (id, stream, received_at, body) VALUES `+list("(?,?,?,?)", len(values)/4), values)
		if number(clash) != errDuplicateEntry {
			return skipped, clash
		}
	}
}

func list(item string, n int) string { return strings.Repeat(","+item, n)[1:] }
