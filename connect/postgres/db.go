// Package postgres delivers messages to a table in PostgreSQL, one row for each
// however often it is written.
//
// A missing table is created:
//
//	CREATE TABLE events (
//		id          text PRIMARY KEY, -- stream/EventID, or else the text of the weir.ID
//		stream      text NOT NULL,
//		received_at timestamptz NOT NULL,
//		body        json NOT NULL     -- exactly as given
//	)
//
// A table of any other shape is filled from the event's fields. See docs/sql.md.
package postgres

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/connect/internal/sqlsink"
	"github.com/weirflow/weir/connect/postgres/internal/pgclient"
	"github.com/weirflow/weir/connect/sqltable"
)

// begin makes a commit durable whatever the server's default, and lets the server
// free the locks of a client that has gone silent.
const begin = `BEGIN ISOLATION LEVEL READ COMMITTED;
	SET LOCAL idle_in_transaction_session_timeout = '60s';
	SELECT set_config('synchronous_commit', 'on', true) WHERE current_setting('synchronous_commit') = 'off'`

const maxName = 63

// Config describes a database.
type Config struct {
	// URL is as for libpq: postgres://user:password@host:5432/database?sslmode=require.
	// It may name several hosts, of which the first that takes writes is used.
	URL string
	// Connections is the most that are open at once. The default is
	// [sqltable.DefaultConnections].
	Connections int
}

// A DB is a pool of connections, which its sinks share.
type DB struct {
	name     string
	pool     *pgxpool.Pool
	closed   atomic.Bool
	forecast forecast
}

// New returns a database that is connected to by the first write.
func New(cfg Config) (*DB, error) {
	connections, err := sqlsink.PoolSize(cfg.Connections)
	if err != nil {
		return nil, fmt.Errorf("postgres: %w", err)
	}
	pool, err := pgclient.ParseURL(cfg.URL)
	if err != nil {
		return nil, fmt.Errorf("postgres: %w", err)
	}
	pool.MaxConns, pool.MinConns, pool.MinIdleConns = int32(connections), 0, 0
	if conn := pool.ConnConfig; conn.ValidateConnect == nil { // Of several hosts, pass over the standbys.
		conn.ValidateConnect = pgconn.ValidateConnectTargetSessionAttrsReadWrite
	}
	db := &DB{name: pgclient.Name(pool.ConnConfig)}
	if db.pool, err = pgxpool.NewWithConfig(context.Background(), pool); err != nil {
		return nil, fmt.Errorf("%s: %w", db.name, err)
	}
	return db, nil
}

// Sink returns a sink. Any number of them may share a table.
func (db *DB) Sink(cfg sqltable.Config) (sqltable.Sink, error) {
	for _, name := range strings.SplitN(cfg.Table, ".", 2) {
		if len(name) > maxName {
			return nil, fmt.Errorf("postgres: table %q: the server would cut a name of over %d bytes short", cfg.Table, maxName)
		}
	}
	return sqlsink.New(db.transact, &dialect, db.name, cfg)
}

// Close waits for the writes in progress and closes the connections. Later writes
// return [weir.ErrClosed].
func (db *DB) Close() error {
	db.closed.Store(true)
	db.pool.Close()
	return nil
}

func (db *DB) transact(ctx context.Context, work func(sqlsink.Tx) error) error {
	if db.closed.Load() {
		return weir.ErrClosed
	}
	err := db.attempt(ctx, work, true)
	if errors.Is(err, errMisjudged) {
		err = db.attempt(ctx, work, false)
	}
	if pgclient.Code(err) == readOnlyTransaction { // After a failover, connect afresh to find the new primary.
		db.pool.Reset()
	}
	return err
}

func (db *DB) attempt(ctx context.Context, work func(sqlsink.Tx) error, mayCopy bool) error {
	t, err := db.pool.BeginTx(ctx, pgx.TxOptions{BeginQuery: begin})
	if err != nil {
		return busyOrOutage(err)
	}
	defer t.Rollback(ctx) //nolint:errcheck // If it fails, the connection is closed, to the same effect.
	if err = work(tx{ctx, t.Conn(), &db.forecast, mayCopy}); err == nil {
		err = t.Commit(ctx)
	}
	return classify(err)
}
