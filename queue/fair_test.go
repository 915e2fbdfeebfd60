package queue_test

import (
	"math"
	"slices"
	"strings"
	"testing"
	"testing/synctest"

	"pgregory.net/rapid"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/queue"
)

func newFair[T any](t *testing.T, cfg queue.FairConfig[T]) *queue.Fair[T] {
	t.Helper()
	f, err := queue.NewFair(cfg)
	wantErr(t, err, nil)
	return f
}

func TestUrgentGoesFirstAtAnyMoment(t *testing.T) {
	const urgent, bulk = 64, 700
	f := newFair(t, queue.FairConfig[int]{Size: ownSize})
	for i := range 200 {
		wantErr(t, f.TryPut(1+i%2, bulk), nil)
	}
	for range 200 {
		wantErr(t, f.TryPut(0, urgent), nil)
		got, err := f.TakeBatch(t.Context(), nil, queue.BatchLimit{Count: 2})
		wantErr(t, err, nil)
		wantItems(t, got, urgent, bulk)
	}
}

func TestIdleClassDoesNotSaveUp(t *testing.T) {
	f := newFair(t, queue.FairConfig[string]{Classes: []queue.Class{{Weight: 2}, {}}})
	for range 100 {
		wantErr(t, f.TryPut(1, "b"), nil)
	}
	drain(f)
	for range 8 {
		wantErr(t, f.TryPut(0, "a"), nil)
		wantErr(t, f.TryPut(1, "b"), nil)
	}
	// The urgent class has one round's credit in hand, not a hundred.
	wantItems(t, drain(f), strings.Split("aaaabaabaabbbbbb", "")...)
}

func TestExtremeSizesStarveNobody(t *testing.T) {
	f := newFair(t, queue.FairConfig[int]{Size: ownSize, Classes: []queue.Class{{Capacity: queue.Unbounded}, {}, {Weight: 1 << 20}}})
	wantErr(t, f.TryPut(1, math.MaxInt), nil)
	_, err := f.PutBatch(t.Context(), 0, make([]int, 5000))
	wantErr(t, err, nil)
	if i := slices.Index(drain(f), math.MaxInt); i != 1024 {
		t.Errorf("the other class came after %d empty items, want one round's", i)
	}
	wantErr(t, f.TryPut(1, 1), nil) // It is deep in debt, but has no rival.
	wantItems(t, drain(f), 1)
}

// While classes are backlogged, the bytes that each gets over its weight never
// differ by more than a round and an item, and each keeps its order.
func TestSharesFollowWeights(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		weights := rapid.SliceOfN(rapid.IntRange(1, 16), 2, 5).Draw(t, "weights")
		sizes := rapid.SliceOfN(rapid.IntRange(1, 8000), 1, 20).Draw(t, "sizes")
		cfg := queue.FairConfig[item]{Size: itemSize}
		for _, weight := range weights {
			cfg.Classes = append(cfg.Classes, queue.Class{Weight: weight})
		}
		f, err := queue.NewFair(cfg)
		if err != nil {
			t.Fatal(err)
		}
		n := len(weights)
		offer := func(id int) {
			if err := f.TryPut(id%n, item{id, sizes[id%len(sizes)]}); err != nil {
				t.Fatal(err)
			}
		}
		for id := range 3 * n {
			offer(id)
		}
		taken, shares := make([]int, n), make([]float64, n)
		for range 500 {
			it, err := f.TryTake()
			class := it.id % n
			if err != nil || it.id/n != taken[class] {
				t.Fatalf("got %v, %v after %v", it, err, taken)
			}
			taken[class]++
			shares[class] += float64(it.size) / float64(weights[class])
			if slices.Max(shares)-slices.Min(shares) > float64(1024+slices.Max(sizes)) {
				t.Fatalf("shares are %v", shares)
			}
			offer(it.id + 3*n)
		}
	})
}

func TestEachClassHasItsOwnBound(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFair(t, queue.FairConfig[int]{
			Size:       ownSize,
			Classes:    []queue.Class{{Capacity: 1}, {MaxBytes: 10}, {Capacity: 1, Overflow: queue.DropOldest}},
			Watermarks: queue.Watermarks{High: 14},
		})
		wantErr(t, f.TryPut(1, 8), nil)
		wantErr(t, f.TryPut(1, 11), weir.ErrTooLarge)
		put := start(func() error { return f.Put(t.Context(), 1, 3) })
		wantBlocked(t, put)
		wantErr(t, f.TryPut(0, 1), nil)
		wantErr(t, f.TryPut(0, 2), queue.ErrFull)
		wantErr(t, f.TryPut(2, 4), nil)
		wantErr(t, f.TryPut(2, 5), nil)
		wantItems(t, f.Stats(),
			queue.Stats{Len: 1, Bytes: 1, Put: 1, Pressure: weir.Pressure{Events: 2}},
			queue.Stats{Len: 1, Bytes: 8, Put: 1, Blocked: 1, Pressure: weir.Pressure{Events: 2}},
			queue.Stats{Len: 1, Bytes: 5, Put: 2, Dropped: 1, Pressure: weir.Pressure{Events: 1}})
		if writable, _ := f.Writable(); writable {
			t.Error("the watermarks do not count all classes")
		}
		wantItems(t, drain(f), 1, 8, 3, 5)
		wantErr(t, <-put, nil)

		take := start(func() error { _, err := f.Take(t.Context()); return err })
		f.Close()
		wantErr(t, <-take, weir.ErrClosed)
	})
}

func TestFairErrorsNameTheClass(t *testing.T) {
	f := newFair(t, queue.FairConfig[int]{})
	_, weight := queue.NewFair(queue.FairConfig[int]{Classes: []queue.Class{{}, {Weight: -1}}})
	_, bound := queue.NewFair(queue.FairConfig[int]{Classes: []queue.Class{{MaxBytes: 1}}})
	_, batch := f.PutBatch(t.Context(), 4, nil)
	for want, err := range map[string]error{
		"class 1: Weight": weight, "class 0: MaxBytes": bound,
		"no class 3": f.TryPut(3, 0), "no class -1": f.Put(t.Context(), -1, 0), "no class 4": batch,
	} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got error %v, want one with %q", err, want)
		}
	}
}
