// Package inbox gives each message exactly one effect in a SQL database, by running
// a handler and recording the message's id in the same transaction.
//
// An [Inbox] is a [weir.Sink]. A message's id is its EventID if it has one, and
// otherwise its ID. Ids are scoped by consumer, and remembered for a window.
//
// Messages share a transaction. When one fails, the transaction is rolled back and
// its neighbours are run again without it. So a handler may be called more than
// once for a message, and only what it does through the transaction happens once.
package inbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/weirflow/weir"
)

const defaultWindow = 7 * 24 * time.Hour

// maxShared is the most messages in a transaction. More would save little, and
// hold the handlers' locks for longer.
const maxShared = 256

// Config describes a consumer. T is the type of its transactions.
type Config[T any] struct {
	// Consumer scopes the ids. Processes that share the work share the name, which
	// is 1 to 64 bytes.
	Consumer string

	// Handle makes a message's effect through tx, which it must not end. It should
	// return the error of any statement that fails, since the database may have
	// rolled back. SQLite would then commit the handler's later statements.
	//
	// An error, or a panic, becomes that message's outcome. Use [weir.Reject] for
	// a message that can never succeed.
	Handle func(ctx context.Context, tx T, m weir.Message) error

	// AfterCommit, if set, is called with the messages of each transaction that
	// has committed. It is called again for a redelivery, since the first call may
	// have been lost in a crash. If it fails, so do those messages, and their
	// retry repeats only this call. It must not keep the slice.
	AfterCommit func(ctx context.Context, msgs []weir.Message) error

	// Unordered lets a message be handled after an earlier one with the same key
	// has failed. Messages without a key count as having the same one.
	Unordered bool

	// Window is how long an id is remembered after it was last seen. The default
	// is 7 days. A message of a log that is replayed after that is rejected.
	Window time.Duration
}

// Stats counts outcomes since the inbox was made.
type Stats struct {
	// Handled messages had their effect. Redelivered ones had had it already, and
	// Duplicates repeated the EventID and body of another.
	Handled, Redelivered, Duplicates uint64
	// Rollbacks counts transactions undone by a handler, a failed commit or want of time.
	Rollbacks uint64
}

// An Inbox is safe for concurrent use, also by several processes, and holds
// nothing that needs closing.
type Inbox[T any] struct {
	cfg   Config[T]
	store *store[T]

	handled, redelivered, duplicates, rollbacks atomic.Uint64
}

// New returns an inbox. Its first write creates the tables that are missing.
func New[T any](db Database[T], cfg Config[T]) (*Inbox[T], error) {
	switch {
	case db == nil || db.Dialect() < Postgres || db.Dialect() > SQLite:
		return nil, errors.New("inbox: a database and its dialect are required")
	case cfg.Consumer == "" || len(cfg.Consumer) > 64:
		return nil, fmt.Errorf("inbox: Consumer %q must be 1 to 64 bytes", cfg.Consumer)
	case cfg.Handle == nil:
		return nil, errors.New("inbox: Handle is required")
	case cfg.Window < 0:
		return nil, errors.New("inbox: Window is negative")
	}
	return &Inbox[T]{cfg: cfg, store: newStore(db, cfg.Consumer, cmp.Or(cfg.Window, defaultWindow))}, nil
}

// Stats returns a snapshot.
func (in *Inbox[T]) Stats() Stats {
	return Stats{Handled: in.handled.Load(), Redelivered: in.redelivered.Load(), Duplicates: in.duplicates.Load(), Rollbacks: in.rollbacks.Load()}
}

// Write handles msgs in order. Unless all succeed, or the database fails before
// any has an outcome, it returns [weir.Outcomes]. There a repeated EventID is
// [weir.ErrDuplicate] if the body is the same, and is rejected if not.
func (in *Inbox[T]) Write(ctx context.Context, msgs []weir.Message) error {
	b := newBatch(msgs, !in.cfg.Unordered)
	// A failure shortens the next transaction to what came before it, and success
	// doubles it. So a batch costs O(n) handler calls, however many of them fail.
	for size := maxShared; ; {
		group := b.next(size)
		if len(group) == 0 {
			return b.outcomes.Err()
		}
		sound, err := in.transact(ctx, b, group)
		switch {
		case err == nil:
			size = min(2*size, maxShared)
		case ctx.Err() != nil:
			// Not wrapped: it may be one message's rejection, which the others must not share.
			return b.abandon(fmt.Errorf("inbox: %w: %v", ctx.Err(), err)) //nolint:errorlint // See above.
		case sound == unreachable:
			return b.abandon(fmt.Errorf("inbox: %w", err))
		case sound == 0:
			b.settle(group[0], err)
			size = max(1, size/2)
		default:
			size = sound
		}
	}
}
