package inbox

import (
	"context"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"sync/atomic"
	"time"
)

const formatVersion = 1

// A store is one consumer's records.
type store[T any] struct {
	db       Database[T]
	sql      *statements
	consumer string
	window   time.Duration

	ready     atomic.Bool  // The tables have been checked since the last failure.
	nextPrune atomic.Int64 // Unix time.
}

func newStore[T any](db Database[T], consumer string, window time.Duration) *store[T] {
	return &store[T]{db: db, sql: dialects[db.Dialect()], consumer: url.QueryEscape(consumer), window: window}
}

// A claim is a transaction that holds the ids of some records.
type claim[T any] struct {
	Tx[T]
	records []record
	expires int64
	// known has the records that held some of the ids before.
	known     map[string]record
	forgotten map[string]bool // By message.
}

// claim takes each id for the first record that has it. It waits for any that another
// transaction has yet to commit.
func (s *store[T]) claim(ctx context.Context, records []record) (_ *claim[T], err error) {
	defer func() { s.ready.Store(err == nil) }()
	if !s.ready.Load() {
		if err := s.prepare(ctx); err != nil {
			return nil, err
		}
	}
	now := time.Now()
	c := &claim[T]{records: records, expires: now.Add(s.window).Unix() + 1}
	if c.Tx, err = s.db.Begin(ctx); err != nil {
		return nil, err
	}
	if c.known, err = s.insert(ctx, c, s.consumer, records, c.expires); err == nil {
		c.forgotten, err = s.forgotten(ctx, c, records)
	}
	if err == nil {
		err = s.pruneIfDue(ctx, c, now)
	}
	if err == nil {
		err = c.Exec(ctx, s.sql.mark)
	}
	if err != nil {
		_ = c.Rollback(ctx) // The first error says more.
		return nil, err
	}
	return c, nil
}

func (s *store[T]) insert(ctx context.Context, tx Tx[T], consumer string, records []record, expires int64) (map[string]record, error) {
	if len(records) == 0 {
		return nil, nil
	}
	// Taking ids in one order keeps two claims from waiting for each other.
	records = slices.Clone(records)
	slices.SortStableFunc(records, func(a, b record) int { return strings.Compare(a.id, b.id) })
	records = slices.CompactFunc(records, func(a, b record) bool { return a.id == b.id })

	add, find := s.sql.claim(consumer, expires, records)
	if add.sql != "" {
		if err := tx.Exec(ctx, add.sql, add.args...); err != nil {
			return nil, err
		}
	}
	var r record
	known := make(map[string]record, len(records))
	return known, tx.Query(ctx, find.sql, find.args, []any{&r.id, &r.message, &r.digest, &r.repeats}, func() { known[r.id] = r })
}

// check runs a statement, if there is one, that fails unless the mark is still there.
func (s *store[T]) check(ctx context.Context, tx Tx[T], statement string) error {
	if statement == "" {
		return nil
	}
	if err := tx.Exec(ctx, statement); err != nil {
		return fmt.Errorf("the transaction has ended, and a handler may have committed it or hidden an error: %w", err)
	}
	return nil
}

// commit also takes note of the messages that repeated the ids of others.
func (s *store[T]) commit(ctx context.Context, c *claim[T], repeats []record) error {
	if err := s.check(ctx, c, s.sql.beforeCommit); err != nil {
		return err
	}
	if _, err := s.insert(ctx, c, s.consumer, notes(repeatPrefix, repeats), c.expires); err != nil {
		return err
	}
	if err := s.execFor(ctx, c, s.sql.confirm, s.consumer, c.records); err != nil {
		return err
	}
	return c.Commit(ctx)
}

// execFor runs sql, if there is any, on a consumer's records.
func (s *store[T]) execFor(ctx context.Context, tx Tx[T], sql, consumer string, records []record) error {
	if sql == "" {
		return nil
	}
	statement := forRecords(sql, consumer, records)
	return tx.Exec(ctx, statement.sql, statement.args...)
}

// prepare checks the tables' version. It looks before it creates them, since a
// user who may not create tables may have been given them.
func (s *store[T]) prepare(ctx context.Context) error {
	version, err := s.version(ctx, nil)
	if err != nil || version == 0 {
		if version, err = s.version(ctx, s.sql.create); err != nil {
			return err
		}
	}
	if version != formatVersion {
		return fmt.Errorf("weir_inbox has format %d, and this version of Weir reads format %d", version, formatVersion)
	}
	return nil
}

func (s *store[T]) version(ctx context.Context, first []string) (version int, err error) {
	tx, err := s.db.Begin(ctx)
	if err != nil {
		return 0, err
	}
	defer tx.Rollback(ctx) //nolint:errcheck // If it fails, the connection is closed, to the same effect.
	for _, statement := range first {
		if err := tx.Exec(ctx, statement); err != nil {
			return 0, fmt.Errorf("creating weir_inbox: %w", err)
		}
	}
	const query = `SELECT coalesce(max(version), 0) FROM weir_inbox_format WHERE NOT EXISTS (SELECT 1 FROM weir_inbox WHERE 1 = 0)`
	if err := tx.Query(ctx, query, nil, []any{&version}, func() {}); err != nil {
		return 0, err
	}
	return version, tx.Commit(ctx)
}
