// Package sqlsink is the sink that SQLite, PostgreSQL and MySQL share. Each of
// them supplies a [Transact] and a [Dialect].
//
// A write is one transaction. It reads the table's columns, claims each message's
// id in a ledger, decides from what the ledger had what becomes of each message,
// and writes the rows. The claim is what keeps two writers from both inserting, so
// the user's table needs no unique index. A default table has one, and takes
// messages that have no EventID without the ledger.
package sqlsink

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/weirflow/weir"
)

// maxBody keeps a row, which is copied several times on its way, within the 256 MiB
// that the SQLite driver allows a connection.
const maxBody = 32 << 20

var (
	errNoTable  = errors.New("it does not exist")
	errNoLedger = errors.New("the table weir_tables does not exist")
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
	// wroteOwn says that the table has been the user's own. If it goes missing, it
	// is about to be made again, and a default table would be in the way.
	wroteOwn  atomic.Bool
	nextPrune atomic.Int64 // Unix time.
}

// New returns a sink, without I/O. Errors begin with name.
func New(transact Transact, dialect *Dialect, name string, cfg Config) (*Sink, error) {
	settings, err := cfg.parse()
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	return &Sink{transact: transact, dialect: dialect, name: name, settings: settings, unmapped: tally{named: map[string]*uint64{}}}, nil
}

// Write stores msgs in one transaction. If it returns [weir.Outcomes], those with
// a nil outcome are stored. If it rejects the batch, none is.
func (s *Sink) Write(ctx context.Context, msgs []weir.Message) error {
	p, err := s.write(ctx, msgs)
	switch {
	case err != nil:
		s.hasLedger.Store(false)
		return fmt.Errorf("%s: table %q: %w", s.name, s.settings.Table, err)
	case p == nil:
		return nil
	}
	s.wroteOwn.Store(p.layout.own)
	s.unmapped.add(p)
	return p.result()
}

// write returns no plan if the batch needed none.
func (s *Sink) write(ctx context.Context, msgs []weir.Message) (p *plan, err error) {
	for i := range msgs {
		if msgs[i].ID == (weir.ID{}) {
			return nil, weir.Reject(errors.New("a message has no id, so it cannot be told from a repeat"))
		}
		if n := len(msgs[i].Body); n > maxBody {
			return nil, weir.Reject(fmt.Errorf("a body of %d bytes is %w: the limit is %d", n, weir.ErrTooLarge, maxBody))
		}
	}
	attempt := func(tx Tx) (err error) {
		p, err = s.attempt(tx, msgs)
		return err
	}
	err = s.transact(ctx, attempt)
	if errors.Is(err, errNoTable) && len(s.settings.sources) == 0 && !s.wroteOwn.Load() {
		if err = s.create(ctx, s.dialect.CreateEvents); err == nil {
			err = s.transact(ctx, attempt)
		}
	}
	if errors.Is(err, errNoLedger) {
		if err = s.create(ctx, s.dialect.CreateLedger); err == nil {
			err = s.transact(ctx, attempt)
		}
	}
	return p, err
}

// create has a transaction to itself, because MySQL commits at each CREATE.
func (s *Sink) create(ctx context.Context, script []string) error {
	return s.transact(ctx, func(tx Tx) error {
		for _, sql := range script {
			if _, err := tx.Exec(Statement{SQL: strings.Replace(sql, "%s", s.dialect.QuoteTable(s.settings.Table), 1)}); err != nil {
				// Whatever its code, this is not the fault of the rows.
				return fmt.Errorf("creating a table: %v", err) //nolint:errorlint // See above.
			}
		}
		return nil
	})
}

func (s *Sink) attempt(tx Tx, msgs []weir.Message) (*plan, error) {
	l, err := s.currentLayout(tx)
	if err != nil {
		return nil, err
	}
	if l.keyed && !slices.ContainsFunc(msgs, func(m weir.Message) bool { return m.EventID != "" }) {
		return nil, l.insertEvents(tx, msgs, func(int) bool { return false })
	}

	p, now := newPlan(l, msgs, s.settings.Upsert), time.Now()
	g, err := s.openLedger(tx, l)
	if err != nil {
		return nil, err
	}
	known, err := g.claim(p.entries, now.Add(s.settings.Window).Unix()+1)
	if err != nil {
		return nil, err
	}
	var pruned horizons
	if !l.keyed {
		if pruned, err = g.horizons(); err != nil {
			return nil, err
		}
	}
	p.decide(g, known, pruned)
	if _, err := tx.Exec(p.corrections...); err != nil {
		return nil, err
	}
	if err := p.apply(tx); err != nil {
		return nil, err
	}
	if err := g.noteFilled(); err != nil {
		return nil, err
	}
	return p, s.pruneIfDue(g, now, len(msgs))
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

func (s *Sink) openLedger(tx Tx, l *layout) (*ledger, error) {
	if !s.hasLedger.Load() {
		table, err := tx.Describe("weir_tables")
		if err != nil {
			return nil, err
		}
		if table == nil {
			return nil, errNoLedger
		}
		s.hasLedger.Store(true)
	}
	return openLedger(tx, l, !s.settings.Drained)
}

// pruneIfDue deletes more entries than a write adds, for as long as any have expired.
func (s *Sink) pruneIfDue(g *ledger, now time.Time, added int) error {
	due := s.nextPrune.Load()
	if now.Unix() < due || !s.nextPrune.CompareAndSwap(due, now.Add(pruneEvery).Unix()) {
		return nil
	}
	more, err := g.prune(now, pruneChunk+2*added)
	if more {
		s.nextPrune.Store(0)
	}
	return err
}
