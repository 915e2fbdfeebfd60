package behind

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"sync"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/cache"
	"github.com/weirflow/weir/deliver"
	"github.com/weirflow/weir/journal"
)

// A Store is a database with a journal in front of it. It is safe for concurrent use.
type Store[K comparable, V any] struct {
	cfg      Config[K, V]
	coder    coder[K, V]
	backlog  *backlog[K]
	log      *log[K]
	delivery *deliver.Delivery

	rejections  *journal.Journal
	undismissed weir.Reader
	dismissing  sync.Mutex

	stop    context.CancelFunc
	stopped chan struct{}
	runErr  error
	close   func() error
}

// Open opens the store in [Config.Dir], creating it if need be, and starts to
// flush what is left there. It does not wait for the database.
func Open[K comparable, V any](cfg Config[K, V]) (*Store[K, V], error) {
	s, err := open(cfg)
	if err == nil {
		s.start()
	}
	return s, err
}

// open returns a store that does not flush yet.
func open[K comparable, V any](cfg Config[K, V]) (_ *Store[K, V], err error) {
	if err := cfg.complete(); err != nil {
		return nil, err
	}
	s := &Store[K, V]{
		cfg: cfg, coder: coder[K, V]{cfg.KeyCodec, cfg.Codec},
		backlog: newBacklog[K](cfg.MaxBytes, cfg.Linger), stopped: make(chan struct{}),
	}
	s.close = sync.OnceValue(s.shutDown)
	if s.delivery, err = deliver.Open(s.backlog, weir.SinkFunc(s.flush), deliver.Config{
		Order: deliver.AnyOrder, Batch: weir.Size{Count: cfg.MaxBatch}, Concurrency: cfg.Concurrency, Timeout: cfg.Timeout,
		DeadLetters: deliver.DeadLetterFunc(s.reject),
		RejectRun:   100, // A database that rejects everything must not undo every write.
	}); err != nil {
		return nil, err
	}
	if s.rejections, s.undismissed, err = openJournal(filepath.Join(cfg.Dir, rejectionsDir), maxRejections); err != nil {
		return nil, explain(err)
	}
	if s.log, err = openLog(filepath.Join(cfg.Dir, writesDir), s.backlog, s.coder.parse); err != nil {
		return nil, errors.Join(explain(err), s.rejections.Close())
	}
	return s, nil
}

func (s *Store[K, V]) start() {
	var ctx context.Context
	ctx, s.stop = context.WithCancel(context.Background())
	go func() {
		defer close(s.stopped)
		s.runErr = s.delivery.Run(ctx)
	}()
}

// Write is a [cache.WriteFunc]. It returns once writes are on local disk, all of
// them or none.
//
// While the database is [Config.MaxBytes] behind it waits, and if ctx ends first
// it returns a [weir.BusyError] that wraps [ErrFull], and has stored nothing. Once
// it has room it waits for the disk, whatever becomes of ctx.
func (s *Store[K, V]) Write(ctx context.Context, writes []cache.Write[K, V]) (err error) {
	if ctx.Err() != nil || len(writes) == 0 {
		return context.Cause(ctx)
	}
	records, cost := make([]record[K], len(writes)), 0
	for i, w := range writes {
		if records[i], err = s.coder.encode(w); err != nil {
			return fmt.Errorf("behind: %w", err)
		}
		cost += records[i].cost()
	}
	if cost > s.cfg.MaxBytes {
		return fmt.Errorf("behind: %w: the writes count for %d bytes, and MaxBytes is %d", weir.ErrTooLarge, cost, s.cfg.MaxBytes)
	}
	if err := s.backlog.reserve(ctx, cost); err != nil {
		return err
	}
	return s.log.submit(records, cost)
}

// Load is a [cache.LoadFunc]. It asks the database only for keys with no unflushed write.
func (s *Store[K, V]) Load(ctx context.Context, keys []K) (map[K]V, error) {
	// The backlog comes first: a write leaves it only once the database has it.
	unflushed, others, err := s.backlog.split(keys)
	if err != nil {
		return nil, err
	}
	if len(unflushed) == 0 {
		return s.cfg.Load(ctx, keys)
	}
	values := make(map[K]V, len(keys))
	if len(others) > 0 {
		loaded, err := s.cfg.Load(ctx, others)
		if err != nil {
			return nil, err
		}
		maps.Copy(values, loaded)
	}
	for _, r := range unflushed {
		switch w, err := s.coder.decode(r); {
		case err != nil:
			return nil, weir.Reject(fmt.Errorf("behind: %w", err))
		case w.Delete:
			delete(values, w.Key)
		default:
			values[w.Key] = w.Value
		}
	}
	return values, nil
}

// Flush waits until each write that has returned is flushed, superseded or rejected.
func (s *Store[K, V]) Flush(ctx context.Context) error { return s.backlog.drain(ctx, s.stopped) }

// Skip rejects the write that has been failing for longest, which is
// Stats.Delivery.Blocker, or a run of rejections that is being taken for an outage.
func (s *Store[K, V]) Skip() error {
	_, err := s.delivery.Skip()
	return err
}

// Close gives the flushes under way a few seconds, and leaves the rest for the
// next Open. Call [Store.Flush] first if there may not be one.
func (s *Store[K, V]) Close() error { return s.close() }

func (s *Store[K, V]) shutDown() error {
	s.backlog.close()
	if s.stop != nil {
		s.stop()
		<-s.stopped
	}
	return errors.Join(s.runErr, s.log.close(), s.rejections.Close())
}
