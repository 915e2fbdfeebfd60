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
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/connect/internal/sqlsink"
)

// begin makes a commit durable whatever the server's default, and lets the server
// free the locks of a client that has gone silent.
const begin = `BEGIN ISOLATION LEVEL READ COMMITTED;
	SET LOCAL idle_in_transaction_session_timeout = '60s';
	SELECT set_config('synchronous_commit', 'on', true) WHERE current_setting('synchronous_commit') = 'off'`

type (
	// SinkConfig describes where a stream goes in a database.
	SinkConfig = sqlsink.Config
	// A Sink is a [weir.Sink] that writes to one table.
	Sink = sqlsink.Sink
	// Stats is a snapshot of a [Sink].
	Stats = sqlsink.Stats
)

// Config describes a database.
type Config struct {
	// URL is as for libpq: postgres://user:password@host:5432/database?sslmode=require.
	// It may name several hosts.
	URL string
	// Connections is the most that are open at once. The default is 8.
	Connections int
}

// A DB is a pool of connections, which its sinks share.
type DB struct {
	name   string
	pool   *pgxpool.Pool
	closed atomic.Bool
}

// New returns a database that is connected to by the first write.
func New(cfg Config) (*DB, error) {
	if cfg.Connections < 0 || cfg.Connections > 10_000 {
		return nil, errors.New("postgres: connections must be from 1 to 10000")
	}
	pool, err := parseURL(cfg.URL)
	if err != nil {
		return nil, fmt.Errorf("postgres: %w", err)
	}
	pool.MaxConns, pool.MinConns, pool.MinIdleConns = int32(cmp.Or(cfg.Connections, sqlsink.DefaultConnections)), 0, 0
	conn := pool.ConnConfig
	conn.ConnectTimeout = cmp.Or(conn.ConnectTimeout, 10*time.Second)
	conn.RuntimeParams["application_name"] = cmp.Or(conn.RuntimeParams["application_name"], "weir")
	conn.RuntimeParams["client_encoding"] = "UTF8"

	db := &DB{name: "postgres " + net.JoinHostPort(conn.Host, strconv.Itoa(int(conn.Port))) + "/" + conn.Database}
	if db.pool, err = pgxpool.NewWithConfig(context.Background(), pool); err != nil {
		return nil, fmt.Errorf("%s: %w", db.name, err)
	}
	return db, nil
}

func parseURL(url string) (*pgxpool.Config, error) {
	if !strings.HasPrefix(url, "postgres://") && !strings.HasPrefix(url, "postgresql://") {
		return nil, errors.New("the url must be like postgres://user:password@host:5432/database")
	}
	if err := sqlsink.CheckUserinfo(url); err != nil {
		return nil, err
	}
	cfg, err := pgxpool.ParseConfig(url)
	if err == nil {
		return cfg, nil
	}
	// The error quotes the URL, and hides the password only where it can find it.
	// So ask again about the options alone.
	var options []string
	_, query, _ := strings.Cut(url, "?")
	for option := range strings.SplitSeq(query, "&") {
		if name, _, _ := strings.Cut(option, "="); strings.HasPrefix(name, "ssl") && name != "sslpassword" || name == "connect_timeout" || name == "target_session_attrs" {
			options = append(options, option)
		}
	}
	if _, err := pgxpool.ParseConfig("postgres://host/?" + strings.Join(options, "&")); err != nil {
		return nil, fmt.Errorf("the url's options: %w", err)
	}
	return nil, errors.New("the url is not valid: check its port and options, and percent-encode any of @ : / ? # % in its password")
}

// Sink returns a sink. Any number of them may share a table.
func (db *DB) Sink(cfg SinkConfig) (*Sink, error) {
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
	t, err := db.pool.BeginTx(ctx, pgx.TxOptions{BeginQuery: begin})
	if err != nil {
		return busyOrOutage(err)
	}
	defer t.Rollback(ctx) //nolint:errcheck // If it fails, the connection is closed, to the same effect.
	if err = work(tx{ctx, t.Conn()}); err == nil {
		err = t.Commit(ctx)
	}
	return classify(err)
}
