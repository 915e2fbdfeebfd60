package cache

import (
	"context"
	"errors"
	"fmt"
	"slices"
)

// Set writes a value through to the store. See [Cache.Apply].
func (c *Cache[K, V]) Set(ctx context.Context, key K, value V) error {
	return c.Apply(ctx, []Write[K, V]{{Key: key, Value: value}})
}

// Delete removes a key from the store. See [Cache.Apply].
func (c *Cache[K, V]) Delete(ctx context.Context, key K) error {
	return c.Apply(ctx, []Write[K, V]{{Key: key, Delete: true}})
}

// Apply gives writes to [Config.Write], and then keeps them. It invalidates a key
// instead if the store failed, or if another write or a load of that key overlapped.
// After [ErrNotShared] the store has the writes.
//
// Writes do not wait for each other, nor pass the limit or the breaker.
func (c *Cache[K, V]) Apply(ctx context.Context, writes []Write[K, V]) (err error) {
	if c.cfg.Write == nil {
		return errors.New("cache: Config.Write is not set")
	}
	if err := c.closed(); err != nil || len(writes) == 0 {
		return err
	}
	last := lastOfEachKey(writes)
	keys := make([]K, len(last))
	for i, w := range last {
		keys[i] = w.Key
	}
	if err := c.Announce(ctx, keys...); err != nil {
		return err
	}
	claims := make([]*claim[K, V], len(last))
	for i, key := range keys {
		claims[i] = c.local.claimWrite(key)
	}
	var token string
	if c.shared != nil {
		token = c.shared.claim(ctx, keys)
	}

	entries := make([]*entry[V], len(last))
	defer func() { // Whatever became of the write, it may have been committed.
		if c.shared != nil {
			if told := c.shared.replace(ctx, token, keys, entries); err == nil {
				err = told
			}
		}
		for i, cl := range claims {
			c.local.endWrite(cl, entries[i])
		}
	}()
	if err := c.cfg.Write(ctx, writes); err != nil {
		return err
	}
	for i, w := range last {
		entries[i] = c.newEntry(claims[i], w.Value, !w.Delete)
	}
	return nil
}

func lastOfEachKey[K comparable, V any](writes []Write[K, V]) []Write[K, V] {
	if len(writes) == 1 {
		return writes
	}
	seen := make(map[K]bool, len(writes))
	last := make([]Write[K, V], 0, len(writes))
	for _, w := range slices.Backward(writes) {
		if !seen[w.Key] {
			seen[w.Key] = true
			last = append(last, w)
		}
	}
	return last
}

// Invalidate forgets keys on every instance. Call it after your own write has
// been committed. It does so even if ctx has ended, and can fail with [ErrNotShared].
func (c *Cache[K, V]) Invalidate(ctx context.Context, keys ...K) error {
	if err := c.closed(); err != nil {
		return err
	}
	c.invalidateLater(keys)
	return c.invalidate(ctx, keys)
}

// invalidate drops locally last, to catch a load that found the old entry in the tier.
func (c *Cache[K, V]) invalidate(ctx context.Context, keys []K) (err error) {
	c.counts.invalidated.Add(uint64(len(keys)))
	if c.shared != nil {
		err = c.shared.invalidate(ctx, keys)
	}
	for _, key := range keys {
		c.forget(key)
	}
	return err
}

// InvalidateAll is [Cache.Invalidate] for every key. The filter is built again.
func (c *Cache[K, V]) InvalidateAll(ctx context.Context) error {
	if err := c.closed(); err != nil {
		return err
	}
	defer c.forgetAll()
	if c.shared == nil {
		return nil
	}
	return notShared(c.shared.Clear(context.WithoutCancel(ctx)))
}

// Announce adds keys to the filter of every instance. Call it before you commit
// a write that creates them, and do not commit if it fails. Without
// [Config.Filter] it does nothing.
func (c *Cache[K, V]) Announce(ctx context.Context, keys ...K) error {
	if err := c.closed(); err != nil || c.filter == nil {
		return err
	}
	for _, key := range keys {
		c.filter.add(key)
	}
	if c.shared != nil {
		if err := c.shared.announce(ctx, keys); err != nil {
			return fmt.Errorf("cache: announce keys to the other instances: %w", err)
		}
	}
	return nil
}

// forget takes note that a key has changed, and so may exist.
func (c *Cache[K, V]) forget(key K) {
	if c.filter != nil {
		c.filter.add(key)
	}
	c.local.drop(key)
}

func (c *Cache[K, V]) forgetAll() {
	c.counts.resets.Add(1)
	if c.filter != nil {
		c.filter.gap()
	}
	c.local.reset()
	// A large cache takes too long to empty for its tier to wait. One purge is queued at most.
	if !c.purgeQueued.Swap(true) {
		c.spawn(func() {
			c.purging.Lock()
			defer c.purging.Unlock()
			c.purgeQueued.Store(false)
			c.local.purge()
		})
	}
}
