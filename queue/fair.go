package queue

import (
	"context"
	"fmt"
	"iter"
)

// FairConfig describes a [Fair] queue. Apart from Classes, the fields are as in
// [Config]. The watermarks measure all classes together.
type FairConfig[T any] struct {
	// Classes lists the classes, the most urgent first. The default is three,
	// with weights 16, 4 and 1.
	Classes []Class

	Size        func(T) int
	SampleEvery int
	OnDrop      func(T)
	Watermarks  Watermarks
}

// A Class is one priority of a [Fair] queue.
type Class struct {
	// Weight is the class's share of the output while others have items too, as
	// KiB in each round, or as items if there is no Size. The default is 1.
	Weight int

	// These bound the class alone, and are as in [Config].
	Capacity, MaxBytes int
	Overflow           Overflow
}

const (
	bytesPerWeight = 1 << 10
	maxWeight      = 1 << 20
)

// A Fair queue gives out the most urgent class's items first, for as long as
// that class keeps within its share. No class starves, a share that is not used
// goes to the others, and each class is first in, first out.
//
// A class is named by its index in [FairConfig.Classes].
type Fair[T any] struct {
	q Queue[T]
}

// NewFair returns an empty fair queue.
func NewFair[T any](cfg FairConfig[T]) (*Fair[T], error) {
	if len(cfg.Classes) == 0 {
		cfg.Classes = []Class{{Weight: 16}, {Weight: 4}, {Weight: 1}}
	}
	lanes := make([]lane[T], len(cfg.Classes))
	quanta := make([]int, len(cfg.Classes))
	for i, c := range cfg.Classes {
		b, err := Config[T]{Capacity: c.Capacity, MaxBytes: c.MaxBytes, Overflow: c.Overflow, Size: cfg.Size, SampleEvery: cfg.SampleEvery}.bounds()
		if err != nil {
			return nil, fmt.Errorf("queue: class %d: %w", i, err)
		}
		if c.Weight < 0 || c.Weight > maxWeight {
			return nil, fmt.Errorf("queue: class %d: Weight %d is not between 1 and %d", i, c.Weight, maxWeight)
		}
		quanta[i] = max(1, c.Weight)
		if cfg.Size != nil {
			quanta[i] *= bytesPerWeight
		}
		lanes[i] = lane[T]{bounds: b, sized: cfg.Size != nil, class: i}
	}
	f := &Fair[T]{Queue[T]{size: cfg.Size, onDrop: cfg.OnDrop, lanes: lanes, rota: NewRota(quanta...)}}
	if err := f.SetWatermarks(cfg.Watermarks); err != nil {
		return nil, err
	}
	return f, nil
}

func (f *Fair[T]) lane(class int) (*lane[T], error) {
	if class < 0 || class >= len(f.q.lanes) {
		return nil, fmt.Errorf("queue: no class %d: the classes are 0 to %d", class, len(f.q.lanes)-1)
	}
	return &f.q.lanes[class], nil
}

// Put is [Queue.Put] for a class. A full class does not hold up the others.
func (f *Fair[T]) Put(ctx context.Context, class int, item T) error {
	l, err := f.lane(class)
	if err != nil {
		return err
	}
	return f.q.put(ctx, l, &item, true)
}

// TryPut is [Queue.TryPut] for a class.
func (f *Fair[T]) TryPut(class int, item T) error {
	l, err := f.lane(class)
	if err != nil {
		return err
	}
	return f.q.put(context.Background(), l, &item, false)
}

// PutBatch is [Queue.PutBatch] for a class.
func (f *Fair[T]) PutBatch(ctx context.Context, class int, items []T) (int, error) {
	l, err := f.lane(class)
	if err != nil {
		return 0, err
	}
	return f.q.putBatch(ctx, l, items)
}

// Take removes the item whose turn it is, waiting for one if need be.
func (f *Fair[T]) Take(ctx context.Context) (T, error) { return f.q.Take(ctx) }

// TryTake is [Fair.Take], except that it returns [ErrEmpty] rather than wait.
func (f *Fair[T]) TryTake() (T, error) { return f.q.TryTake() }

// TakeBatch is [Queue.TakeBatch], with items in the order that Take would give
// them. An urgent item does not cut a linger short.
func (f *Fair[T]) TakeBatch(ctx context.Context, dst []T, limit BatchLimit) ([]T, error) {
	return f.q.TakeBatch(ctx, dst, limit)
}

// All is [Queue.All].
func (f *Fair[T]) All(ctx context.Context) iter.Seq2[T, error] { return f.q.All(ctx) }

// Writable is [Queue.Writable].
func (f *Fair[T]) Writable() (writable bool, changed <-chan struct{}) { return f.q.Writable() }

// SetWatermarks is [Queue.SetWatermarks].
func (f *Fair[T]) SetWatermarks(marks Watermarks) error { return f.q.SetWatermarks(marks) }

// Close is [Queue.Close].
func (f *Fair[T]) Close() { f.q.Close() }

// Stats returns a snapshot of each class. What the watermarks add to
// Pressure is in every one, since they share those.
func (f *Fair[T]) Stats() []Stats {
	stats := make([]Stats, len(f.q.lanes))
	f.q.mu.Lock()
	defer f.q.mu.Unlock()
	for i := range stats {
		stats[i] = f.q.lanes[i].stats(f.q.gauge.meter.Read())
	}
	return stats
}
