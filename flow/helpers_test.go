package flow_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weirflow/weir/flow"
	"github.com/weirflow/weir/queue"
)

func wantItems[T comparable](t *testing.T, got, want []T) {
	t.Helper()
	if !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func wantErr(t *testing.T, got, want error) {
	t.Helper()
	if !errors.Is(got, want) {
		t.Errorf("got the error %v, want %v", got, want)
	}
}

func want[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s is %+v, want %+v", what, got, want)
	}
}

func never() numbers { return flow.FromChan(make(chan int64)) }

// at publishes each number at that many seconds after subscribing, and then ends with err.
func at(err error, seconds ...int64) numbers {
	return flow.FromCallback(queue.Config[int64]{}, func(ctx context.Context, push func(int64) error) error {
		start := time.Now()
		for _, second := range seconds {
			select {
			case <-time.After(time.Duration(second)*time.Second - time.Since(start)):
			case <-ctx.Done():
			}
			if err := push(second); err != nil {
				return err
			}
		}
		return err
	})
}

// wantTimeline checks p against text such as "1s:a 2s:b", and the error that it ends with.
func wantTimeline[T any](t *testing.T, p flow.Publisher[T], timeline string, end error) {
	t.Helper()
	var events []string
	start := time.Now()
	wantErr(t, flow.ForEach(t.Context(), p, func(_ context.Context, item T) error {
		events = append(events, fmt.Sprintf("%v:%v", time.Since(start), item))
		return nil
	}), end)
	want(t, "the timeline", strings.Join(events, " "), timeline)
}

// An endless source counts what is read from it and how many iterations are under way.
type endless struct{ read, running atomic.Int64 }

func (e *endless) publisher() numbers {
	return flow.FromSeq(func(yield func(int64) bool) {
		e.running.Add(1)
		defer e.running.Add(-1)
		for yield(e.read.Add(1) - 1) {
		}
	})
}

// A recorder is a subscriber that requests only when the test does.
type recorder struct {
	flow.Subscription
	onNext func(int64)

	mu    sync.Mutex
	items []int64
	ended bool
	err   error
}

func record(p numbers, demand int64) *recorder {
	r := new(recorder)
	p.Subscribe(r)
	if demand > 0 {
		r.Request(demand)
	}
	return r
}

func (r *recorder) OnSubscribe(s flow.Subscription) { r.Subscription = s }
func (r *recorder) OnComplete()                     { r.OnError(nil) }

func (r *recorder) OnNext(n int64) {
	if r.onNext != nil {
		r.onNext(n)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.items = append(r.items, n)
}

func (r *recorder) OnError(err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.ended, r.err = true, err
}

// errOpen stands for a subscription that has had no terminal signal.
var errOpen = errors.New("not ended")

// want checks what has arrived once the bubble is idle.
func (r *recorder) want(t *testing.T, items []int64, end error) {
	t.Helper()
	synctest.Wait()
	r.mu.Lock()
	defer r.mu.Unlock()
	wantItems(t, r.items, items)
	got := r.err
	if !r.ended {
		got = errOpen
	}
	wantErr(t, got, end)
}
