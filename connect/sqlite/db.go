// Package sqlite delivers messages to a table in a SQLite database, one row for
// each message id however often it is written.
//
// A missing database or table is created, also while running:
//
//	CREATE TABLE events (
//		id          TEXT PRIMARY KEY, -- stream/EventID, or else the text of the weir.ID
//		stream      TEXT NOT NULL,
//		received_at TEXT NOT NULL,    -- UTC, as in 2026-01-02T15:04:05.000Z
//		body        TEXT NOT NULL     -- exactly as given
//	)
//
// Ordering by rowid gives a stream's order. The table may be given indexes,
// constraints, triggers and further columns that need no value. A table of any
// other shape is filled from the event's fields. See docs/sql.md.
//
// A write is one transaction, synced before it returns. The database is in WAL
// mode, so other programs can read it meanwhile. While one of them holds the
// write lock, writes are busy. A row that a constraint or trigger turns away,
// even silently, is rejected. Anything else, such as a full disk,
// is an outage, and the next write starts afresh.
package sqlite

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"sync/atomic"
	"time"

	"github.com/ncruces/go-sqlite3"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/connect/internal/sqlsink"
	"github.com/weirflow/weir/internal/await"
)

// lockWait is how long a write waits for another program's lock.
const lockWait = 250 * time.Millisecond

// Config describes a database.
type Config struct {
	// Path names the file. It is created private to its owner; its directory is
	// not created.
	Path string
}

// A DB is a database with one write connection, at which its sinks take turns.
type DB struct {
	path string
	wal  walPolicy
	// scattered says that some message has had an id that is no place in a log.
	scattered atomic.Bool

	turn   await.Turn // Held to use the fields below.
	conn   *conn      // Nil until the first write, and after an outage.
	closed bool
}

// New returns a database that is opened by the first write.
func New(cfg Config) (*DB, error) {
	if cfg.Path == "" {
		return nil, errors.New("sqlite: path is required")
	}
	if strings.ContainsRune(cfg.Path, 0) {
		return nil, fmt.Errorf("sqlite: path %q contains a NUL byte", cfg.Path)
	}
	path, err := filepath.Abs(cfg.Path)
	if err != nil {
		return nil, fmt.Errorf("sqlite: %w", err)
	}
	return &DB{path: path, wal: defaultWALPolicy, turn: make(await.Turn, 1)}, nil
}

// Close waits for the write in progress and closes the database. Later writes
// return [weir.ErrClosed].
func (db *DB) Close() error {
	_ = db.turn.Take(context.Background())
	defer db.turn.Release()
	db.closed = true
	if err := db.disconnect(); err != nil {
		return fmt.Errorf("sqlite %s: %w", db.path, err)
	}
	return nil
}

// transact runs work in a transaction, and returns one of a sink's outcomes.
func (db *DB) transact(ctx context.Context, work func(sqlsink.Tx) error) error {
	// Waiting for a turn counts, or sinks would sit out one lock after another.
	lockDeadline := time.Now().Add(lockWait)
	if db.turn.Take(ctx) != nil {
		return ctx.Err()
	}
	defer db.turn.Release()
	if db.closed {
		return weir.ErrClosed
	}

	err := db.connect(ctx, lockDeadline)
	if err == nil {
		err = db.conn.transact(ctx, lockDeadline, work)
	}
	switch {
	case err == nil, weir.IsRejected(err):
		return err
	case ctx.Err() != nil:
		return ctx.Err()
	case errors.Is(err, sqlite3.BUSY):
		return weir.Busy(0, err)
	default:
		// Nothing that the connection has cached can be trusted after an outage.
		return errors.Join(err, db.disconnect())
	}
}

// connect makes db.conn a connection to the file that is at the path now.
func (db *DB) connect(ctx context.Context, lockDeadline time.Time) (err error) {
	if db.conn != nil && db.conn.files.inPlace() {
		return nil
	}
	if err := db.disconnect(); err != nil {
		return err
	}
	db.conn, err = open(ctx, db.path, db.pageSize(), db.wal, lockDeadline)
	return err
}

func (db *DB) disconnect() error {
	c := db.conn
	if c == nil {
		return nil
	}
	db.conn = nil
	return c.close()
}
