package cache

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/weirflow/weir/cache/tier"
	"github.com/weirflow/weir/limit"
)

// A LoadFunc reads keys, which are distinct, from the store. It leaves those
// that do not exist out of its result, and does not change the slice.
type LoadFunc[K comparable, V any] func(ctx context.Context, keys []K) (map[K]V, error)

// A WriteFunc applies writes to the store, in order, and returns once a load
// would see them. It must not change or keep the slice.
type WriteFunc[K comparable, V any] func(ctx context.Context, writes []Write[K, V]) error

// A Write sets a key to a value, or deletes it.
type Write[K comparable, V any] struct {
	Key    K
	Value  V
	Delete bool
}

// Config describes a [Cache]. The zero value is a local cache for cache-aside use.
type Config[K comparable, V any] struct {
	// Load is needed by Get and GetMany. It is given up to MaxBatch keys (500).
	Load     LoadFunc[K, V]
	MaxBatch int
	// Write is needed by Set, Delete and Apply.
	Write WriteFunc[K, V]
	// Unflushed, if not nil, returns a key's write that Write has taken and the
	// database has not, or nil. It is asked before the shared tier, which another
	// instance may have filled from the database. Package behind sets it.
	Unflushed func(key K) (*Write[K, V], error)

	// MaxSize is the most values in memory (100,000), or with Weigh their
	// greatest total weight, which then has no default.
	MaxSize int
	Weigh   func(K, V) uint32

	// TTL is the longest that a value is fresh (5 min). Each value's time is cut
	// by a random share of up to Jitter (0.1; negative for none), so that values
	// that were loaded together do not expire together.
	TTL    time.Duration
	Jitter float64
	// AbsentTTL is TTL for a key that does not exist (10 s, or TTL if that is
	// less). Up to MaxAbsent of them (10,000) are kept, apart from the values.
	AbsentTTL time.Duration
	MaxAbsent int

	// StaleWhileRefresh is how long an expired value is still served at once,
	// while one load replaces it. StaleIfError is how long it is served when its
	// load fails, is refused or outlasts the caller. Neither ever serves a value
	// that this instance knows to be invalidated.
	StaleWhileRefresh, StaleIfError time.Duration

	// HoldOff is how long after a key changes that its loads are not kept. Set it
	// above the lag of the replica that they read.
	HoldOff time.Duration
	// InvalidateAgain, if not zero, repeats each Invalidate after that long. This
	// delayed double delete is best effort: it is held in memory, within a bound.
	InvalidateAgain time.Duration

	// LoadTimeout ends a load (10 s), or the wait for another instance's.
	LoadTimeout time.Duration
	// Concurrency limits this instance's loads. Here Max defaults to 100, and
	// MaxWait to half of LoadTimeout.
	Concurrency limit.ConcurrencyConfig
	// After BreakAfter failed loads in a row (10), loads are refused for BreakFor
	// (1 s), and then one is tried. An error marked with [weir.Reject] does not count.
	BreakAfter int
	BreakFor   time.Duration

	// Filter, if not nil, answers for keys that do not exist.
	Filter *FilterConfig[K]

	// Shared, if not nil, is a tier that the cache has in common with its other
	// instances, and closes. It needs a Codec, and keys that have a text form:
	// strings, integers, or a type with MarshalText and UnmarshalText.
	Shared tier.Tier
	Codec  Codec[V]
}

// complete checks the config and fills in its defaults.
func (c *Config[K, V]) complete() error {
	if err := cmp.Or(
		notNegative("MaxBatch", c.MaxBatch), notNegative("MaxSize", c.MaxSize), notNegative("MaxAbsent", c.MaxAbsent),
		notNegative("BreakAfter", c.BreakAfter), checkSpan("BreakFor", c.BreakFor), checkSpan("LoadTimeout", c.LoadTimeout),
		checkSpan("TTL", c.TTL), checkSpan("AbsentTTL", c.AbsentTTL),
		checkSpan("StaleWhileRefresh", c.StaleWhileRefresh), checkSpan("StaleIfError", c.StaleIfError),
		checkSpan("HoldOff", c.HoldOff), checkSpan("InvalidateAgain", c.InvalidateAgain),
	); err != nil {
		return err
	}
	switch {
	case !(c.Jitter < 1):
		return fmt.Errorf("config: Jitter is %v, and must be less than 1", c.Jitter)
	case c.Weigh != nil && c.MaxSize == 0:
		return errors.New("config: Weigh needs a MaxSize in the same unit")
	case c.Shared != nil && c.Codec == nil:
		return errors.New("config: Shared needs a Codec, such as cache.JSON")
	}
	c.MaxBatch = cmp.Or(c.MaxBatch, 500)
	c.MaxSize = cmp.Or(c.MaxSize, 100_000)
	c.TTL = cmp.Or(c.TTL, 5*time.Minute)
	c.Jitter = max(0, cmp.Or(c.Jitter, 0.1))
	c.AbsentTTL = cmp.Or(c.AbsentTTL, min(c.TTL, 10*time.Second))
	c.MaxAbsent = cmp.Or(c.MaxAbsent, 10_000)
	c.LoadTimeout = cmp.Or(c.LoadTimeout, 10*time.Second)
	c.Concurrency.Max = cmp.Or(c.Concurrency.Max, max(100, c.Concurrency.Min, c.Concurrency.Initial))
	c.Concurrency.MaxWait = cmp.Or(c.Concurrency.MaxWait, c.LoadTimeout/2)
	c.BreakAfter = cmp.Or(c.BreakAfter, 10)
	c.BreakFor = cmp.Or(c.BreakFor, time.Second)
	return nil
}

// keep is how long a value is of use after it expires.
func (c *Config[K, V]) keep() time.Duration { return max(c.StaleWhileRefresh, c.StaleIfError) }

// maxSpan leaves room to add any few durations together.
const maxSpan = 10 * 366 * 24 * time.Hour

func checkSpan(name string, d time.Duration) error {
	if d > maxSpan {
		return fmt.Errorf("config: %s is %v, and must not be above ten years", name, d)
	}
	return notNegative(name, d)
}

func notNegative[N int | time.Duration](name string, n N) error {
	if n < 0 {
		return fmt.Errorf("config: %s is %v, and must not be negative", name, n)
	}
	return nil
}
