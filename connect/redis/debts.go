package redis

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
)

// maxOwed is the most keys remembered. Beyond it the whole cache is cleared.
const maxOwed = 10_000

var errOwing = errors.New("some invalidations have not reached the server yet")

// debts is the invalidations that failed. Each is numbered, so that a payment
// does not cancel a debt for the same key that came after it began.
type debts struct {
	mu   sync.RWMutex
	last uint64
	keys map[string]uint64
	all  uint64 // zero if a clearing is not owed
}

func (d *debts) owe(keys []string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.last++
	if len(d.keys)+len(keys) > maxOwed {
		d.all, d.keys = d.last, nil
		return
	}
	if d.keys == nil {
		d.keys = map[string]uint64{}
	}
	for _, key := range keys {
		d.keys[key] = d.last
	}
}

func (d *debts) oweAll() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.last++
	d.all = d.last
}

func (d *debts) err() error {
	d.mu.RLock()
	defer d.mu.RUnlock()
	if d.all > 0 || len(d.keys) > 0 {
		return errOwing
	}
	return nil
}

func (d *debts) pay(ctx context.Context, s *space) (err error) {
	d.mu.RLock()
	upTo, all, keys := d.last, d.all > 0, slices.Collect(maps.Keys(d.keys))
	d.mu.RUnlock()
	if all {
		err = s.clear(ctx)
	} else {
		err = s.invalidate(ctx, keys)
	}
	if err != nil {
		return err
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	maps.DeleteFunc(d.keys, func(_ string, n uint64) bool { return n <= upTo })
	if d.all <= upTo {
		d.all = 0
	}
	return nil
}
