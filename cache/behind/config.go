package behind

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/weirflow/weir/cache"
)

// Config describes a [Store]. The first four fields are required.
type Config[K comparable, V any] struct {
	// Dir belongs to this store alone, and must outlive the process.
	Dir string
	// Load reads the database. It must see what Write has written, so not a replica.
	Load cache.LoadFunc[K, V]
	// Write is given distinct keys, and may be given the same again. It should use a
	// transaction, so that a call that was abandoned cannot commit after a later one.
	// If the fault lies with some of the keys, it marks its error with [weir.Reject].
	Write cache.WriteFunc[K, V]
	// Codec is how values are stored in Dir.
	Codec cache.Codec[V]
	// KeyCodec is the same for keys. By default a string is its bytes, and any other
	// key is JSON. A key that would not come back equal is refused.
	KeyCodec cache.Codec[K]

	// MaxBytes bounds the memory of unflushed writes (64 MiB). Each counts for its
	// value, twice its key, and 320 bytes.
	MaxBytes int
	// Linger is how long writes gather before a flush (500 ms; negative for not at
	// all). Longer spares the database more writes of the same key.
	Linger time.Duration
	// MaxBatch (500) and Concurrency (4) cap the size and number of calls of Write,
	// and Timeout (30 s) the length of each.
	MaxBatch, Concurrency int
	Timeout               time.Duration
	// GiveUpAfter is how long a write may fail on its own, while others are flushed,
	// before it counts as rejected (5 min; negative for ever).
	GiveUpAfter time.Duration

	// Flushed, if not nil, is called when the database has taken writes of keys, so
	// that other caches can be invalidated. Calls may be concurrent.
	Flushed func(ctx context.Context, keys []K)
	// Rejected, if not nil, is called when loads have stopped seeing a rejected
	// write. A crash can repeat a call of either hook, but cannot skip one.
	Rejected func(ctx context.Context, r Rejection[K, V])
}

// complete checks the config and fills in its defaults.
func (c *Config[K, V]) complete() error {
	switch {
	case c.Dir == "", c.Load == nil, c.Write == nil:
		return errors.New("behind: the config needs Dir, Load and Write")
	case c.Codec == nil:
		return errors.New("behind: the config needs a Codec, such as cache.JSON")
	case c.MaxBytes < 0, c.MaxBatch < 0, c.Concurrency < 0, c.Timeout < 0:
		return errors.New("behind: MaxBytes, MaxBatch, Concurrency and Timeout must not be negative")
	}
	if c.KeyCodec == nil {
		c.KeyCodec = plainKeys[K]{}
	}
	if c.Flushed == nil {
		c.Flushed = func(context.Context, []K) {}
	}
	if c.Rejected == nil {
		c.Rejected = func(context.Context, Rejection[K, V]) {}
	}
	c.MaxBytes = cmp.Or(c.MaxBytes, 64<<20)
	c.Linger = cmp.Or(c.Linger, 500*time.Millisecond)
	c.MaxBatch, c.Concurrency = cmp.Or(c.MaxBatch, 500), cmp.Or(c.Concurrency, 4)
	c.Timeout, c.GiveUpAfter = cmp.Or(c.Timeout, 30*time.Second), cmp.Or(c.GiveUpAfter, 5*time.Minute)
	return nil
}
