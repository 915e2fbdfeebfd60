package flow_test

import (
	"context"
	"slices"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/weirflow/weir/flow"
	"github.com/weirflow/weir/flow/flowtest"
	"github.com/weirflow/weir/queue"
)

func TestLeavingALoopStopsThePipeline(t *testing.T) {
	var source endless
	p := flow.ParallelMap(source.publisher(), flow.ParallelConfig{}, same)
	for n, err := range flow.ToSeq2(t.Context(), p) {
		wantErr(t, err, nil)
		if n == 3 {
			break
		}
	}
	want(t, "iterations under way", source.running.Load(), 0)

	defer func() {
		want(t, "the panic", recover(), any("the loop's own"))
		want(t, "iterations under way", source.running.Load(), 0)
	}()
	for _, err := range flow.ToSeq2(t.Context(), p) {
		wantErr(t, err, nil)
		panic("the loop's own")
	}
}

func TestErrorsComeThroughEveryWayOut(t *testing.T) {
	panics := flow.FromSeq(func(yield func(int64) bool) {
		_ = yield(0) && yield(1)
		panic(errBoom)
	})
	for _, p := range []numbers{countThen(2, errBoom), panics} {
		got, err := flow.Collect(t.Context(), flow.FromSeq2(flow.ToSeq2(t.Context(), p)))
		wantItems(t, got, upTo(2))
		wantErr(t, err, errBoom)

		seq, why := flow.ToSeq(t.Context(), p)
		wantItems(t, slices.Collect(seq), upTo(2))
		wantErr(t, why(), errBoom)

		ch, wait := flow.ToChan(t.Context(), p)
		wantItems(t, must(flow.Collect(t.Context(), flow.FromChan(ch))), upTo(2))
		wantErr(t, wait(), errBoom)
	}
}

func TestAnAbandonedChannelIsFreedByItsContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithCancel(t.Context())
		ch, wait := flow.ToChan(ctx, flowtest.Count(flow.Unbounded))
		<-ch
		cancel()
		wantErr(t, wait(), context.Canceled)
	})
}

func TestAnEndedContextReadsNothing(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	ch := filled(1)
	wantErr(t, second(flow.Collect(ctx, flow.FromChan(ch))), context.Canceled)
	want(t, "items left", len(ch), 1)
}

func TestCallbacksMayPushTogetherAndLate(t *testing.T) {
	var late func(int64) error
	got := must(flow.Collect(t.Context(), flow.FromCallback(queue.Config[int64]{Capacity: 2}, func(_ context.Context, push func(int64) error) error {
		late = push
		var wg sync.WaitGroup
		for i := range int64(100) {
			wg.Go(func() { wantErr(t, push(i), nil) })
		}
		wg.Wait()
		return nil
	})))
	slices.Sort(got)
	wantItems(t, got, upTo(100))
	if late(0) == nil {
		t.Error("a push after the end succeeded")
	}
}

// A reckless publisher sends a thousand items for any request.
type reckless struct {
	subscriber flow.Subscriber[int64]
	cancelled  bool
}

func (r *reckless) Subscribe(s flow.Subscriber[int64]) {
	r.subscriber = s
	s.OnSubscribe(r)
}

func (r *reckless) Cancel() { r.cancelled = true }

func (r *reckless) Request(int64) {
	for i := range int64(1000) {
		r.subscriber.OnNext(i)
	}
}

func TestAPublisherThatIgnoresDemandIsCutOff(t *testing.T) {
	p := new(reckless)
	got, err := flow.Collect(t.Context(), p)
	wantItems(t, got, upTo(256))
	wantErr(t, err, flow.ErrOverrun)
	want(t, "cancelled", p.cancelled, true)
}

func TestAProcessorCancelsAnInputThatItNeverReads(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := multicast(0)
		p := flow.NewProcessor(func(in numbers) numbers { return flow.Take(in, 0) })
		m.Subscribe(p)
		record(p, 1).want(t, nil, nil)
		want(t, "Subscribers", m.Stats().Subscribers, 0)
	})
}
