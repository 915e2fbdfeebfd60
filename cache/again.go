package cache

import (
	"github.com/weirflow/weir/internal/await"
	"github.com/weirflow/weir/queue"
)

// maxRepeats is the most keys that wait to be invalidated again.
const maxRepeats = 100_000

// A repeat is the second half of a delayed double delete.
type repeat[K comparable] struct {
	key K
	due instant
}

func (c *Cache[K, V]) invalidateLater(keys []K) {
	if c.again == nil {
		return
	}
	due := c.local.now() + c.cfg.InvalidateAgain
	for _, key := range keys {
		if c.again.TryPut(repeat[K]{key, due}) != nil {
			c.counts.repeatsDropped.Add(1)
		}
	}
}

// repeatInvalidations takes repeats in batches. They fall due in the order of their arrival.
func (c *Cache[K, V]) repeatInvalidations() {
	for {
		batch, err := c.again.TakeBatch(c.life, nil, queue.BatchLimit{Count: c.cfg.MaxBatch})
		if err != nil {
			return
		}
		for len(batch) > 0 {
			if await.Sleep(c.life, batch[0].due-c.local.now()) != nil {
				return
			}
			var keys []K
			for ; len(batch) > 0 && batch[0].due <= c.local.now(); batch = batch[1:] {
				keys = append(keys, batch[0].key)
			}
			_ = c.invalidate(c.life, keys) // The tier makes up for one that fails.
		}
	}
}
