package postgres

import (
	"errors"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/connect/internal/sqlsink"
)

// From so many rows or bytes, COPY saves more than it costs to start.
const copyFrom, copyFromBytes = 64, 64 << 10

// errMisjudged asks for the transaction to be run again, without COPY.
var errMisjudged = errors.New("the table did not take every row that was copied")

// InsertEvents copies a large batch, which costs the server half as much as an insert
// that passes over repeats. One repeat fails a COPY, so the likely ones are looked for first.
func (t tx) InsertEvents(table *sqlsink.Table, stream string, msgs []weir.Message) (skipped []int, err error) {
	suspects, trusted := t.forecast.offer(table.Name, stream, msgs)
	large := len(msgs) >= copyFrom || weir.SizeOf(msgs).Bytes >= copyFromBytes
	if t.mayCopy && trusted && large && copyable(table) {
		if skipped, err = t.present(table, stream, msgs, suspects); err != nil {
			return nil, err
		}
		if err = t.copyEvents(table, stream, msgs, skipped); errors.Is(err, errMisjudged) {
			t.forecast.missed()
		}
		return skipped, err
	}
	skipped, err = t.insertMissing(table, stream, msgs)
	if slices.ContainsFunc(skipped, func(i int) bool { _, foreseen := slices.BinarySearch(suspects, i); return !foreseen }) {
		t.forecast.missed()
	}
	return skipped, err
}

// present returns those of the indexes whose messages have a row.
func (t tx) present(table *sqlsink.Table, stream string, msgs []weir.Message, indexes []int) ([]int, error) {
	if len(indexes) == 0 {
		return nil, nil
	}
	ids := make([]string, len(indexes))
	for n, i := range indexes {
		ids[n] = sqlsink.Borrow(sqlsink.AppendID(make([]byte, 0, 64), stream, &msgs[i]))
	}
	// It is planned each time, since a plan made while the table was small would read all of it.
	query := fmt.Sprintf(`SELECT n FROM unnest($1::text[], $2::int[]) offered (id, n),
		LATERAL (SELECT FROM %s stored WHERE stored.%s = offered.id LIMIT 1) found ORDER BY n`, table.Name, columnName(table, "id"))
	rows, _ := t.conn.Query(t.ctx, query, pgx.QueryExecModeExec, ids, indexes) // CollectRows returns the error.
	return pgx.CollectRows(rows, pgx.RowTo[int])
}

func (t tx) insertMissing(table *sqlsink.Table, stream string, msgs []weir.Message) (skipped []int, err error) {
	// Text goes into a column of any string type as it is, and has its length checked.
	cast := func(column string) string {
		if c := table.Column(column); c.Kind != sqlsink.Text {
			return "::" + c.Type
		}
		return ""
	}
	insert := fmt.Sprintf(`
		WITH added AS (
			INSERT INTO %s SELECT unnest($1::text[]), $2::text, unnest($3::text[])%s, unnest($4::text[])%s
			ON CONFLICT (%s) DO NOTHING RETURNING %[4]s::text AS id)
		SELECT n - 1 FROM unnest($1::text[]) WITH ORDINALITY offered (id, n) WHERE id COLLATE "C" NOT IN (SELECT id FROM added) ORDER BY n`,
		target(table), cast("received_at"), cast("body"), columnName(table, "id"))

	for start, chunk := range sqlsink.Chunks(msgs) {
		ids, times, bodies := dialect.EventColumns(stream, chunk)
		var n int
		rows, _ := t.conn.Query(t.ctx, insert, ids, stream, times, bodies) // ForEachRow returns the error.
		_, err := pgx.ForEachRow(rows, []any{&n}, func() error {
			skipped = append(skipped, start+n)
			return nil
		})
		if err != nil {
			return nil, err
		}
	}
	return skipped, nil
}

func columnName(table *sqlsink.Table, column string) string { return quote(table.Column(column).Name) }

// target names a default table and its columns.
func target(table *sqlsink.Table) string {
	return fmt.Sprintf("%s (%s, %s, %s, %s)", table.Name,
		columnName(table, "id"), columnName(table, "stream"), columnName(table, "received_at"), columnName(table, "body"))
}
