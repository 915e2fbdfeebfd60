package postgres

import (
	"context"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/connect/internal/sqlsink"
)

// pipelineDepth is how many statements are sent before their results are read.
const pipelineDepth = 256

// tx implements [sqlsink.Tx].
type tx struct {
	ctx  context.Context
	conn *pgx.Conn
}

// parameters are untyped text. The server reads each as its column's own type
// would, where a cast would cut a long string short.
func parameters(args []any) [][]byte {
	values := make([][]byte, len(args))
	for i, arg := range args {
		switch arg := arg.(type) {
		case nil:
		case string:
			values[i] = append([]byte{}, arg...)
		default:
			values[i] = fmt.Append(nil, arg)
		}
	}
	return values
}

func (t tx) Exec(statements ...sqlsink.Statement) (counts []int64, err error) {
	for chunk := range slices.Chunk(statements, pipelineDepth) {
		var batch pgconn.Batch
		for _, s := range chunk {
			batch.ExecParams(s.SQL, parameters(s.Args), nil, nil, nil)
		}
		results, err := t.conn.PgConn().ExecBatch(t.ctx, &batch).ReadAll()
		if err != nil {
			return nil, err
		}
		for _, result := range results {
			counts = append(counts, result.CommandTag.RowsAffected())
		}
	}
	return counts, nil
}

func (t tx) Query(s sqlsink.Statement) (rows [][]string, err error) {
	result := t.conn.PgConn().ExecParams(t.ctx, s.SQL, parameters(s.Args), nil, nil, nil)
	for result.NextRow() {
		var row []string
		for _, value := range result.Values() {
			row = append(row, string(value))
		}
		rows = append(rows, row)
	}
	_, err = result.Close()
	return rows, err
}

const claim = `
	WITH claimed AS (
		INSERT INTO weir_ledger AS l (scope, expires, id, message, latest, digest, received)
		SELECT $1::bigint, $2::bigint, unnest($3::text[]), unnest($4::text[]), unnest($5::text[]), unnest($6::bigint[]), unnest($7::bigint[])
		ON CONFLICT (scope, id) DO UPDATE SET repeats = l.repeats + 1,
			expires = greatest(l.expires, excluded.expires), latest = greatest(l.latest, excluded.message, excluded.latest)
		RETURNING repeats, ` + sqlsink.EntryColumns + `)
	SELECT ` + sqlsink.EntryColumns + ` FROM claimed WHERE repeats > 0`

func (t tx) Claim(scope, expires int64, entries []sqlsink.Entry) ([]sqlsink.Entry, error) {
	n := len(entries)
	ids, messages, latest, digests, times := make([]string, n), make([]string, n), make([]string, n), make([]int64, n), make([]int64, n)
	for i, e := range entries {
		ids[i], messages[i], latest[i], digests[i], times[i] = e.ID, e.Message, e.Latest, e.Digest, e.Time
	}
	rows, _ := t.conn.Query(t.ctx, claim, scope, expires, ids, messages, latest, digests, times) // CollectRows returns the error.
	return pgx.CollectRows(rows, func(row pgx.CollectableRow) (e sqlsink.Entry, err error) {
		err = row.Scan(&e.ID, &e.Message, &e.Digest, &e.Time)
		return e, err
	})
}

func (t tx) InsertEvents(table *sqlsink.Table, stream string, msgs []weir.Message) (skipped []int, err error) {
	name := func(column string) string { return quote(table.Column(column).Name) }
	// Text goes into a column of any string type as it is, and has its length checked.
	cast := func(column string) string {
		if c := table.Column(column); c.Kind != sqlsink.Text {
			return "::" + c.Type
		}
		return ""
	}
	insert := fmt.Sprintf(`
		WITH added AS (
			INSERT INTO %s (%s, %s, %s, %s) SELECT unnest($1::text[]), $2::text, unnest($3::text[])%s, unnest($4::text[])%s
			ON CONFLICT (%[2]s) DO NOTHING RETURNING %[2]s::text AS id)
		SELECT n - 1 FROM unnest($1::text[]) WITH ORDINALITY offered (id, n) WHERE id COLLATE "C" NOT IN (SELECT id FROM added) ORDER BY n`,
		table.Name, name("id"), name("stream"), name("received_at"), name("body"), cast("received_at"), cast("body"))

	start := 0
	for chunk := range sqlsink.Chunks(msgs) {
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
		start += len(chunk)
	}
	return skipped, nil
}
