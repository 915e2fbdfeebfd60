package flow_test

import (
	"cmp"
	"context"
	"errors"
	"io"
	"iter"
	"math"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/flow"
	"github.com/weirflow/weir/flow/flowtest"
	"github.com/weirflow/weir/limit"
	"github.com/weirflow/weir/queue"
)

// Tests in a synctest bubble check for leaks themselves. This covers the rest.
func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

type numbers = flow.Publisher[int64]

var errBoom = errors.New("boom")

func same(_ context.Context, n int64) (int64, error) { return n, nil }

func one(n int64) numbers { return flow.FromSlice([]int64{n}) }

// A foreign publisher hides its type, so that operators speak the protocol to it.
type foreign[T any] struct{ flow.Publisher[T] }

// operators has each operator, set up to publish one item for each that it receives.
var operators = map[string]func(numbers) numbers{
	"Map":    func(p numbers) numbers { return flow.Map(p, same) },
	"Filter": func(p numbers) numbers { return flow.Filter(p, func(int64) bool { return true }) },
	"Take":   func(p numbers) numbers { return flow.Take(p, flow.Unbounded) },
	"Buffer": func(p numbers) numbers { return flow.Buffer(p, queue.Config[int64]{Capacity: 8}) },
	"Merge":  func(p numbers) numbers { return flow.Merge(p, flowtest.Count(0)) },
	"Zip": func(p numbers) numbers {
		return flow.Zip(p, flowtest.Count(flow.Unbounded), func(n, _ int64) int64 { return n })
	},
	"Batch": func(p numbers) numbers {
		return flow.Map(flow.Batch(p, flow.BatchConfig[int64]{Count: 1}), func(_ context.Context, b []int64) (int64, error) { return b[0], nil })
	},
	"FlatMap":           func(p numbers) numbers { return flow.FlatMap(p, 1, one) },
	"FlatMapConcurrent": func(p numbers) numbers { return flow.FlatMap(p, 3, one) },
	"ParallelMap":       func(p numbers) numbers { return flow.ParallelMap(p, flow.ParallelConfig{Workers: 3}, same) },
	"ParallelMapUnordered": func(p numbers) numbers {
		return flow.ParallelMap(p, flow.ParallelConfig{Workers: 3, Unordered: true}, same)
	},
	"Throttle": func(p numbers) numbers {
		return flow.Throttle(p, must(limit.NewRate(limit.RateConfig{PerSecond: 1e6, Burst: 1})), nil)
	},
	"Timeout": func(p numbers) numbers { return flow.Timeout(p, 1000*time.Hour) },
}

// A subject makes a publisher of n items, which fails instead of completing if err is not nil.
type subject func(n int64, err error) numbers

func (s subject) config() flowtest.PublisherConfig[int64] {
	return flowtest.PublisherConfig[int64]{
		New:    func(n int64) numbers { return s(n, nil) },
		Failed: func() numbers { return s(0, errBoom) },
	}
}

// subjects returns every publisher and operator.
func subjects() map[string]subject {
	all := map[string]subject{
		"FromSeq":      orFail(flowtest.Count),
		"FromSlice":    orFail(func(n int64) numbers { return flow.FromSlice(upTo(min(n, farEnough))) }),
		"FromChan":     orFail(func(n int64) numbers { return flow.FromChan(filled(min(n, farEnough))) }),
		"FromSeq2":     countThen,
		"FromCallback": pushed,
		"FromSource":   fetched,
		"Multicast":    multicasting,
		"Sample":       sampled,
		"Retry": func(n int64, err error) numbers {
			return flow.Retry(flaky(1, countThen(n, err)), limit.Retry{Backoff: limit.Backoff{Max: time.Microsecond}})
		},
	}
	for name, op := range operators {
		all[name] = func(n int64, err error) numbers { return op(countThen(n, err)) }
	}
	return all
}

// farEnough stands in for an endless stream where items must be made beforehand.
const farEnough = 1 << 14

func TestPublishersObeyTheRules(t *testing.T) {
	for name, s := range subjects() {
		t.Run(name, func(t *testing.T) { flowtest.TestPublisher(t, s.config()) })
	}
}

// As a processor an operator also faces the subscriber's rules, and an upstream that it cannot call directly.
func TestOperatorsObeyTheRulesAsProcessors(t *testing.T) {
	for name, op := range operators {
		t.Run(name, func(t *testing.T) {
			flowtest.TestProcessor(t, flowtest.ProcessorConfig[int64, int64]{
				New:  func() flow.Processor[int64, int64] { return flow.NewProcessor(op) },
				Item: func(i int64) int64 { return i },
			})
		})
	}
}

func orFail(of func(n int64) numbers) subject {
	return func(n int64, err error) numbers {
		if err != nil {
			return flow.Fail[int64](err)
		}
		return of(n)
	}
}

func counting(n int64, err error) iter.Seq2[int64, error] {
	return func(yield func(int64, error) bool) {
		for i := range n {
			if !yield(i, nil) {
				return
			}
		}
		if err != nil {
			yield(0, err)
		}
	}
}

func countThen(n int64, err error) numbers { return flow.FromSeq2(counting(n, err)) }

func pushed(n int64, err error) numbers {
	return flow.FromCallback(queue.Config[int64]{}, func(_ context.Context, push func(int64) error) error {
		for i := range n {
			if err := push(i); err != nil {
				return err
			}
		}
		return err
	})
}

func fetched(n int64, err error) numbers {
	runs := flow.FromSource(&memorySource{length: uint64(n), end: cmp.Or(err, io.EOF)}, weir.Size{Count: 1, Bytes: math.MaxInt})
	return flow.Map(runs, func(_ context.Context, d flow.Delivery) (int64, error) { return int64(d.Messages[0].Offset), nil })
}

// A subscribeFunc is a publisher.
type subscribeFunc func(flow.Subscriber[int64])

func (f subscribeFunc) Subscribe(s flow.Subscriber[int64]) { f(s) }

// multicasting starts to submit at the first subscriber, and stops after the last.
func multicasting(n int64, err error) numbers {
	m := must(flow.NewMulticast[int64](flow.MulticastConfig{}))
	var started atomic.Bool
	return subscribeFunc(func(s flow.Subscriber[int64]) {
		m.Subscribe(s)
		if started.Swap(true) {
			return
		}
		go func() {
			for i := int64(0); i < n && m.Stats().Subscribers > 0; i++ {
				_ = m.Submit(context.Background(), i) // Only this goroutine closes m.
			}
			m.CloseWithError(err)
		}()
	})
}

// sampled gives Sample its next item only when the last has come out, so that none is discarded.
func sampled(n int64, err error) numbers {
	return flow.FlatMap(one(0), 1, func(int64) numbers {
		out := make(chan struct{}, 1)
		paced := flow.Map(countThen(n, err), func(ctx context.Context, i int64) (int64, error) {
			select {
			case out <- struct{}{}:
				return i, nil
			case <-ctx.Done():
				return 0, ctx.Err()
			}
		})
		return flow.Filter(flow.Sample(paced, time.Millisecond), func(int64) bool { <-out; return true })
	})
}

// flaky fails its first so many subscriptions, and is p for the rest.
func flaky(failures int64, p numbers) numbers {
	var attempts atomic.Int64
	return flow.FlatMap(one(0), 1, func(int64) numbers {
		if attempts.Add(1) <= failures {
			return flow.Fail[int64](errBoom)
		}
		return p
	})
}

func upTo(n int64) []int64 {
	items := make([]int64, n)
	for i := range items {
		items[i] = int64(i)
	}
	return items
}

func filled(n int64) <-chan int64 {
	ch := make(chan int64, n)
	for i := range n {
		ch <- i
	}
	close(ch)
	return ch
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
