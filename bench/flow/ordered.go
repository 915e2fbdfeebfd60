package main

import (
	"context"
	"errors"
	"iter"
	"time"

	"github.com/destel/rill"

	"github.com/weirflow/weir/bench/internal/measure"
	"github.com/weirflow/weir/flow"
)

const (
	workers = 4
	// window is ParallelMap's default for that many workers.
	window = 16 * workers
)

func orderedMapCase[T item](name string, target float64, items int64) measure.Case {
	// The work is to add one, to a stream that starts at minus one.
	var input iter.Seq[T] = func(yield func(T) bool) {
		for i := range items {
			if !yield(itemAt[T](i - 1)) {
				return
			}
		}
	}
	trial := func(pipeline func(context.Context, iter.Seq[T], *tally) error) measure.Trial {
		return func(ctx context.Context) (float64, error) {
			var t tally
			start := time.Now()
			err := pipeline(ctx, input, &t)
			return nanosecondsEach(start, items), errors.Join(err, t.check(items))
		}
	}
	return measure.Case{
		Name: name, Unit: "ns/item", LowerIsBetter: true, Target: target,
		Weir: trial(parallelMap[T]),
		Peers: []measure.Peer{
			{Name: "rill 0.9.0 OrderedMap", Trial: trial(rillMap[T](0))},
			{Name: "rill 0.9.0 OrderedMap, buffered input", Trial: trial(rillMap[T](window))},
		},
	}
}

func parallelMap[T item](ctx context.Context, input iter.Seq[T], t *tally) error {
	results := flow.ParallelMap(flow.FromSeq(input), flow.ParallelConfig{Workers: workers}, func(_ context.Context, v T) (T, error) {
		v[0]++
		return v, nil
	})
	return flow.ForEach(ctx, results, func(_ context.Context, v T) error {
		t.add(v[0])
		return nil
	})
}

// rillMap feeds and reads rill's channels directly, which spares it a stage at each end.
func rillMap[T item](buffer int) func(context.Context, iter.Seq[T], *tally) error {
	return func(_ context.Context, input iter.Seq[T], t *tally) (err error) {
		in := make(chan rill.Try[T], buffer)
		go func() {
			defer close(in)
			for v := range input {
				in <- rill.Try[T]{Value: v}
			}
		}()
		for result := range rill.OrderedMap(in, workers, func(v T) (T, error) {
			v[0]++
			return v, nil
		}) {
			if result.Error != nil {
				err = result.Error
			}
			t.add(result.Value[0])
		}
		return err
	}
}
