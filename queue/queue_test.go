package queue_test

import (
	"context"
	"errors"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
	"weak"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/queue"
)

// ownSize makes each int its own size in bytes.
func ownSize(n int) int { return n }

func newQueue[T any](t testing.TB, cfg queue.Config[T], items ...T) *queue.Queue[T] {
	t.Helper()
	q, err := queue.New(cfg)
	wantErr(t, err, nil)
	for _, item := range items {
		wantErr(t, q.TryPut(item), nil)
	}
	return q
}

func wantErr(t testing.TB, got, want error) {
	t.Helper()
	if !errors.Is(got, want) {
		t.Fatalf("got error %v, want %v", got, want)
	}
}

func wantItems[T comparable](t testing.TB, got []T, want ...T) {
	t.Helper()
	if !slices.Equal(got, want) {
		t.Fatalf("got %v, want %v", got, want)
	}
}

func drain[T any](q interface{ TryTake() (T, error) }) (items []T) {
	for item, err := q.TryTake(); err == nil; item, err = q.TryTake() {
		items = append(items, item)
	}
	return items
}

// start runs call until it returns or blocks.
func start(call func() error) <-chan error {
	result := make(chan error, 1)
	go func() { result <- call() }()
	synctest.Wait()
	return result
}

func wantBlocked(t *testing.T, result <-chan error) {
	t.Helper()
	synctest.Wait()
	if len(result) > 0 {
		t.Fatalf("the call returned %v, want it to wait", <-result)
	}
}

func TestConfigErrorsNameTheCause(t *testing.T) {
	for want, cfg := range map[string]queue.Config[int]{
		"negative Capacity":    {Capacity: -1},
		"negative MaxBytes":    {MaxBytes: -1, Size: ownSize},
		"needs a Size":         {MaxBytes: 1},
		"negative SampleEvery": {SampleEvery: -1},
		"unknown policy":       {Overflow: 9},
		"needs a buffer":       {Capacity: queue.Handoff, Overflow: queue.DropOldest},
		"needs a bound":        {Capacity: queue.Unbounded, Overflow: queue.Sample},
		"Low < High":           {Watermarks: queue.Watermarks{Low: 5, High: 5}},
	} {
		if _, err := queue.New(cfg); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got error %v, want one with %q", err, want)
		}
	}
}

func TestOverflowNames(t *testing.T) {
	for want := range queue.Sample + 1 {
		var got queue.Overflow
		if err := got.UnmarshalText([]byte(want.String())); err != nil || got != want {
			t.Errorf("%v came back as %v, %v", want, got, err)
		}
	}
	if err := new(queue.Overflow).UnmarshalText([]byte("unbounded")); err == nil || !strings.Contains(err.Error(), "drop_oldest") {
		t.Errorf("got error %v, want one that lists the policies", err)
	}
}

func TestDefaultIsBoundedAndBlocks(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := newQueue(t, queue.Config[int]{}, make([]int, 256)...)
		if _, busy := weir.RetryAfter(q.TryPut(1)); !busy {
			t.Fatal("a full queue is not busy")
		}
		put := start(func() error { return q.Put(t.Context(), 1) })
		wantBlocked(t, put)
		_, err := q.TryTake()
		wantErr(t, err, nil)
		wantErr(t, <-put, nil)
	})
}

func TestHandoffWaitsForAConsumer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := newQueue(t, queue.Config[int]{Capacity: queue.Handoff})
		wantErr(t, q.TryPut(1), queue.ErrFull)
		put := start(func() error { return q.Put(t.Context(), 2) })
		wantBlocked(t, put)
		wantItems(t, drain(q), 2)
		wantErr(t, <-put, nil)

		var got int
		take := start(func() (err error) { got, err = q.Take(t.Context()); return err })
		wantErr(t, q.TryPut(3), nil)
		wantErr(t, q.TryPut(4), queue.ErrFull)
		wantErr(t, <-take, nil)
		wantItems(t, []int{got}, 3)
	})
}

func TestLargeItemIsNotPassedBySmallOnes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := newQueue(t, queue.Config[int]{MaxBytes: 10, Size: ownSize}, 4, 4)
		large := start(func() error { return q.Put(t.Context(), 9) })
		small := start(func() error { return q.Put(t.Context(), 1) })
		wantBlocked(t, small)
		wantErr(t, q.TryPut(2), queue.ErrFull)
		wantItems(t, drain(q), 4, 4, 9, 1)
		wantErr(t, errors.Join(<-large, <-small), nil)
	})
}

func TestCancelledPutMakesWayForThoseBehind(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := newQueue(t, queue.Config[int]{MaxBytes: 10, Size: ownSize}, 8)
		ctx, cancel := context.WithCancelCause(t.Context())
		large := start(func() error { return q.Put(ctx, 9) })
		small := start(func() error { return q.Put(t.Context(), 1) })
		cause := errors.New("shutting down")
		cancel(cause)
		wantErr(t, <-large, cause)
		wantErr(t, <-small, nil)
		wantItems(t, drain(q), 8, 1)
	})
}

func TestEndedContextChangesNothing(t *testing.T) {
	q := newQueue(t, queue.Config[int]{}, 1)
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	_, take := q.Take(ctx)
	_, takeBatch := q.TakeBatch(ctx, nil, queue.BatchLimit{})
	_, putBatch := q.PutBatch(ctx, []int{2})
	wantItems(t, []error{q.Put(ctx, 2), putBatch, take, takeBatch}, slices.Repeat([]error{context.Canceled}, 4)...)
	var errs []error
	for _, err := range q.All(ctx) {
		errs = append(errs, err)
	}
	wantItems(t, errs, context.Canceled)
	wantItems(t, drain(q), 1)
}

func TestCloseDrains(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		full, empty := newQueue(t, queue.Config[int]{Capacity: 2}, 1, 2), newQueue(t, queue.Config[int]{})
		put := start(func() error { return full.Put(t.Context(), 3) })
		take := start(func() error { _, err := empty.Take(t.Context()); return err })
		full.Close()
		full.Close()
		empty.Close()
		wantErr(t, <-put, weir.ErrClosed)
		wantErr(t, <-take, weir.ErrClosed)
		var got []int
		for item, err := range full.All(t.Context()) {
			wantErr(t, err, nil)
			got = append(got, item)
		}
		wantItems(t, got, 1, 2)
	})
}

func TestLeavingAllLosesNothing(t *testing.T) {
	q := newQueue(t, queue.Config[int]{}, 1, 2, 3)
	for _, err := range q.All(t.Context()) {
		wantErr(t, err, nil)
		break
	}
	wantItems(t, drain(q), 2, 3)
}

func TestPutBatchSaysHowFarItGot(t *testing.T) {
	for _, size := range []func(int) int{nil, ownSize} {
		synctest.Test(t, func(t *testing.T) {
			q := newQueue(t, queue.Config[int]{Capacity: 2, Size: size})
			var n int
			put := start(func() (err error) { n, err = q.PutBatch(t.Context(), []int{1, 2, 3, 4, 5}); return err })
			_, err := q.TryTake()
			wantErr(t, err, nil)
			wantBlocked(t, put)
			q.Close()
			wantErr(t, <-put, weir.ErrClosed)
			wantItems(t, append(drain(q), n), 2, 3, 3)
		})
	}
}

func TestLinger(t *testing.T) {
	const second = time.Second
	for name, c := range map[string]struct {
		limit    queue.BatchLimit
		timeout  time.Duration
		want     []int
		wantTime time.Duration
	}{
		"none":            {queue.BatchLimit{}, time.Hour, []int{1}, second},
		"ends on time":    {queue.BatchLimit{Linger: 1500 * time.Millisecond}, time.Hour, []int{1, 2}, 2500 * time.Millisecond},
		"ends on count":   {queue.BatchLimit{Count: 3, Linger: time.Minute}, time.Hour, []int{1, 2, 3}, 3 * second},
		"ends on bytes":   {queue.BatchLimit{Bytes: 3, Linger: time.Minute}, time.Hour, []int{1, 2}, 2 * second},
		"next is too big": {queue.BatchLimit{Bytes: 5, Linger: time.Minute}, time.Hour, []int{1, 2}, 3 * second},
		"ends on close":   {queue.BatchLimit{Linger: time.Minute}, time.Hour, []int{1, 2, 3, 4}, 4 * second},
		"ends on context": {queue.BatchLimit{Linger: time.Minute}, 2500 * time.Millisecond, []int{1, 2}, 2500 * time.Millisecond},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				q := newQueue(t, queue.Config[int]{Size: ownSize})
				began := time.Now()
				producer := start(func() (err error) {
					defer q.Close()
					for n := 1; n <= 4 && err == nil; n++ {
						time.Sleep(second)
						err = q.TryPut(n)
					}
					return err
				})
				ctx, cancel := context.WithTimeout(t.Context(), c.timeout)
				defer cancel()
				got, err := q.TakeBatch(ctx, nil, c.limit)
				wantErr(t, err, nil)
				wantItems(t, got, c.want...)
				wantItems(t, []time.Duration{time.Since(began)}, c.wantTime)
				wantErr(t, <-producer, nil)
				wantItems(t, append(got, drain(q)...), 1, 2, 3, 4)
			})
		})
	}
}

func TestBadBatchLimitsAndSizes(t *testing.T) {
	unsized, sized := newQueue(t, queue.Config[int]{}, 1), newQueue(t, queue.Config[int]{Size: ownSize})
	_, negative := unsized.TakeBatch(t.Context(), nil, queue.BatchLimit{Count: -1})
	_, bytes := unsized.TakeBatch(t.Context(), nil, queue.BatchLimit{Bytes: 1})
	_, size := sized.PutBatch(t.Context(), []int{1, -1})
	for want, err := range map[string]error{"negative batch limit": negative, "needs a Size": bytes, "Size returned -1": size} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got error %v, want one with %q", err, want)
		}
	}
}

// With no consumer, a put that blocked would deadlock the bubble.
func TestDroppingPutsNeverBlock(t *testing.T) {
	for _, policy := range []queue.Overflow{queue.DropNewest, queue.DropOldest, queue.Sample} {
		synctest.Test(t, func(t *testing.T) {
			var (
				q        *queue.Queue[int]
				observed atomic.Uint64
				wg       sync.WaitGroup
			)
			q = newQueue(t, queue.Config[int]{Capacity: 3, Overflow: policy, OnDrop: func(int) {
				q.Stats() // OnDrop may use the queue.
				observed.Add(1)
			}})
			for range 16 {
				wg.Go(func() {
					for i := range 500 {
						if err := q.Put(t.Context(), i); err != nil {
							t.Error(err)
						}
					}
				})
			}
			wg.Wait()
			if got, want := q.Stats(), (queue.Stats{Len: 3, Put: 8000, Dropped: 7997}); got != want || observed.Load() != want.Dropped {
				t.Errorf("%v: got %+v with %d drops observed, want %+v", policy, got, observed.Load(), want)
			}
		})
	}
}

func TestWatermarksSignalChanges(t *testing.T) {
	q := newQueue(t, queue.Config[int]{Watermarks: queue.Watermarks{Low: 1, High: 3}}, 1, 2)
	for _, step := range []struct {
		name              string
		do                func() error
		writable, changes bool
	}{
		{"reach High", func() error { return q.TryPut(3) }, false, true},
		{"between the marks", func() error { _, err := q.TryTake(); return err }, false, false},
		{"raise Low", func() error { return q.SetWatermarks(queue.Watermarks{Low: 2, High: 9}) }, true, true},
		{"lower High", func() error { return q.SetWatermarks(queue.Watermarks{High: 2}) }, false, true},
		{"remove the marks", func() error { return q.SetWatermarks(queue.Watermarks{}) }, true, true},
		{"put them back", func() error { return q.SetWatermarks(queue.Watermarks{High: 1}) }, false, true},
		{"close", func() error { q.Close(); return nil }, true, true},
	} {
		_, changed := q.Writable()
		wantErr(t, step.do(), nil)
		signalled := false
		select {
		case <-changed:
			signalled = true
		default:
		}
		if writable, _ := q.Writable(); writable != step.writable || signalled != step.changes {
			t.Fatalf("%s: writable %v and signalled %v, want %v and %v", step.name, writable, signalled, step.writable, step.changes)
		}
	}
}

func TestItemsAreNotRetained(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := newQueue(t, queue.Config[*[64]byte]{Capacity: 2})
		var refs []weak.Pointer[[64]byte]
		put := start(func() (err error) {
			for range 3 {
				item := new([64]byte)
				refs = append(refs, weak.Make(item))
				err = errors.Join(err, q.Put(t.Context(), item))
			}
			return err
		})
		_, one := q.TryTake()
		_, rest := q.TakeBatch(t.Context(), nil, queue.BatchLimit{})
		wantErr(t, errors.Join(one, rest, <-put), nil)
		runtime.GC()
		for i, ref := range refs {
			if ref.Value() != nil {
				t.Errorf("item %d is still reachable", i)
			}
		}
		runtime.KeepAlive(q)
	})
}

func TestSteadyUseDoesNotAllocate(t *testing.T) {
	ctx := t.Context()
	ping, pong := newQueue(t, queue.Config[int]{Capacity: queue.Handoff}), newQueue(t, queue.Config[int]{Capacity: 1})
	dropping := newQueue(t, queue.Config[int]{Capacity: 1, Overflow: queue.DropOldest, OnDrop: func(int) {}})
	defer ping.Close()
	go func() {
		for n, err := range ping.All(ctx) {
			if err != nil || pong.Put(ctx, n) != nil {
				return
			}
		}
	}()
	batch := make([]int, 0, 1)
	allocs := testing.AllocsPerRun(1000, func() {
		wantErr(t, ping.Put(ctx, 1), nil)
		_, err := pong.TakeBatch(ctx, batch, queue.BatchLimit{})
		wantErr(t, err, nil)
		wantErr(t, dropping.Put(ctx, 1), nil)
	})
	if allocs > 0 {
		t.Errorf("%v allocations a round", allocs)
	}
}
