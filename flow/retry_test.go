package flow_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/flow"
	"github.com/weirflow/weir/limit"
	"github.com/weirflow/weir/queue"
)

func TestRetry(t *testing.T) {
	panics := flow.Buffer(flow.Filter(one(0), func(int64) bool { panic(errBoom) }), queue.Config[int64]{})
	for name, c := range map[string]struct {
		p        numbers
		take     int64
		attempts int
		items    []int64
		end      error
		least    time.Duration
	}{
		"recovers":             {p: flaky(2, countThen(2, nil)), take: 9, attempts: 3, items: upTo(2), least: 150 * time.Millisecond},
		"gives up":             {p: countThen(1, errBoom), take: 9, attempts: 6, items: make([]int64, 6), end: errBoom},
		"obeys a busy hint":    {p: countThen(1, weir.Busy(time.Hour, errBoom)), take: 2, attempts: 2, items: make([]int64, 2), least: time.Hour},
		"not what is rejected": {p: countThen(0, weir.Reject(errBoom)), take: 9, attempts: 1, end: errBoom},
		"not a panic":          {p: panics, take: 9, attempts: 1, end: errBoom},
		"not from downstream":  {p: countThen(5, nil), take: 1, attempts: 1, items: upTo(1)},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				attempts, start := 0, time.Now()
				counted := flow.FlatMap(one(0), 1, func(int64) numbers { attempts++; return c.p })
				items, err := flow.Collect(t.Context(), flow.Take(flow.Retry(counted, limit.Retry{}), c.take))
				wantItems(t, items, c.items)
				wantErr(t, err, c.end)
				want(t, "attempts", attempts, c.attempts)
				if took := time.Since(start); took < c.least {
					t.Errorf("took %v, want at least %v", took, c.least)
				}
			})
		})
	}
}

func TestRetryLetsGoOfUpstreamIfItMakesNoAttempt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := multicast(0)
		if errorOf(t, flow.Retry(m, limit.Retry{Retries: -1})) == nil {
			t.Error("negative retries were accepted")
		}
		ctx, cancel := context.WithCancel(t.Context())
		cancel()
		wantErr(t, second(flow.Collect(ctx, flow.Retry(m, limit.Retry{}))), context.Canceled)
		m.Close()
		wantErr(t, m.Wait(t.Context()), nil)
	})
}
