package flow_test

import (
	"context"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"

	"github.com/weirflow/weir/flow"
)

// takesSeconds takes as many seconds as its item says, and fails on 13.
func takesSeconds(ctx context.Context, n int64) (int64, error) {
	select {
	case <-time.After(time.Duration(n) * time.Second):
	case <-ctx.Done():
		return 0, ctx.Err()
	}
	if n == 13 {
		return 0, errBoom
	}
	return n, nil
}

func TestParallelMapTimelines(t *testing.T) {
	for name, c := range map[string]struct {
		cfg      flow.ParallelConfig
		input    []int64
		timeline string
		end      error
	}{
		"ordered":             {flow.ParallelConfig{Workers: 2}, []int64{9, 1, 2, 3}, "9s:9 9s:1 9s:2 9s:3", nil},
		"unordered":           {flow.ParallelConfig{Workers: 2, Unordered: true}, []int64{9, 1, 2, 3}, "1s:1 3s:2 6s:3 9s:9", nil},
		"full window":         {flow.ParallelConfig{Workers: 2, Window: 2}, []int64{9, 1, 2, 3}, "9s:9 9s:1 11s:2 12s:3", nil},
		"failure cancels all": {flow.ParallelConfig{Workers: 3}, []int64{1, 99, 13, 2}, "1s:1", errBoom},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				wantTimeline(t, flow.ParallelMap(flow.FromSlice(c.input), c.cfg, takesSeconds), c.timeline, c.end)
			})
		})
	}
}

func TestParallelMapFinishesItsWorkBeforeAnUpstreamError(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		wantTimeline(t, flow.ParallelMap(countThen(3, errBoom), flow.ParallelConfig{Workers: 3}, takesSeconds), "0s:0 1s:1 2s:2", errBoom)
	})
}

func TestParallelMapStaysWithinItsBounds(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		cfg := flow.ParallelConfig{Workers: rapid.IntRange(1, 6).Draw(t, "workers"), Unordered: rapid.Bool().Draw(t, "unordered")}
		cfg.Window = cfg.Workers + rapid.IntRange(0, 9).Draw(t, "spare")
		input := rapid.SliceOf(rapid.Int64Range(0, 12)).Draw(t, "input")
		rapid.SyncTest(t, func(t *rapid.T) {
			var running, inside atomic.Int64
			var got []int64
			err := flow.ForEach(t.Context(), flow.ParallelMap(flow.FromSlice(input), cfg, func(ctx context.Context, n int64) (int64, error) {
				defer running.Add(-1)
				if running.Add(1) > int64(cfg.Workers) || inside.Add(1) > int64(cfg.Window) {
					return 0, errBoom
				}
				return takesSeconds(ctx, n)
			}), func(_ context.Context, n int64) error {
				time.Sleep(time.Duration(n%3) * time.Second)
				got = append(got, n)
				inside.Add(-1)
				return nil
			})
			if cfg.Unordered {
				input = slices.Sorted(slices.Values(input))
				slices.Sort(got)
			}
			if err != nil || !slices.Equal(got, input) {
				t.Fatalf("got %v and the error %v", got, err)
			}
		})
	})
}
