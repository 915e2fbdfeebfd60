package flow_test

import (
	"context"
	"io"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/flow"
	"github.com/weirflow/weir/limit"
	"github.com/weirflow/weir/queue"
)

type deliveries = flow.Publisher[flow.Delivery]

func startsAt(offset uint64) func(flow.Delivery) bool {
	return func(d flow.Delivery) bool { return d.Messages[0].Offset == offset }
}

func (s *memorySource) committed() uint64 {
	if len(s.commits) == 0 {
		return 0
	}
	return s.commits[len(s.commits)-1]
}

// A slowSink takes a second a write, and keeps the first offset of each.
type slowSink struct{ written []uint64 }

func (s *slowSink) Write(_ context.Context, msgs []weir.Message) error {
	time.Sleep(time.Second)
	s.written = append(s.written, msgs[0].Offset)
	return nil
}

func TestADeliveryDiscardedByChoiceIsDone(t *testing.T) {
	dropping := func(policy queue.Overflow) func(deliveries) deliveries {
		return func(p deliveries) deliveries {
			return flow.Buffer(p, queue.Config[flow.Delivery]{Capacity: 1, Overflow: policy})
		}
	}
	for name, op := range map[string]func(deliveries) deliveries{
		"Filter": func(p deliveries) deliveries { return flow.Filter(p, startsAt(4)) },
		"Filter after Retry and Merge": func(p deliveries) deliveries {
			return flow.Filter(flow.Merge(flow.Retry(p, limit.Retry{})), startsAt(4))
		},
		"Sample":     func(p deliveries) deliveries { return flow.Sample(p, time.Second) },
		"DropOldest": dropping(queue.DropOldest),
		"DropNewest": dropping(queue.DropNewest),
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				src, sink := &memorySource{length: 20, end: io.EOF}, new(slowSink)
				wantErr(t, flow.ToSink(t.Context(), op(flow.FromSource(src, inTwos)), sink), nil)
				want(t, "the commit", src.committed(), 20)
				if n := len(sink.written); n == 0 || n == 10 {
					t.Errorf("%d of 10 runs were written, want some", n)
				}
			})
		})
	}
}

func TestADroppedDeliveryIsSeenBeforeItIsCommitted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		src, seen := &memorySource{length: 20, end: io.EOF}, 0
		cfg := queue.Config[flow.Delivery]{Capacity: 1, Overflow: queue.DropOldest, OnDrop: func(d flow.Delivery) {
			src.mu.Lock()
			defer src.mu.Unlock()
			seen++
			if src.committed() > d.Messages[0].Offset {
				t.Errorf("offset %d was committed before OnDrop saw it", d.Messages[0].Offset)
			}
		}}
		sink := new(slowSink)
		wantErr(t, flow.ToSink(t.Context(), flow.Buffer(flow.FromSource(src, inTwos), cfg), sink), nil)
		want(t, "runs written or dropped", len(sink.written)+seen, 10)
	})
}

func TestFilterReportsAFailedCommit(t *testing.T) {
	src := &memorySource{length: 2, end: io.EOF, onCommit: func(weir.Progress) error { return errBoom }}
	wantErr(t, flow.ToSink(t.Context(), flow.Filter(flow.FromSource(src, inTwos), startsAt(9)), new(slowSink)), errBoom)
}

// Another subscriber may still be writing what this one filters out.
func TestASharedDeliveryIsNotDoneByAFilter(t *testing.T) {
	src := &memorySource{length: 4, end: io.EOF}
	m := must(flow.NewMulticast[flow.Delivery](flow.MulticastConfig{}))
	wait := flow.Consume(t.Context(), flow.Filter(m, startsAt(9)), func(context.Context, flow.Delivery) error { return nil })
	wantErr(t, flow.ForEach(t.Context(), flow.FromSource(src, inTwos), m.Submit), nil)
	m.Close()
	wantErr(t, wait(), nil)
	wantItems(t, src.commits, nil)
}

func TestRetryDoesNotSkipADelivery(t *testing.T) {
	failAtTwo := func(_ context.Context, d flow.Delivery) (flow.Delivery, error) {
		if startsAt(2)(d) {
			return d, errBoom
		}
		return d, nil
	}
	for name, op := range map[string]func(deliveries) deliveries{
		"Map":         func(p deliveries) deliveries { return flow.Map(p, failAtTwo) },
		"ParallelMap": func(p deliveries) deliveries { return flow.ParallelMap(p, flow.ParallelConfig{Workers: 1}, failAtTwo) },
		"inner Retry": func(p deliveries) deliveries { return flow.Map(flow.Retry(p, limit.Retry{}), failAtTwo) },
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				src, sink := &memorySource{length: 8, end: io.EOF}, new(slowSink)
				wantErr(t, flow.ToSink(t.Context(), flow.Retry(op(flow.FromSource(src, inTwos)), limit.Retry{}), sink), errBoom)
				wantItems(t, sink.written, []uint64{0})
			})
		})
	}
}

// A stumblingSource fails every third fetch.
type stumblingSource struct {
	memorySource
	fetches int
}

func (s *stumblingSource) Fetch(ctx context.Context, limit weir.Size) (weir.Run, error) {
	if s.fetches++; s.fetches%3 == 0 {
		return weir.Run{}, errBoom
	}
	return s.memorySource.Fetch(ctx, limit)
}

func TestRetryRepeatsAFetchWhileDeliveriesAreDownstream(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		src, sink := &stumblingSource{memorySource: memorySource{length: 8, end: io.EOF}}, new(slowSink)
		kept := flow.Filter(flow.FromSource(src, inTwos), func(d flow.Delivery) bool { return !startsAt(2)(d) })
		wantErr(t, flow.ToSink(t.Context(), flow.Buffer(flow.Retry(kept, limit.Retry{}), queue.Config[flow.Delivery]{}), sink), nil)
		wantItems(t, sink.written, []uint64{0, 4, 6})
		want(t, "the commit", src.committed(), 8)
	})
}
