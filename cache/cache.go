package cache

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/queue"
)

var (
	// ErrNotFound is the result for a key that does not exist.
	ErrNotFound = errors.New("not found")
	// ErrNotShared marks a write or an invalidation that took effect, but did not
	// reach the shared tier. The instance tells the tier as soon as it can; until
	// then the others may serve the older value.
	ErrNotShared = errors.New("other instances were not told")
)

// A Cache is safe for concurrent use.
type Cache[K comparable, V any] struct {
	local  *local[K, V]
	cfg    Config[K, V]
	guard  *guard
	filter *filter[K]              // nil without Config.Filter
	shared *shared[K, V]           // nil without Config.Shared
	again  *queue.Queue[repeat[K]] // nil without Config.InvalidateAgain
	counts counts

	purgeQueued atomic.Bool
	purging     sync.Mutex

	life     context.Context
	end      context.CancelCauseFunc
	spawning sync.RWMutex // orders each spawn with Close
	running  sync.WaitGroup
	closing  sync.Once
}

// New returns an empty cache. It does not wait for the shared tier or the filter.
func New[K comparable, V any](cfg Config[K, V]) (*Cache[K, V], error) {
	c := &Cache[K, V]{cfg: cfg}
	c.life, c.end = context.WithCancelCause(context.Background())
	if err := c.start(); err != nil {
		c.end(err)
		return nil, fmt.Errorf("cache: %w", err)
	}
	return c, nil
}

func (c *Cache[K, V]) start() (err error) {
	if err := c.cfg.complete(); err != nil {
		return err
	}
	if c.guard, err = newGuard(c.cfg.Concurrency, c.cfg.BreakAfter, c.cfg.BreakFor); err != nil {
		return err
	}
	if c.cfg.Filter != nil {
		if c.filter, err = newFilter(*c.cfg.Filter); err != nil {
			return err
		}
	}
	if c.cfg.InvalidateAgain > 0 {
		if c.again, err = queue.New(queue.Config[repeat[K]]{Capacity: maxRepeats}); err != nil {
			return err
		}
	}
	c.local = newLocal(&c.cfg)
	if c.cfg.Shared != nil {
		if err := c.join(); err != nil {
			return err
		}
	}
	if c.filter != nil {
		c.spawn(func() { c.filter.run(c.life, c.shared == nil) })
	}
	if c.again != nil {
		c.spawn(c.repeatInvalidations)
	}
	return nil
}

// Close cancels the loads in progress and waits for them, and closes the shared
// tier. Later calls return [weir.ErrClosed].
func (c *Cache[K, V]) Close() (err error) {
	c.closing.Do(func() {
		c.spawning.Lock()
		c.end(weir.ErrClosed)
		c.spawning.Unlock()
		c.running.Wait()
		if c.shared != nil {
			err = c.shared.Close()
		}
		c.local.close()
	})
	return err
}

func (c *Cache[K, V]) closed() error { return context.Cause(c.life) }

// spawn runs f in a goroutine that Close waits for, unless the cache is closed.
func (c *Cache[K, V]) spawn(f func()) bool {
	c.spawning.RLock()
	defer c.spawning.RUnlock()
	if c.closed() != nil {
		return false
	}
	c.running.Go(f)
	return true
}

// newEntry returns an entry whose life starts now.
func (c *Cache[K, V]) newEntry(cl *claim[K, V], value V, found bool) *entry[V] {
	ttl := c.cfg.TTL
	if !found {
		ttl = c.cfg.AbsentTTL
	}
	ttl -= time.Duration(float64(ttl) * c.cfg.Jitter * rand.Float64())
	return &entry[V]{value: value, absent: !found, origin: cl.origin, expires: c.local.now() + ttl}
}
