package cache

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"time"

	"github.com/weirflow/weir/cache/tier"
	"github.com/weirflow/weir/limit"
)

// shared is the tier, in terms of the cache's own keys and entries.
type shared[K comparable, V any] struct {
	tier.Tier
	cache *Cache[K, V]
	text  keyText[K]
	heard func(instant)
	// absences keeps this instance to MaxAbsent of them in the tier.
	absences *limit.Rate
}

func (c *Cache[K, V]) join() error {
	text, err := newKeyText[K]()
	if err != nil {
		return err
	}
	half := (c.cfg.MaxAbsent + 1) / 2 // at once, and the rest over their lifetime
	absences, err := limit.NewRate(limit.RateConfig{Burst: half, PerSecond: float64(half) / c.cfg.AbsentTTL.Seconds()})
	if err != nil {
		return err
	}
	c.shared = &shared[K, V]{Tier: c.cfg.Shared, cache: c, text: text, absences: absences}
	c.shared.heard = c.local.trust.depend(c.shared.MaxLag())
	return c.shared.Join(c.shared, c.cfg.HoldOff)
}

// Changed implements [tier.Follower].
func (s *shared[K, V]) Changed(names []string) {
	for _, name := range names {
		if key, err := s.text.parse(name); err == nil { // Other text is no key's name.
			s.cache.forget(key)
		}
	}
}

// Reset implements [tier.Follower].
func (s *shared[K, V]) Reset() { s.cache.forgetAll() }

// Heard implements [tier.Follower].
func (s *shared[K, V]) Heard(t time.Time) { s.heard(t.Sub(s.cache.local.start)) }

// names spells keys. One that cannot be spelled is an error, and is left out.
func (s *shared[K, V]) names(keys []K) (names []string, failure error) {
	names = make([]string, 0, len(keys))
	for _, key := range keys {
		if name, err := s.text.format(key); err != nil {
			failure = fmt.Errorf("cache: key has no text: %w", err)
		} else {
			names = append(names, name)
		}
	}
	return names, failure
}

func (s *shared[K, V]) sync(ctx context.Context, keys []K) error {
	names, err := s.names(keys)
	if err != nil {
		return err
	}
	return s.Sync(ctx, names)
}

func (s *shared[K, V]) announce(ctx context.Context, keys []K) error {
	names, err := s.names(keys)
	return errors.Join(err, s.Invalidate(context.WithoutCancel(ctx), names))
}

func (s *shared[K, V]) invalidate(ctx context.Context, keys []K) error {
	return notShared(s.announce(ctx, keys))
}

// claim begins a write. It returns no token if it failed, since it may yet take effect:
// after the write, and after another that should have cost it the keys.
func (s *shared[K, V]) claim(ctx context.Context, keys []K) (token string) {
	token = rand.Text()
	if names, err := s.names(keys); err != nil || s.Claim(ctx, token, names) != nil {
		return ""
	}
	return token
}

// replace ends a write, and sets to nil the entries that the tier did not take.
func (s *shared[K, V]) replace(ctx context.Context, token string, keys []K, entries []*entry[V]) error {
	names, err := s.names(keys)
	if err != nil || token == "" {
		clear(entries)
		return s.invalidate(ctx, keys)
	}
	fills := make([]tier.Fill, len(names))
	for i, name := range names {
		// A value that cannot be encoded is only invalidated. Its next read says why.
		if fills[i], err = s.encode(name, entries[i]); err != nil {
			entries[i] = nil
		}
	}
	held, err := s.Replace(context.WithoutCancel(ctx), token, fills)
	for i := range entries {
		if err != nil || !held[i] {
			entries[i] = nil
		}
	}
	return notShared(err)
}

// encode returns a fill that stores nothing if e is nil or cannot be encoded.
func (s *shared[K, V]) encode(name string, e *entry[V]) (tier.Fill, error) {
	fill := tier.Fill{Key: name}
	switch {
	case e == nil:
	case !e.absent:
		value, err := s.cache.cfg.Codec.Encode(e.value)
		if err != nil {
			return fill, fmt.Errorf("cache: encode a value: %w", err)
		}
		fill.Entry, fill.Keep = &tier.Entry{Value: value, Fresh: e.expires - s.cache.local.now()}, s.cache.cfg.keep()
	case s.absences.Allow(1):
		fill.Entry = &tier.Entry{Absent: true, Fresh: e.expires - s.cache.local.now()}
	}
	return fill, nil
}

// decode returns nil for no entry, and for one that this program cannot read.
func (s *shared[K, V]) decode(cl *claim[K, V], stored *tier.Entry, asked instant) *entry[V] {
	if stored == nil {
		return nil
	}
	e := &entry[V]{origin: cl.origin, absent: stored.Absent, expires: asked + stored.Fresh}
	if !e.absent {
		var err error
		if e.value, err = s.cache.cfg.Codec.Decode(stored.Value); err != nil {
			s.cache.counts.undecodable.Add(1)
			return nil
		}
	}
	return e
}

func notShared(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("cache: %w: %w", ErrNotShared, err)
}
