package postgres

import (
	"context"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/weirflow/weir/connect/internal/sqlsink"
)

// prepareFrom is the fewest statements that repay a round trip to prepare them.
const prepareFrom = 8

// tx implements [sqlsink.Tx].
type tx struct {
	ctx      context.Context
	conn     *pgx.Conn
	forecast *forecast
	mayCopy  bool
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

func (t tx) Exec(statements ...sqlsink.Statement) ([]int64, error) {
	return sqlsink.Pipelined(statements, t.pipeline)
}

// pipeline has the server plan a run of like statements, such as an upsert's, once.
func (t tx) pipeline(statements []sqlsink.Statement) (counts []int64, _ error) {
	conn, first := t.conn.PgConn(), statements[0].SQL
	alike := len(statements) >= prepareFrom && !slices.ContainsFunc(statements, func(s sqlsink.Statement) bool { return s.SQL != first })
	if alike {
		if _, err := conn.Prepare(t.ctx, "", first, nil); err != nil {
			return nil, err
		}
	}
	var batch pgconn.Batch
	for _, s := range statements {
		if alike {
			batch.ExecPrepared("", parameters(s.Args), nil, nil)
		} else {
			batch.ExecParams(s.SQL, parameters(s.Args), nil, nil, nil)
		}
	}
	results, err := conn.ExecBatch(t.ctx, &batch).ReadAll()
	for _, result := range results {
		counts = append(counts, result.CommandTag.RowsAffected())
	}
	return counts, err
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
		INSERT INTO weir_ledger AS l (scope, expires, id, message, digest, received)
		SELECT $1::bigint, $2::bigint, unnest($3::text[]), unnest($4::text[]), unnest($5::bigint[]), unnest($6::bigint[])
		ON CONFLICT (scope, id) DO UPDATE SET repeats = l.repeats + 1, expires = greatest(l.expires, excluded.expires)
		RETURNING repeats, ` + sqlsink.EntryColumns + `)
	SELECT ` + sqlsink.EntryColumns + ` FROM claimed WHERE repeats > 0`

func (t tx) Claim(scope, expires int64, entries []sqlsink.Entry) ([]sqlsink.Entry, error) {
	n := len(entries)
	ids, messages, digests, times := make([]string, n), make([]string, n), make([]int64, n), make([]int64, n)
	for i, e := range entries {
		ids[i], messages[i], digests[i], times[i] = e.ID, e.Message, e.Digest, e.Time
	}
	rows, _ := t.conn.Query(t.ctx, claim, scope, expires, ids, messages, digests, times) // CollectRows returns the error.
	return pgx.CollectRows(rows, func(row pgx.CollectableRow) (e sqlsink.Entry, err error) {
		err = row.Scan(&e.ID, &e.Message, &e.Digest, &e.Time)
		return e, err
	})
}
