// Package mysql delivers messages to a table in MySQL or MariaDB, one row for each
// however often it is written.
//
// A missing table is created:
//
//	CREATE TABLE events (
//		id          VARCHAR(191) PRIMARY KEY, -- stream/EventID, or else the text of the weir.ID
//		stream      VARCHAR(64) NOT NULL,
//		received_at DATETIME(3) NOT NULL,     -- UTC
//		body        LONGTEXT NOT NULL         -- exactly as given
//	)
//
// A table of any other shape is filled from the event's fields. See docs/sql.md.
package mysql

import (
	"context"
	"database/sql"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/go-sql-driver/mysql"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/connect/internal/sqlsink"
	"github.com/weirflow/weir/connect/mysql/internal/myurl"
	"github.com/weirflow/weir/connect/sqltable"
)

// session is set on every connection.
var session = map[string]string{
	// Otherwise a value that does not fit is changed until it does, and a key of 0 to the next.
	"sql_mode":  "CONCAT(@@sql_mode, ',STRICT_ALL_TABLES,NO_AUTO_VALUE_ON_ZERO')",
	"time_zone": "'+00:00'",
	// The server frees the locks of a client that has gone silent.
	"wait_timeout": "60",
}

// Config describes a database.
type Config struct {
	// URL is like mysql://user:password@host:3306/database?tls=true. Its options
	// are those of github.com/go-sql-driver/mysql, and tls defaults to preferred.
	URL string
	// Connections is the most that are open at once. The default is
	// [sqltable.DefaultConnections].
	Connections int
}

// A DB is a pool of connections, which its sinks share.
type DB struct {
	name, database string
	pool           *sql.DB
	closed         atomic.Bool
}

// New returns a database that is connected to by the first write.
func New(cfg Config) (*DB, error) {
	connections, err := sqlsink.PoolSize(cfg.Connections)
	if err != nil {
		return nil, fmt.Errorf("mysql: %w", err)
	}
	conn, err := parseURL(cfg.URL)
	if err != nil {
		return nil, fmt.Errorf("mysql: %w", err)
	}
	connector, err := mysql.NewConnector(conn)
	if err != nil {
		return nil, fmt.Errorf("mysql: %w", err)
	}
	db := &DB{name: "mysql " + conn.Addr + "/" + conn.DBName, database: conn.DBName, pool: sql.OpenDB(connector)}
	db.pool.SetMaxOpenConns(connections)
	db.pool.SetMaxIdleConns(connections)
	db.pool.SetConnMaxIdleTime(30 * time.Second)
	return db, nil
}

func parseURL(text string) (*mysql.Config, error) {
	cfg, err := myurl.Parse(text, session)
	if err != nil {
		return nil, err
	}
	cfg.InterpolateParams = true // One round trip a statement, not three.
	cfg.MultiStatements = true   // And one for all the updates of an upsert.
	cfg.ClientFoundRows = true   // An UPDATE that changes nothing has still found its row.
	cfg.MaxAllowedPacket = 0     // Ask the server.
	cfg.RejectReadOnly = true    // After a failover, connect afresh to find the new primary.
	cfg.ParseTime, cfg.Logger = false, &mysql.NopLogger{}
	return cfg, nil
}

// Sink returns a sink. Any number of them may share a table.
func (db *DB) Sink(cfg sqltable.Config) (sqltable.Sink, error) {
	return sqlsink.New(db.transact, &dialect, db.name, cfg)
}

// Close closes the connections. Later writes return [weir.ErrClosed].
func (db *DB) Close() error {
	db.closed.Store(true)
	return db.pool.Close()
}

func (db *DB) transact(ctx context.Context, work func(sqlsink.Tx) error) error {
	if db.closed.Load() {
		return weir.ErrClosed
	}
	conn, err := db.pool.Conn(ctx)
	if err != nil {
		return busyOrOutage(err)
	}
	defer conn.Close()
	// At this level InnoDB locks no gaps, in which writers of other ids would meet.
	t, err := conn.BeginTx(ctx, &sql.TxOptions{Isolation: sql.LevelReadCommitted})
	if err != nil {
		return busyOrOutage(err)
	}
	defer t.Rollback() //nolint:errcheck // If it fails, the connection is closed, to the same effect.
	if err = work(tx{ctx, conn, t, db.database}); err == nil {
		err = t.Commit()
	}
	return classify(err)
}
