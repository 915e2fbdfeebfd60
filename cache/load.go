package cache

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"slices"
	"time"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/limit"
)

// A load that someone waits for goes ahead of a refresh.
const (
	awaited    = limit.Normal
	background = limit.Low
)

// A flight is the work of finishing some claims. It belongs to no reader.
type flight[K comparable, V any] struct {
	*Cache[K, V]
	load     LoadFunc[K, V]
	priority limit.Priority
}

// launch returns a claim for each key, and starts a flight for those that are new.
func (c *Cache[K, V]) launch(ctx context.Context, keys []K, load LoadFunc[K, V], priority limit.Priority) []*claim[K, V] {
	f := flight[K, V]{c, load, priority}
	all := make([]*claim[K, V], len(keys))
	var claims []*claim[K, V]
	for i, key := range keys {
		var mine bool
		if all[i], mine = c.local.claimLoad(key, f.grace()); mine {
			claims = append(claims, all[i])
		}
	}
	if len(claims) > 0 && !c.spawn(func() { f.run(ctx, claims) }) {
		f.fail(claims, weir.ErrClosed)
	}
	return all
}

// grace is how long ago a value may have expired, and still end the flight.
func (f flight[K, V]) grace() time.Duration {
	if f.priority == background {
		return 0
	}
	return f.cfg.StaleWhileRefresh
}

func (f flight[K, V]) run(ctx context.Context, claims []*claim[K, V]) {
	if f.cfg.Unflushed != nil {
		if claims = slices.DeleteFunc(claims, f.finishUnflushed); len(claims) == 0 {
			return
		}
	}
	ctx, cancel := context.WithCancelCause(context.WithoutCancel(ctx))
	defer cancel(nil)
	defer context.AfterFunc(f.life, func() { cancel(weir.ErrClosed) })()
	if f.shared != nil {
		f.runShared(ctx, claims)
	} else {
		f.runAlone(ctx, claims)
	}
}

// finishUnflushed finishes a claim if its key has an unflushed write. That costs the
// database nothing, so neither the limit nor the breaker has a say.
func (f flight[K, V]) finishUnflushed(cl *claim[K, V]) bool {
	w, err := f.cfg.Unflushed(cl.key)
	switch {
	case err != nil:
		f.fail([]*claim[K, V]{cl}, err)
	case w != nil:
		f.succeed(cl, f.newEntry(cl, w.Value, !w.Delete), true)
	}
	return w != nil || err != nil
}

// runAlone finishes claims without the shared tier.
func (f flight[K, V]) runAlone(ctx context.Context, claims []*claim[K, V]) {
	entries, err := f.fetch(ctx, claims)
	if err != nil {
		f.fail(claims, err)
		return
	}
	for i, cl := range claims {
		f.succeed(cl, entries[i], !cl.heldOff)
	}
}

func (f flight[K, V]) succeed(cl *claim[K, V], e *entry[V], keep bool) {
	if keep {
		f.local.endLoad(cl, e)
	} else {
		f.local.endLoad(cl, nil)
	}
	cl.finish(e, nil)
}

// fail keeps the entry that a claim has been given to fall back on, if any.
func (f flight[K, V]) fail(claims []*claim[K, V], err error) {
	for _, cl := range claims {
		f.local.endLoad(cl, cl.entry)
		cl.finish(nil, err)
	}
}

// fetch asks the store, and returns an entry for each claim.
func (f flight[K, V]) fetch(ctx context.Context, claims []*claim[K, V]) ([]*entry[V], error) {
	values, err := f.call(ctx, keysOf(claims))
	if err != nil {
		return nil, err
	}
	entries := make([]*entry[V], len(claims))
	for i, cl := range claims {
		value, found := values[cl.key]
		entries[i] = f.newEntry(cl, value, found)
	}
	return entries, nil
}

func keysOf[K comparable, V any](claims []*claim[K, V]) []K {
	keys := make([]K, len(claims))
	for i, cl := range claims {
		keys[i] = cl.key
	}
	return keys
}

var errLoadTimeout = fmt.Errorf("cache: load took longer than LoadTimeout: %w", context.DeadlineExceeded)

// call runs the loader past the guard. It returns on time even if the loader
// does not, which then keeps its place in the concurrency limit until it does.
func (f flight[K, V]) call(ctx context.Context, keys []K) (map[K]V, error) {
	pass, err := f.guard.admit(ctx, f.priority)
	if err != nil {
		f.counts.refused.Add(1)
		return nil, err
	}
	f.counts.loads.Add(1)
	ctx, cancel := context.WithTimeoutCause(ctx, f.cfg.LoadTimeout, errLoadTimeout)
	defer cancel()

	type result struct {
		values map[K]V
		err    error
	}
	done := make(chan result, 1)
	f.running.Go(func() {
		r := result{err: errors.New("cache: loader ended its goroutine")}
		defer func() {
			if p := recover(); p != nil {
				r.err = fmt.Errorf("cache: loader panicked: %v\n%s", p, debug.Stack())
			}
			pass.permit.Release(r.err)
			done <- r
		}()
		r.values, r.err = f.load(ctx, keys)
		if errors.Is(r.err, ErrNotFound) {
			r = result{}
			if len(keys) > 1 {
				r.err = errors.New("cache: Load returned ErrNotFound for several keys: leave those that do not exist out of its result")
			}
		}
	})

	var r result
	select {
	case r = <-done:
	case <-ctx.Done():
		r.err = ctx.Err()
	}
	if r.err != nil {
		f.counts.failed.Add(1)
		if ctx.Err() != nil {
			r.err = context.Cause(ctx)
		}
	}
	pass.judge(r.err)
	return r.values, r.err
}
