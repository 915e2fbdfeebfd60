package sqlite

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/ncruces/go-sqlite3"
)

// A walPolicy says when the write-ahead log is copied into the database.
type walPolicy struct {
	// checkpointAt is the size from which to copy whatever readers allow.
	checkpointAt int
	// restartAt is the size at which writes pause, for up to readerWait, so that
	// the log can start over. Under readers that overlap it otherwise never does.
	restartAt  int
	readerWait time.Duration
}

var defaultWALPolicy = walPolicy{checkpointAt: 16 << 20, restartAt: 64 << 20, readerWait: 2 * time.Second}

// A wal keeps a connection's write-ahead log short.
type wal struct {
	sql         *sqlite3.Conn
	policy      walPolicy
	size        int
	nextRestart int
}

func startWAL(sql *sqlite3.Conn, policy walPolicy) (*wal, error) {
	mode, err := queryText(sql, `PRAGMA journal_mode = WAL`)
	if err != nil {
		return nil, err
	}
	if mode != "wal" {
		return nil, fmt.Errorf("cannot use WAL mode here: the journal mode stays %q", mode)
	}
	// This is a read, so it also opens the log of a new database.
	text, err := queryText(sql, `SELECT page_size FROM pragma_page_size, pragma_schema_version`)
	if err != nil {
		return nil, err
	}
	pageSize, err := strconv.Atoi(text)
	if err != nil {
		return nil, err
	}
	// A crash can leave rows in the log that were never synced, and writing them
	// again would change nothing and sync nothing. So begin with a checkpoint.
	w := &wal{sql: sql, policy: policy, size: policy.checkpointAt, nextRestart: policy.restartAt}
	sql.WALHook(func(_ *sqlite3.Conn, _ string, pages int) error { // Replaces automatic checkpoints.
		w.size = pages * pageSize
		return nil
	})
	return w, nil
}

// checkpoint does what the log's size calls for.
func (w *wal) checkpoint(ctx context.Context) error {
	switch {
	case w.size < w.policy.checkpointAt:
		w.nextRestart = w.policy.restartAt
		return nil
	case w.size < w.nextRestart:
		_, err := w.try(sqlite3.CHECKPOINT_PASSIVE)
		return err
	default:
		// A reader that outlasts the wait costs one pause each time the log doubles.
		w.nextRestart = 2 * w.size
		return w.empty(ctx)
	}
}

// empty copies the whole log into the database, if readers let it in time.
func (w *wal) empty(ctx context.Context) error {
	// SQLite's own wait is for one reader's lock to come free, which that of a busy
	// reader never does. A new attempt sees that the reader has moved on.
	if err := w.sql.BusyTimeout(0); err != nil {
		return err
	}
	for deadline := time.Now().Add(w.policy.readerWait); ctx.Err() == nil; time.Sleep(5 * time.Millisecond) {
		if blocked, err := w.try(sqlite3.CHECKPOINT_TRUNCATE); !blocked || !time.Now().Before(deadline) {
			return err
		}
	}
	return ctx.Err()
}

func (w *wal) try(mode sqlite3.CheckpointMode) (blocked bool, err error) {
	_, _, err = w.sql.WALCheckpoint("main", mode)
	if err != nil && !errors.Is(err, sqlite3.BUSY) {
		return false, fmt.Errorf("checkpoint: %w", err)
	}
	return err != nil, nil
}
