package cache

// Why the filter does not deny a key that exists
//
// A build starts an empty set, which from then on takes every key that is announced
// or changed. It waits for CommitWithin, and then scans the store. A key announced
// before the set was started has been committed by then, so the scan finds it. A gap,
// in which keys may have gone unheard, discards the set in use and any in the making.

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weirflow/weir/internal/await"
	"github.com/weirflow/weir/limit"
)

// FilterConfig describes a Bloom filter of the keys that exist. A key that it
// denies is not found, without a load. Until it is built it denies nothing.
//
// It learns of a new key from [Cache.Announce], from a write or an invalidation
// on any instance, and from a [Sink].
type FilterConfig[K comparable] struct {
	// Keys lists every key in the store. It is required.
	Keys func(ctx context.Context) iter.Seq2[K, error]
	// Up to Capacity keys (1,000,000), the share FalsePositives (0.01) of those
	// that do not exist gets past. Beyond it more do.
	Capacity       int
	FalsePositives float64
	// CommitWithin is the longest from announcing a key until Keys would list it (10 s).
	CommitWithin time.Duration
	// Rebuild is how often the filter is built anew, to shed deleted keys (1 h).
	Rebuild time.Duration
}

type filter[K comparable] struct {
	cfg   FilterConfig[K]
	inUse atomic.Pointer[bloom[K]]

	mu      sync.RWMutex
	next    *bloom[K]
	abandon context.CancelFunc // ends the builder's present round
	gapped  bool
	err     error
}

func newFilter[K comparable](cfg FilterConfig[K]) (*filter[K], error) {
	if err := cmp.Or(
		notNegative("Filter.Capacity", cfg.Capacity), checkSpan("Filter.CommitWithin", cfg.CommitWithin), checkSpan("Filter.Rebuild", cfg.Rebuild),
	); err != nil {
		return nil, err
	}
	if cfg.Keys == nil {
		return nil, errors.New("config: Filter.Keys is required")
	}
	if !(cfg.FalsePositives >= 0 && cfg.FalsePositives < 1) {
		return nil, fmt.Errorf("config: Filter.FalsePositives is %v, and must be between 0 and 1", cfg.FalsePositives)
	}
	cfg.Capacity = cmp.Or(cfg.Capacity, 1_000_000)
	cfg.FalsePositives = cmp.Or(cfg.FalsePositives, 0.01)
	cfg.CommitWithin = cmp.Or(cfg.CommitWithin, 10*time.Second)
	cfg.Rebuild = cmp.Or(cfg.Rebuild, time.Hour)
	if bloomBytes(cfg.Capacity, cfg.FalsePositives) > 4<<30 {
		return nil, errors.New("config: Filter would take over 4 GiB: lower its Capacity or raise its FalsePositives")
	}
	return &filter[K]{cfg: cfg, next: newBloom[K](cfg.Capacity, cfg.FalsePositives), abandon: func() {}}, nil
}

func (f *filter[K]) add(key K) {
	f.mu.RLock()
	defer f.mu.RUnlock()
	for _, set := range [...]*bloom[K]{f.inUse.Load(), f.next} {
		if set != nil {
			set.add(key)
		}
	}
}

// gap opens the filter until it has been built again.
func (f *filter[K]) gap() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.gapped = true
	f.inUse.Store(nil)
	f.abandon()
}

// run builds the filter whenever that is needed. An instance that is alone has
// heard every announcement ever made, so its first build need not wait.
func (f *filter[K]) run(ctx context.Context, alone bool) {
	for first := alone; ctx.Err() == nil; first = false {
		round, abandon := context.WithCancel(ctx)
		f.mu.Lock()
		f.abandon = abandon
		wait := f.cfg.CommitWithin
		switch {
		case first && !f.gapped:
			wait = 0
		case f.next == nil: // One that was abandoned is as good as new: it only has keys to spare.
			f.next = newBloom[K](f.cfg.Capacity, f.cfg.FalsePositives)
		}
		next := f.next
		f.mu.Unlock()

		if await.Sleep(round, wait) == nil && f.build(round, next) {
			_ = await.Sleep(round, f.cfg.Rebuild) // A gap ends it early.
		}
		abandon()
	}
}

// build scans until it succeeds, and reports whether it put the set to use.
func (f *filter[K]) build(round context.Context, set *bloom[K]) bool {
	for failures := 1; ; failures++ {
		err := f.scan(round, set)
		f.mu.Lock()
		abandoned := round.Err() != nil
		if !abandoned {
			f.err = err
			if err == nil {
				f.inUse.Store(set)
				f.next = nil
			}
		}
		f.mu.Unlock()
		if abandoned || err == nil {
			return !abandoned
		}
		if (limit.Backoff{Initial: time.Second}).Wait(round, failures, err) != nil {
			return false
		}
	}
}

func (f *filter[K]) scan(ctx context.Context, set *bloom[K]) error {
	for key, err := range f.cfg.Keys(ctx) {
		if err := cmp.Or(err, ctx.Err()); err != nil {
			return err
		}
		set.add(key)
	}
	return nil
}

func (f *filter[K]) state() (ready bool, err error) {
	f.mu.RLock()
	defer f.mu.RUnlock()
	return f.inUse.Load() != nil, f.err
}
