package queue_test

import (
	"context"
	"errors"
	"sync"
	"testing"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/queue"
)

// BenchmarkPolicies times an item from one producer to one consumer. Items are copied,
// so the large one is a large struct: a payload behind a slice costs the same at any size.
func BenchmarkPolicies(b *testing.B) {
	b.Run("8B", benchmarkPolicies[int64])
	b.Run("1KiB", benchmarkPolicies[[128]int64])
}

func benchmarkPolicies[T any](b *testing.B) {
	size := func(T) int { return 100 }
	for _, c := range []struct {
		name string
		cfg  queue.Config[T]
	}{
		{"Block", queue.Config[T]{}},
		{"Capacity1", queue.Config[T]{Capacity: 1}},
		{"Handoff", queue.Config[T]{Capacity: queue.Handoff}},
		{"MaxBytes", queue.Config[T]{Capacity: queue.Unbounded, MaxBytes: 400_000, Size: size}},
		{"Watermarks", queue.Config[T]{Watermarks: queue.Watermarks{Low: 64, High: 128}}},
		{"DropNewest", queue.Config[T]{Overflow: queue.DropNewest}},
		{"DropOldest", queue.Config[T]{Overflow: queue.DropOldest, OnDrop: func(T) {}}},
		{"Sample", queue.Config[T]{Overflow: queue.Sample}},
	} {
		b.Run(c.name, func(b *testing.B) {
			q, err := queue.New(c.cfg)
			if err != nil {
				b.Fatal(err)
			}
			carry(b, q.Put, q.Take, q.Close)
		})
	}
	b.Run("Fair", func(b *testing.B) {
		f, err := queue.NewFair(queue.FairConfig[T]{Size: size})
		if err != nil {
			b.Fatal(err)
		}
		class := 0
		carry(b, func(ctx context.Context, item T) error { class++; return f.Put(ctx, class%3, item) }, f.Take, f.Close)
	})
}

func carry[T any](b *testing.B, put func(context.Context, T) error, take func(context.Context) (T, error), finish func()) {
	b.ReportAllocs()
	var (
		item     T
		err      error
		consumer sync.WaitGroup
	)
	ctx := b.Context()
	consumer.Go(func() {
		for err == nil {
			_, err = take(ctx)
		}
	})
	for range b.N {
		if err := put(ctx, item); err != nil {
			b.Error(err)
			break
		}
	}
	finish()
	consumer.Wait()
	if !errors.Is(err, weir.ErrClosed) {
		b.Fatal(err)
	}
}
