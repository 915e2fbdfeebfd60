// Package feed is what the change feeds of all databases share: their config, their
// position, the IDs and order of their messages, and how far they have caught up. A
// [Driver] reads one kind of log.
package feed

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/change"
	"github.com/weirflow/weir/queue"
)

// readAhead bounds the messages that are read from the server and not yet fetched.
var readAhead = weir.Size{Count: 4096, Bytes: 1 << 20}

// A Driver connects, and passes the log to w until it fails or ctx ends. It is run
// again at once if it returns [Lost] or [ErrChanged].
type Driver func(ctx context.Context, w *Writer) error

// Lost is a driver's error for a position that the server cannot resume from. Its
// text is the reason for the reset.
type Lost string //nolint:errname // It reads well as feed.Lost("why").

func (l Lost) Error() string { return string(l) }

// ErrChanged is a driver's error for a change to what it checks when it connects,
// such as the tables' [Shapes].
var ErrChanged = errors.New("the server has changed under the feed")

// A Feed is a [change.Feed] over a [Driver].
type Feed struct {
	name   string
	cfg    change.FeedConfig
	driver Driver

	ctx    context.Context
	cancel context.CancelCauseFunc
	jobs   sync.WaitGroup

	mu     sync.Mutex
	run    *run
	ledger atomic.Pointer[ledger] // nil before the first Fetch
	lost   Lost                   // belongs to the run

	failure                  atomic.Pointer[error] // the latest that Fetch returned
	live                     atomic.Bool
	changes, resets, trimmed atomic.Uint64
	lastReset                atomic.Pointer[string]
}

var _ change.Feed = (*Feed)(nil)

// A run lasts from a Fetch until an error.
type run struct {
	messages *queue.Queue[weir.Message]
	err      error // set before messages is closed
}

// New returns a feed with a resolved config, whose errors begin with name.
func New(name string, cfg change.FeedConfig, driver Driver) *Feed {
	f := &Feed{name: name, cfg: cfg, driver: driver, lost: "the feed is starting with no position"}
	f.ctx, f.cancel = context.WithCancelCause(context.Background())
	f.lastReset.Store(new(string))
	return f
}

// Fetch is that of [weir.Source]. Offsets have no gaps.
func (f *Feed) Fetch(ctx context.Context, limit weir.Size) (weir.Run, error) {
	r, err := f.start()
	if err != nil {
		f.failure.Store(new(err))
		return weir.Run{}, err
	}
	msgs, err := r.messages.TakeBatch(ctx, nil, queue.BatchLimit{Count: max(limit.Count, 1), Bytes: max(limit.Bytes, 1)})
	if !errors.Is(err, weir.ErrClosed) || f.ctx.Err() != nil {
		return weir.Run{Messages: msgs}, err
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.run = nil
	err = fmt.Errorf("%s: %w", f.name, r.err)
	f.failure.Store(new(err))
	return weir.Run{}, err
}

func (f *Feed) start() (*run, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.ctx.Err() != nil {
		return nil, weir.ErrClosed
	}
	if f.run != nil {
		return f.run, nil
	}
	if f.ledger.Load() == nil {
		store, cursor, err := openStore(f.cfg.Dir)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", f.name, err)
		}
		f.ledger.Store(newLedger(store, cursor))
	}
	messages, err := queue.New(queue.Config[weir.Message]{
		Capacity: readAhead.Count,
		MaxBytes: readAhead.Bytes,
		Size:     func(m weir.Message) int { return min(m.Bytes(), readAhead.Bytes) }, // A larger one goes alone.
	})
	if err != nil {
		return nil, err
	}
	r := &run{messages: messages}
	f.run = r
	f.jobs.Go(func() {
		r.err = f.follow(messages)
		messages.Close()
	})
	return r, nil
}

// follow runs the driver until it fails for a reason that starting again may not cure.
func (f *Feed) follow(messages *queue.Queue[weir.Message]) error {
	l := f.ledger.Load()
	for {
		c, err := l.rewind(f.ctx)
		if err != nil {
			return err
		}
		if f.cfg.Temporary && c.Position != (Position{}) {
			c.Position, f.lost = Position{}, "the feed keeps no position, and has connected again"
		}
		err = f.driver(f.ctx, &Writer{feed: f, ledger: l, messages: messages, cursor: c})
		f.live.Store(false)

		lost, isLost := errors.AsType[Lost](err)
		if !isLost {
			if errors.Is(err, ErrChanged) {
				continue
			}
			return err
		}
		resumed := c.Position != Position{}
		if c, err = l.rewind(f.ctx); err != nil {
			return err
		}
		c.Position, f.lost = Position{}, lost
		l.move(c)
		if !resumed { // It was a fresh start that failed, so let the caller back off.
			return lost
		}
	}
}

// Commit is that of [weir.Source]. It keeps none of [weir.Progress.Beyond].
func (f *Feed) Commit(_ context.Context, progress weir.Progress) error {
	f.mu.Lock()
	closed := f.ctx.Err() != nil
	if !closed {
		f.jobs.Add(1)
		defer f.jobs.Done()
	}
	f.mu.Unlock()
	l := f.ledger.Load()
	if closed {
		return weir.ErrClosed
	} else if l == nil {
		return nil
	}
	l.commit(progress.Next)
	return l.save()
}

// Tables is that of [change.Feed].
func (f *Feed) Tables() []string { return slices.Clone(f.cfg.Tables) }

// Types is that of [change.Feed].
func (f *Feed) Types(table string) (types change.Types, known bool) {
	if l := f.ledger.Load(); l != nil {
		types, known = l.latest().Types[table]
	}
	return maps.Clone(types), known
}

// CaughtUp is that of [change.Feed].
func (f *Feed) CaughtUp() time.Time {
	if l := f.ledger.Load(); l != nil {
		if t := l.caughtUp.Load(); t != nil {
			return *t
		}
	}
	return time.Time{}
}

// Sync is that of [change.Feed].
func (f *Feed) Sync(ctx context.Context) error {
	called := time.Now()
	err := Poll(ctx, func() (bool, error) { return f.CaughtUp().After(called), context.Cause(f.ctx) })
	if failure := f.failure.Load(); err != nil && failure != nil && !f.live.Load() {
		return fmt.Errorf("%w: %w", err, *failure)
	}
	return err
}

// Stats is that of [change.Feed].
func (f *Feed) Stats() change.FeedStats {
	return change.FeedStats{
		Live: f.live.Load(), CaughtUp: f.CaughtUp(), LastReset: *f.lastReset.Load(),
		Changes: f.changes.Load(), Resets: f.resets.Load(), Trimmed: f.trimmed.Load(),
	}
}

// Close is that of [change.Feed].
func (f *Feed) Close() error {
	f.mu.Lock()
	again := f.ctx.Err() != nil
	f.cancel(weir.ErrClosed)
	f.mu.Unlock()
	f.jobs.Wait()
	if l := f.ledger.Load(); l != nil && !again {
		return errors.Join(l.save(), l.store.close())
	}
	return nil
}
