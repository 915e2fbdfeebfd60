package flow_test

import (
	"context"
	"errors"
	"runtime"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/flow"
	"github.com/weirflow/weir/flow/flowtest"
	"github.com/weirflow/weir/limit"
	"github.com/weirflow/weir/queue"
)

// forEachOperator runs test in a bubble for each operator, over an upstream that
// it calls directly and over one that it speaks the protocol to.
func forEachOperator(t *testing.T, test func(t *testing.T, name string, op func(numbers) numbers)) {
	for name, op := range operators {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) { test(t, name, op) })
		})
		t.Run(name+"/foreign", func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				test(t, name, func(p numbers) numbers { return op(foreign[int64]{p}) })
			})
		})
	}
}

func TestOperatorsKeepEveryItem(t *testing.T) {
	forEachOperator(t, func(t *testing.T, name string, op func(numbers) numbers) {
		p := op(flowtest.Count(1000))
		for range 2 { // Subscriptions share no state.
			got := must(flow.Collect(t.Context(), p))
			if name == "FlatMapConcurrent" || name == "ParallelMapUnordered" {
				slices.Sort(got)
			}
			wantItems(t, got, upTo(1000))
		}
	})
}

func TestOperatorsReadAheadWithinBoundsAndCancelUpstream(t *testing.T) {
	ahead := map[string]int64{ // Besides the item that waits for demand.
		"Buffer": 9, "Merge": 33, "Zip": 1, "Batch": 2, "FlatMapConcurrent": 36,
		"ParallelMap": 48, "ParallelMapUnordered": 48, "Timeout": 1,
	}
	forEachOperator(t, func(t *testing.T, name string, op func(numbers) numbers) {
		var source endless
		r := record(op(source.publisher()), 10)
		time.Sleep(time.Hour)
		bound := 10 + 1 + ahead[name]
		if strings.HasSuffix(t.Name(), "foreign") {
			bound += 256
		}
		if read := source.read.Load(); read < 10 || read > bound {
			t.Errorf("%d items were read for a demand of 10, want at most %d", read, bound)
		}
		r.Cancel()
		synctest.Wait()
		want(t, "iterations under way", source.running.Load(), 0)
	})
}

func TestOperatorsMissNothingSubmittedAfterSubscribe(t *testing.T) {
	forEachOperator(t, func(t *testing.T, _ string, op func(numbers) numbers) {
		m := multicast(0)
		r := record(op(m), 1)
		submit(t, m, 7)
		m.Close()
		r.want(t, []int64{7}, nil)
	})
}

func TestOperatorsLetGoOfASilentUpstream(t *testing.T) {
	forEachOperator(t, func(t *testing.T, _ string, op func(numbers) numbers) {
		m := multicast(0)
		ctx, cancel := context.WithTimeoutCause(t.Context(), time.Second, errBoom)
		defer cancel()
		_, err := flow.Collect(ctx, op(m))
		wantErr(t, err, errBoom)
		synctest.Wait()
		want(t, "Subscribers", m.Stats().Subscribers, 0)
	})
}

// A fault, whether above or below an operator, must reach the subscriber and stop the source.
func TestFaultsCancelUpstreamAndReachTheSubscriber(t *testing.T) {
	for fault, fail := range map[string]func() error{
		"error":  func() error { return errBoom },
		"panic":  func() error { panic(errBoom) },
		"goexit": func() error { runtime.Goexit(); return nil },
	} {
		faulty := func(p numbers) numbers {
			return flow.Map(p, func(_ context.Context, n int64) (int64, error) {
				if n >= 100 {
					return 0, fail()
				}
				return n, nil
			})
		}
		t.Run(fault, func(t *testing.T) {
			forEachOperator(t, func(t *testing.T, _ string, op func(numbers) numbers) {
				var source endless
				for _, p := range []numbers{op(faulty(source.publisher())), faulty(op(source.publisher()))} {
					r := record(p, flow.Unbounded)
					time.Sleep(time.Hour)
					synctest.Wait()
					_, isPanic := errors.AsType[*flow.PanicError](r.err)
					if r.err == nil || isPanic != (fault == "panic") || errors.Is(r.err, errBoom) == (fault == "goexit") {
						t.Errorf("the stream ended with %v", r.err)
					}
					want(t, "iterations under way", source.running.Load(), 0)
				}
			})
		})
	}
}

func TestAPanicInAnyFunctionBecomesAnError(t *testing.T) {
	for name, op := range map[string]func(numbers) numbers{
		"Filter":  func(p numbers) numbers { return flow.Filter(p, func(int64) bool { panic(errBoom) }) },
		"FlatMap": func(p numbers) numbers { return flow.FlatMap(p, 2, func(int64) numbers { panic(errBoom) }) },
		"Zip":     func(p numbers) numbers { return flow.Zip(p, p, func(int64, int64) int64 { panic(errBoom) }) },
		"Buffer": func(p numbers) numbers {
			return flow.Buffer(p, queue.Config[int64]{Size: func(int64) int { panic(errBoom) }})
		},
		"ParallelMap": func(p numbers) numbers {
			return flow.ParallelMap(p, flow.ParallelConfig{}, func(context.Context, int64) (int64, error) { panic(errBoom) })
		},
		"Subscribe": func(p numbers) numbers {
			return flow.Merge(p, subscribeFunc(func(flow.Subscriber[int64]) { panic(errBoom) }))
		},
	} {
		t.Run(name, func(t *testing.T) {
			var source endless
			_, err := flow.Collect(t.Context(), op(source.publisher()))
			wantErr(t, err, errBoom)
			if p, ok := errors.AsType[*flow.PanicError](err); !ok || !strings.Contains(string(p.Stack), "operators_test.go") {
				t.Errorf("got %v, want a PanicError that says where", err)
			}
			want(t, "iterations under way", source.running.Load(), 0)
		})
	}
}

func TestBadArgumentsAreNamed(t *testing.T) {
	p := flowtest.Count(1)
	for cause, err := range map[string]error{
		"n is -1":           errorOf(t, flow.Take(p, -1)),
		"concurrency is 0":  errorOf(t, flow.FlatMap(p, 0, one)),
		"Workers is -1":     errorOf(t, flow.ParallelMap(p, flow.ParallelConfig{Workers: -1}, same)),
		"Window is 2":       errorOf(t, flow.ParallelMap(p, flow.ParallelConfig{Workers: 3, Window: 2}, same)),
		"Count is -1":       errorOf(t, flow.Batch(p, flow.BatchConfig[int64]{Count: -1})),
		"Bytes and Size":    errorOf(t, flow.Batch(p, flow.BatchConfig[int64]{Bytes: 1})),
		"Capacity":          errorOf(t, flow.Buffer(p, queue.Config[int64]{Capacity: -1})),
		"period is 0s":      errorOf(t, flow.Sample(p, 0)),
		"duration is -1s":   errorOf(t, flow.Timeout(p, -time.Second)),
		"rate is nil":       errorOf(t, flow.Throttle(p, nil, nil)),
		"channel is nil":    errorOf(t, flow.FromChan[int](nil)),
		"error is nil":      errorOf(t, flow.Fail[int](nil)),
		"publisher is nil":  errorOf(t, flow.Map(nil, same)),
		"Count:0":           errorOf(t, flow.FromSource(new(memorySource), weir.Size{})),
		"Buffer is -1":      second(flow.NewMulticast[int](flow.MulticastConfig{Buffer: -1})),
		"Buffer is 1000000": second(flow.NewMulticast[int](flow.MulticastConfig{Buffer: 1e9})),
	} {
		if err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("got %v, want an error that says %q", err, cause)
		}
	}
}

func errorOf[T any](t *testing.T, p flow.Publisher[T]) error {
	return second(flow.Collect(t.Context(), p))
}

func second[T any](_ T, err error) error { return err }

func TestTakeReadsNoMoreThanItPublishes(t *testing.T) {
	ch := filled(10)
	wantItems(t, must(flow.Collect(t.Context(), flow.Take(flow.FromChan(ch), 0))), nil)
	wantItems(t, must(flow.Collect(t.Context(), flow.Take(flow.Take(flow.FromChan(ch), 5), 3))), upTo(3))
	want(t, "the next item", <-ch, 3)
}

func TestCancelStopsAFilterThatPassesNothing(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	_, err := flow.Collect(ctx, flow.Filter(flowtest.Count(flow.Unbounded), func(int64) bool { cancel(); return false }))
	wantErr(t, err, context.Canceled)
}

func TestTimelines(t *testing.T) {
	add := func(a, b int64) int64 { return a + b }
	after := func(n int64) numbers { return at(nil, n) }
	for name, test := range map[string]func(*testing.T){
		"Merge interleaves": func(t *testing.T) {
			wantTimeline(t, flow.Merge(at(nil, 1, 4), at(nil, 2, 3)), "1s:1 2s:2 3s:3 4s:4", nil)
		},
		"Merge of nothing completes": func(t *testing.T) { wantTimeline(t, flow.Merge[int](), "", nil) },
		"Merge fails at the first error": func(t *testing.T) {
			wantTimeline(t, flow.Merge(at(nil, 1, 4), at(errBoom, 2), never()), "1s:1 2s:2", errBoom)
		},
		"Zip ends with the shorter": func(t *testing.T) {
			wantTimeline(t, flow.Zip(at(nil, 1, 5, 6), at(nil, 2, 3), add), "2s:3 5s:8", nil)
		},
		"Zip ends despite a silent input": func(t *testing.T) {
			wantTimeline(t, flow.Zip(never(), at(nil), add), "", nil)
			wantTimeline(t, flow.Zip(never(), at(errBoom, 1), add), "", errBoom)
		},
		"FlatMap of one keeps order": func(t *testing.T) {
			wantTimeline(t, flow.FlatMap(flow.FromSlice([]int64{5, 1, 2}), 1, after), "5s:5 6s:1 8s:2", nil)
		},
		"FlatMap limits concurrency": func(t *testing.T) {
			wantTimeline(t, flow.FlatMap(flow.FromSlice([]int64{5, 1, 2}), 2, after), "1s:1 3s:2 5s:5", nil)
		},
		"Batch by count and linger": func(t *testing.T) {
			cfg := flow.BatchConfig[int64]{Count: 3, Linger: 5 * time.Second}
			wantTimeline(t, flow.Batch(at(errBoom, 1, 2, 3, 10, 11, 20), cfg), "3s:[1 2 3] 15s:[10 11] 20s:[20]", errBoom)
		},
		"Batch by bytes": func(t *testing.T) {
			cfg := flow.BatchConfig[int64]{Bytes: 10, Size: func(n int64) int { return int(n) }}
			wantTimeline(t, flow.Batch(flow.FromSlice([]int64{4, 5, 2, 99, 3, 7, 1}), cfg), "0s:[4 5] 0s:[2] 0s:[99] 0s:[3 7] 0s:[1]", nil)
		},
		"Batch does not hold items by default": func(t *testing.T) {
			wantTimeline(t, flow.Batch(at(nil, 1, 2), flow.BatchConfig[int64]{}), "1.05s:[1] 2s:[2]", nil)
		},
		"Sample takes the newest": func(t *testing.T) {
			wantTimeline(t, flow.Sample(at(errBoom, 1, 2, 11, 31, 32, 41), 10*time.Second), "10s:2 20s:11 40s:32 41s:41", errBoom)
		},
		"Throttle by weight": func(t *testing.T) {
			rate := must(limit.NewRate(limit.RateConfig{PerSecond: 1, Burst: 4}))
			wantTimeline(t, flow.Throttle(flow.FromSlice([]int{4, 1, 3}), rate, func(n int) int { return n }), "0s:4 1s:1 4s:3", nil)
		},
		"Timeout between items": func(t *testing.T) {
			wantTimeline(t, flow.Timeout(at(nil, 2, 4, 8), 3*time.Second), "2s:2 4s:4", flow.ErrTimeout)
		},
		"Timeout over an iterator that is stuck": func(t *testing.T) {
			stuck := flow.FromSeq(func(func(int) bool) { <-t.Context().Done() })
			wantTimeline(t, flow.Timeout(stuck, time.Second), "", flow.ErrTimeout)
		},
		"Timeout keeps an item taken at the last moment": func(t *testing.T) {
			late := flow.FromSeq(func(yield func(int) bool) {
				time.Sleep(time.Second + time.Millisecond)
				_ = yield(1) && yield(2)
			})
			for range 20 { // A select would lose it only some of the time.
				wantTimeline(t, flow.Timeout(late, time.Second), "1.001s:1", flow.ErrTimeout)
			}
		},
		"Timeout ignores a slow subscriber": func(t *testing.T) {
			r := record(flow.Timeout(flowtest.Count(3), time.Second), 1)
			time.Sleep(time.Hour)
			r.Request(2)
			r.want(t, upTo(3), nil)
		},
	} {
		t.Run(name, func(t *testing.T) { synctest.Test(t, test) })
	}
}
