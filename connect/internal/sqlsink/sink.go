// Package sqlsink is the sink that SQLite, PostgreSQL and MySQL share. Each of
// them supplies a [Transact] and a [Dialect].
//
// A write is one transaction. It reads the table's columns, claims each message's
// id in a ledger, decides from what the ledger had what becomes of each message,
// and writes the rows. The claim is what keeps two writers from both inserting, so
// the user's table needs no unique index. A default table has one, and needs the
// claims only for upsert.
package sqlsink

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/connect/sqltable"
)

// maxBody keeps a row, which is copied several times on its way, within the 256 MiB
// that the SQLite driver allows a connection.
const maxBody = 32 << 20

var (
	errNoTable  = errors.New("it does not exist")
	errNoLedger = errors.New("one of weir_tables, weir_ledger and weir_pruned does not exist")
)

// A Sink is a [weir.Sink] that writes to one table. It is safe for concurrent use,
// also by several processes, and holds nothing that needs closing.
type Sink struct {
	transact Transact
	dialect  *Dialect
	name     string // The database's, for errors.
	settings settings
	unmapped tally

	layout    atomic.Pointer[layout]
	hasLedger atomic.Bool
	// beganPlain says that the sink found no ledger, so no EventID came before it.
	beganPlain atomic.Bool
	// wroteOwn says that the table has been the user's own. If it goes missing, it
	// is about to be made again, and a default table would be in the way.
	wroteOwn  atomic.Bool
	nextPrune atomic.Int64 // Unix time.
}

// New returns a sink, without I/O. Errors begin with name.
func New(transact Transact, dialect *Dialect, name string, cfg sqltable.Config) (sqltable.Sink, error) {
	settings, err := parseConfig(cfg)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	return &Sink{transact: transact, dialect: dialect, name: name, settings: settings, unmapped: tally{named: map[string]*uint64{}}}, nil
}

// Write stores msgs, in one transaction unless the database refuses some. If it returns
// [weir.Outcomes], those with a nil outcome are stored. If it rejects the batch, none is.
func (s *Sink) Write(ctx context.Context, msgs []weir.Message) error {
	done, err := s.write(ctx, msgs)
	if err != nil {
		s.hasLedger.Store(false)
		return s.explain(err)
	}
	s.wroteOwn.Store(done.own)
	s.unmapped.add(done.unmapped)
	return done.outcomes.Err()
}

func (s *Sink) explain(err error) error {
	return fmt.Errorf("%s: table %q: %w", s.name, s.settings.Table, err)
}

// A result is what holds once a write's transaction has committed.
type result struct {
	outcomes weir.Outcomes // May be nil if all are.
	unmapped []string
	own      bool
}

func (s *Sink) write(ctx context.Context, msgs []weir.Message) (done result, err error) {
	for i := range msgs {
		if msgs[i].ID == (weir.ID{}) {
			return done, weir.Reject(errors.New("a message has no id, so it cannot be told from a repeat"))
		}
		if n := len(msgs[i].Body); n > maxBody {
			return done, weir.Reject(fmt.Errorf("a body of %d bytes is %w: the limit is %d", n, weir.ErrTooLarge, maxBody))
		}
	}
	attempt := func(tx Tx) error {
		l, err := s.currentLayout(tx)
		if err == nil {
			done, err = s.attempt(tx, l, msgs)
		}
		return err
	}
	err = s.transact(ctx, attempt)
	if errors.Is(err, errNoTable) && len(s.settings.sources) == 0 && !s.wroteOwn.Load() {
		if err = s.create(ctx, s.dialect.CreateEvents(s.settings.Table)); err == nil {
			err = s.transact(ctx, attempt)
		}
	}
	if errors.Is(err, errNoLedger) {
		if err = s.create(ctx, s.dialect.CreateLedger); err == nil {
			err = s.transact(ctx, attempt)
		}
	}
	if weir.IsRejected(err) {
		return s.sift(ctx, msgs)
	}
	return done, err
}

// create has a transaction to itself, because MySQL commits at each CREATE.
func (s *Sink) create(ctx context.Context, script []Statement) error {
	return s.transact(ctx, func(tx Tx) error {
		if _, err := tx.Exec(script...); err != nil {
			// Whatever its code, this is not the fault of the rows.
			return fmt.Errorf("creating a table: %v", err) //nolint:errorlint // See above.
		}
		return nil
	})
}

func (s *Sink) attempt(tx Tx, l *layout, msgs []weir.Message) (done result, err error) {
	plain := l.keyed && !HasEventIDs(msgs)
	if plain && s.beganPlain.Load() {
		return done, l.insertEvents(tx, msgs)
	}
	if err := s.checkLedger(tx); plain && errors.Is(err, errNoLedger) {
		s.beganPlain.Store(true)
		return done, l.insertEvents(tx, msgs)
	} else if err != nil {
		return done, err
	}
	g, err := openLedger(tx, l, !s.settings.Drained)
	if err != nil {
		return done, err
	}
	now := time.Now()
	expires := now.Add(s.settings.Window).Unix() + 1
	if plain || l.keyed && !s.settings.Upsert {
		done.outcomes, err = l.insertOnce(g, msgs, expires)
	} else {
		done, err = newPlan(l, msgs, s.settings.Upsert).run(g, expires)
	}
	if err != nil {
		return done, err
	}
	if err := g.noteFilled(); err != nil {
		return done, err
	}
	return done, s.pruneIfDue(g, now, len(msgs))
}

func (s *Sink) currentLayout(tx Tx) (*layout, error) {
	table, err := tx.Describe(s.settings.Table)
	if err != nil {
		return nil, err
	}
	if table == nil {
		return nil, errNoTable
	}
	if l := s.layout.Load(); l != nil && l.table.equal(table) {
		return l, nil
	}
	l, err := newLayout(table, &s.settings, s.dialect)
	s.layout.Store(l)
	return l, err
}

func (s *Sink) checkLedger(tx Tx) error {
	if s.hasLedger.Load() {
		return nil
	}
	for _, name := range bookkeeping {
		if table, err := tx.Describe(name); table == nil {
			return cmp.Or(err, errNoLedger)
		}
	}
	s.hasLedger.Store(true)
	return nil
}

// pruneIfDue deletes more entries than a write adds, for as long as any have expired.
func (s *Sink) pruneIfDue(g *ledger, now time.Time, added int) error {
	due := s.nextPrune.Load()
	if now.Unix() < due || !s.nextPrune.CompareAndSwap(due, now.Add(pruneEvery).Unix()) {
		return nil
	}
	more, err := g.prune(now, s.settings.Window, idsAtOnce+3*added)
	if more {
		s.nextPrune.Store(0)
	}
	return err
}
