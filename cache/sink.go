package cache

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/cache/pattern"
	"github.com/weirflow/weir/change"
	"github.com/weirflow/weir/internal/await"
)

// SinkConfig says how a cache follows a change feed.
type SinkConfig struct {
	// Keys gives each table the patterns that make a cache key's text from one of
	// its rows: "{id}" for a key that is the column id. See package pattern.
	Keys map[string][]string
	// Refresh loads a changed key again at once, if this instance had it in memory.
	// It needs [Config.Load].
	Refresh bool

	// Feed is the feed that is delivered to the sink, if it runs in this process.
	// It must follow every table of Keys. While it is more than MaxLag (5 s) behind,
	// the filter denies nothing, and no entry is kept in memory for longer than MaxLag.
	Feed   change.Feed
	MaxLag time.Duration
}

// A Sink is a [weir.Sink] for change events. It invalidates the keys of a row
// before and after its change. A truncate, a reset, and a change that lacks a
// column of the key invalidate everything. It needs keys that have a text form.
type Sink[K comparable, V any] struct {
	cache   *Cache[K, V]
	tables  pattern.Tables
	text    keyText[K]
	refresh bool
}

// NewSink returns a sink that lasts as long as the cache.
func NewSink[K comparable, V any](c *Cache[K, V], cfg SinkConfig) (*Sink[K, V], error) {
	tables, badKeys := pattern.ParseTables(cfg.Keys)
	text, badType := newKeyText[K]()
	if err := cmp.Or(badKeys, badType, checkSpan("MaxLag", cfg.MaxLag)); err != nil {
		return nil, fmt.Errorf("cache: %w", err)
	}
	if cfg.Refresh && c.cfg.Load == nil {
		return nil, errNoLoad
	}
	if cfg.Feed != nil {
		followed := cfg.Feed.Tables()
		for table := range tables {
			if !slices.Contains(followed, table) {
				return nil, fmt.Errorf("cache: the feed does not follow %s, only %s", table, strings.Join(followed, ", "))
			}
		}
		maxLag := cmp.Or(cfg.MaxLag, 5*time.Second)
		heard := c.local.trust.depend(maxLag)
		c.spawn(func() {
			for {
				if t := cfg.Feed.CaughtUp(); !t.IsZero() {
					heard(t.Sub(c.local.start))
				}
				if await.Sleep(c.life, max(maxLag/16, time.Millisecond)) != nil {
					return
				}
			}
		})
	}
	return &Sink[K, V]{cache: c, tables: tables, text: text, refresh: cfg.Refresh}, nil
}

// Write implements [weir.Sink].
func (s *Sink[K, V]) Write(ctx context.Context, msgs []weir.Message) error {
	c := s.cache
	if err := c.closed(); err != nil {
		return err
	}
	stale := s.tables.Stale(msgs)
	c.counts.incomplete.Add(uint64(stale.Incomplete))
	keys, unreadable := s.parse(stale.Keys)
	if unreadable != nil || len(stale.All) > 0 {
		return cmp.Or(c.InvalidateAll(ctx), unreadable, stale.Rejected)
	}
	var wanted []K
	if s.refresh {
		wanted = slices.DeleteFunc(slices.Clone(keys), func(key K) bool { return !c.local.wanted(key) })
	}
	if err := c.Invalidate(ctx, keys...); err != nil {
		return err
	}
	c.refresh(ctx, wanted, c.cfg.Load)
	return stale.Rejected
}

func (s *Sink[K, V]) parse(texts map[*pattern.Pattern][]string) (keys []K, err error) {
	for p, texts := range texts {
		for _, text := range texts {
			key, err := s.text.parse(text)
			if err != nil {
				return nil, weir.Reject(fmt.Errorf("the pattern %s does not give a key of type %T, so every key was invalidated: %w", p, key, err))
			}
			keys = append(keys, key)
		}
	}
	return keys, nil
}
