package limit_test

import (
	"context"
	"errors"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/limit"
)

func newCaller(t *testing.T, cfg limit.CallerConfig) *limit.Caller {
	t.Helper()
	caller, err := limit.NewCaller(cfg)
	if err != nil {
		t.Fatal(err)
	}
	return caller
}

func succeeding() (bool, error) { return false, nil }

func TestAPauseSparesOtherServersAndHigherPriorities(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		caller := newCaller(t, limit.CallerConfig{})
		caller.Record(t.Context(), "a", weir.Busy(time.Second, nil))
		paused := func(server string, p limit.Priority) bool {
			return errors.Is(caller.Do(limit.WithPriority(t.Context(), p), server, succeeding), limit.ErrPaused)
		}
		if !paused("a", limit.Low) || !paused("a", limit.Normal) || paused("a", limit.High) || paused("b", limit.Low) {
			t.Error("the pause is not for Normal and Low at a")
		}
		time.Sleep(time.Second - 1)
		if left, _ := weir.RetryAfter(caller.Do(t.Context(), "a", succeeding)); left != 1 {
			t.Errorf("%v is left", left)
		}
		time.Sleep(time.Nanosecond)
		if paused("a", limit.Low) {
			t.Error("the pause goes on")
		}
	})
}

func TestACallerWaitsOnlyWhereItHelps(t *testing.T) {
	for name, c := range map[string]struct {
		hint, timeout, othersToldToWait time.Duration
		unsafe                          bool
		attempts                        int
	}{
		"short pause":         {hint: time.Second, timeout: time.Hour, attempts: 3},
		"long pause":          {hint: 3 * time.Second, timeout: time.Hour, attempts: 1},
		"beyond the deadline": {hint: time.Second, timeout: time.Second, attempts: 1},
		"pause made longer":   {hint: time.Second, timeout: time.Hour, othersToldToWait: time.Minute, attempts: 1},
		"unsafe":              {hint: time.Second, timeout: time.Hour, unsafe: true, attempts: 1},
	} {
		synctest.Test(t, func(t *testing.T) {
			caller, busy := newCaller(t, limit.CallerConfig{}), weir.Busy(c.hint, nil)
			ctx, cancel := context.WithTimeout(t.Context(), c.timeout)
			defer cancel()
			defer time.AfterFunc(c.hint/2, func() { caller.Record(ctx, "a", weir.Busy(c.othersToldToWait, nil)) }).Stop()
			attempts, due := 0, time.Now()
			err := caller.Do(ctx, "a", func() (bool, error) {
				if time.Now().Before(due) {
					t.Errorf("%s: back too soon", name)
				}
				attempts, due = attempts+1, time.Now().Add(c.hint)
				return !c.unsafe, busy
			})
			if !errors.Is(err, busy) || attempts != c.attempts {
				t.Errorf("%s: %v after %d attempts", name, err, attempts)
			}
		})
	}
}

func TestEachServerHasItsOwnBudget(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		caller := newCaller(t, limit.CallerConfig{Backoff: limit.Backoff{Initial: 1}, Budget: limit.BudgetConfig{Burst: 5}})
		attempts := map[string]int{}
		for server, calls := range map[string]int{"a": 1000, "b": 2} {
			for range calls {
				_ = caller.Do(t.Context(), server, func() (bool, error) {
					attempts[server]++
					return true, errors.New("down")
				})
			}
		}
		if a, b := attempts["a"], attempts["b"]; a < 1100 || a > 1105 || b != 6 || caller.Stats().OverBudget == 0 {
			t.Errorf("attempts: %v, stats: %+v", attempts, caller.Stats())
		}
	})
}

func TestACallerForgetsTheServersItCallsLeast(t *testing.T) {
	caller := newCaller(t, limit.CallerConfig{MaxServers: 8})
	caller.Record(t.Context(), "busy", weir.Busy(time.Hour, nil))
	for i := range 1000 {
		caller.Record(t.Context(), strconv.Itoa(i), weir.Busy(time.Hour, nil))
		if caller.Do(t.Context(), "busy", succeeding) == nil {
			t.Fatalf("forgotten after %d others", i)
		}
	}
	if n := caller.Stats().Servers; n != 8 {
		t.Errorf("%d servers are remembered", n)
	}
}
