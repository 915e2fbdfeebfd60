package behind

import (
	"context"
	"errors"
	"fmt"
	"iter"

	"github.com/weirflow/weir/cache"
)

// A Cache is a [cache.Cache] that reads and writes through a [Store].
type Cache[K comparable, V any] struct {
	*cache.Cache[K, V]
	Store *Store[K, V]
}

// OpenCache opens a store, with a cache in front of it. Leave Load and Write out of
// front. Its Codec defaults to the store's.
//
// The cache forgets a write that is rejected. Its filter is told of unflushed
// keys. If it has a shared tier, a flush invalidates its keys on every instance.
func OpenCache[K comparable, V any](cfg Config[K, V], front cache.Config[K, V]) (*Cache[K, V], error) {
	if front.Load != nil || front.Write != nil || front.Unflushed != nil {
		return nil, errors.New("behind: the cache gets its Load, Write and Unflushed from the store: set Load and Write in the store's config")
	}
	s, err := open(cfg)
	if err != nil {
		return nil, err
	}
	front.Load, front.Write, front.Unflushed = s.Load, s.Write, s.unflushed
	if front.Codec == nil {
		front.Codec = cfg.Codec
	}
	if front.Filter != nil && front.Filter.Keys != nil {
		filter := *front.Filter
		filter.Keys = s.withUnflushed(filter.Keys)
		front.Filter = &filter
	}
	c, err := cache.New(front)
	if err != nil {
		return nil, errors.Join(err, s.Close())
	}

	// A cache that cannot reach its tier tells it as soon as it can, so its errors need no retry.
	flushed, rejected := s.cfg.Flushed, s.cfg.Rejected
	s.cfg.Rejected = func(ctx context.Context, r Rejection[K, V]) {
		_ = c.Invalidate(ctx, r.Key)
		rejected(ctx, r)
	}
	if front.Shared != nil {
		// Another instance may have loaded the database's older value since the write.
		s.cfg.Flushed = func(ctx context.Context, keys []K) {
			_ = c.Invalidate(ctx, keys...)
			flushed(ctx, keys)
		}
	}
	s.start()
	return &Cache[K, V]{Cache: c, Store: s}, nil
}

// unflushed is [cache.Config.Unflushed]. A write leaves the backlog only after its
// flush has invalidated the key, so by then the tier has nothing older.
func (s *Store[K, V]) unflushed(key K) (*cache.Write[K, V], error) {
	records, _, err := s.backlog.split([]K{key})
	if len(records) == 0 {
		return nil, err
	}
	w, err := s.coder.decode(records[0])
	if err != nil {
		return nil, fmt.Errorf("behind: %w", err)
	}
	return &w, nil
}

// withUnflushed lists the backlog before the database, or a flush could hide a key from both.
func (s *Store[K, V]) withUnflushed(stored func(context.Context) iter.Seq2[K, error]) func(context.Context) iter.Seq2[K, error] {
	return func(ctx context.Context) iter.Seq2[K, error] {
		return func(yield func(K, error) bool) {
			var unflushed []K
			for w := range s.backlog.all {
				unflushed = append(unflushed, w.key)
			}
			for _, key := range unflushed {
				if !yield(key, nil) {
					return
				}
			}
			stored(ctx)(yield)
		}
	}
}

// Close closes the store, as [Store.Close] does, and then the cache.
func (c *Cache[K, V]) Close() error { return errors.Join(c.Store.Close(), c.Cache.Close()) }
