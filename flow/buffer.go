package flow

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/weirflow/weir/queue"
)

// Buffer reads p on a goroutine of its own into a queue, one for each
// subscriber. Under [queue.Block] that lets p run ahead by the queue's
// capacity. Under a dropping policy p is never held back, and cfg.OnDrop sees
// what is lost; a [Delivery] that is dropped is then done. An error from p
// follows the items that are queued.
func Buffer[T any](p Publisher[T], cfg queue.Config[T]) Publisher[T] {
	return queued(p, cfg, func(ctx context.Context, q *backlog[T], emit func(T) error) error {
		for {
			item, err := q.Take(ctx)
			if err != nil {
				return q.outcome(ctx, err)
			}
			if err := emit(item); err != nil {
				return err
			}
		}
	})
}

// FromCallback publishes what a push source gives it. For each subscriber, run
// is called on a new goroutine: it registers push, waits until the source or ctx
// ends, and unregisters. Its result ends the stream.
//
// Any number of goroutines may call push. When the subscriber falls behind, push
// waits or drops, as cfg says. Once the stream has ended, it returns an error.
func FromCallback[T any](cfg queue.Config[T], run func(ctx context.Context, push func(T) error) error) Publisher[T] {
	return Buffer(source(run), cfg)
}

// BatchConfig says when a batch is complete: at the first limit that it reaches.
type BatchConfig[T any] struct {
	// Count is the most items. The default is 256.
	Count int
	// Bytes, if not zero, is the most bytes as measured by Size. An item larger
	// than that makes a batch by itself.
	Bytes int
	Size  func(T) int
	// Linger is how long a batch that has begun waits to fill. The default is 50 ms.
	Linger time.Duration
}

// Batch groups items into slices, which are never empty and are the
// subscriber's to keep. It reads ahead by one batch and an item. When p ends,
// even with an error, what has been gathered is published first.
func Batch[T any](p Publisher[T], cfg BatchConfig[T]) Publisher[[]T] {
	if cfg.Count < 0 || cfg.Bytes < 0 || cfg.Linger < 0 {
		return invalid[[]T]("Batch: Count is %d, Bytes is %d and Linger is %v: none may be negative", cfg.Count, cfg.Bytes, cfg.Linger)
	}
	if (cfg.Bytes > 0) != (cfg.Size != nil) {
		return invalid[[]T]("Batch: Bytes and Size go together: set both or neither")
	}
	limit := queue.BatchLimit{Count: cmp.Or(cfg.Count, prefetch), Bytes: cfg.Bytes, Linger: cmp.Or(cfg.Linger, 50*time.Millisecond)}
	ahead := queue.Config[T]{Capacity: limit.Count, MaxBytes: cfg.Bytes}
	if cfg.Size != nil {
		// Counted as exactly a batch's worth, an oversized item fits the queue and fills a batch.
		ahead.Size = func(item T) int { return min(cfg.Size(item), cfg.Bytes) }
	}
	return queued(p, ahead, func(ctx context.Context, q *backlog[T], emit func([]T) error) error {
		for size := 0; ; {
			batch, err := q.TakeBatch(ctx, make([]T, 0, size), limit)
			if err != nil {
				return q.outcome(ctx, err)
			}
			size = len(batch)
			if err := emit(batch); err != nil {
				return err
			}
		}
	})
}

// Sample publishes, once each period, the newest item that it has not yet
// published, and discards the older ones. When p ends, its last item is
// published without waiting. It never holds p back.
func Sample[T any](p Publisher[T], period time.Duration) Publisher[T] {
	if period <= 0 {
		return invalid[T]("Sample: the period is %v: it must be positive", period)
	}
	newest := queue.Config[T]{Capacity: 1, Overflow: queue.DropOldest}
	return queued(p, newest, func(ctx context.Context, q *backlog[T], emit func(T) error) error {
		ticker := time.NewTicker(period)
		defer ticker.Stop()
		for {
			select {
			case <-ticker.C:
			case <-q.ended:
			case <-ctx.Done():
				return context.Cause(ctx)
			}
			item, err := q.TryTake()
			if errors.Is(err, queue.ErrEmpty) {
				continue
			}
			if err != nil {
				return q.outcome(ctx, err)
			}
			if err := emit(item); err != nil {
				return err
			}
		}
	})
}
