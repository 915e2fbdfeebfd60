// Package pgxinbox lets an [inbox.Inbox] give its handler a [pgx.Tx].
package pgxinbox

import (
	"context"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/weirflow/weir/inbox"
)

// Pool returns a database for [inbox.New].
func Pool(pool *pgxpool.Pool) inbox.Database[pgx.Tx] {
	if pool == nil {
		return nil
	}
	return database{pool}
}

type database struct{ pool *pgxpool.Pool }

func (database) Dialect() inbox.Dialect { return inbox.Postgres }

func (d database) Begin(ctx context.Context) (inbox.Tx[pgx.Tx], error) {
	t, err := d.pool.BeginTx(ctx, pgx.TxOptions{IsoLevel: pgx.ReadCommitted})
	return tx{t}, err
}

type tx struct{ pgx.Tx }

func (t tx) Handle() pgx.Tx { return t.Tx }

func (t tx) Exec(ctx context.Context, query string, args ...any) error {
	_, err := t.Tx.Exec(ctx, query, args...)
	return err
}

func (t tx) Query(ctx context.Context, query string, args, dest []any, each func()) error {
	rows, _ := t.Tx.Query(ctx, query, args...) // ForEachRow returns the error.
	_, err := pgx.ForEachRow(rows, dest, func() error {
		each()
		return nil
	})
	return err
}
