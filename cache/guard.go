package cache

import (
	"context"
	"errors"
	"time"

	"github.com/sony/gobreaker/v2"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/limit"
)

// ErrBreakerOpen is the cause of the [weir.BusyError] with which loads are
// refused after too many have failed.
var ErrBreakerOpen = errors.New("loads are paused after repeated failures")

// A guard stands before the database.
type guard struct {
	limit   *limit.Concurrency
	breaker *gobreaker.TwoStepCircuitBreaker[struct{}]
	refusal error
}

// A pass is leave for one load. Its result goes to both the permit and judge.
type pass struct {
	permit limit.Permit
	judge  func(error)
}

func newGuard(cfg limit.ConcurrencyConfig, breakAfter int, breakFor time.Duration) (*guard, error) {
	concurrency, err := limit.NewConcurrency(cfg)
	if err != nil {
		return nil, err
	}
	breaker := gobreaker.NewTwoStepCircuitBreaker[struct{}](gobreaker.Settings{
		Timeout:     breakFor,
		ReadyToTrip: func(c gobreaker.Counts) bool { return int(c.ConsecutiveFailures) >= breakAfter },
		IsExcluded:  weir.IsRejected,
	})
	return &guard{limit: concurrency, breaker: breaker, refusal: weir.Busy(breakFor, ErrBreakerOpen)}, nil
}

// admit asks the breaker last, so that it also turns away those who were in line when it opened.
func (g *guard) admit(ctx context.Context, priority limit.Priority) (*pass, error) {
	if g.open() {
		return nil, g.refusal
	}
	permit, err := g.limit.Acquire(ctx, priority)
	if err != nil {
		return nil, err
	}
	judge, err := g.breaker.Allow()
	if err != nil {
		permit.Discard()
		return nil, g.refusal
	}
	return &pass{permit, judge}, nil
}

func (g *guard) open() bool { return g.breaker.State() == gobreaker.StateOpen }
