package limit_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/limit"
)

func send(context.Context) error { return nil }

func ExampleRate() {
	ctx, frame := context.Background(), make([]byte, 1500)
	bandwidth, err := limit.NewRate(limit.RateConfig{PerSecond: 1 << 20, Burst: 64 << 10})
	if err != nil {
		log.Fatal(err)
	}
	if err := bandwidth.Wait(ctx, len(frame)); err != nil {
		log.Fatal(err)
	}
	fmt.Println("sent", len(frame), "bytes")
	// Output: sent 1500 bytes
}

func ExampleAdaptiveRate() {
	ctx := context.Background()
	pace, err := limit.NewAdaptiveRate(limit.AdaptiveRateConfig{})
	if err != nil {
		log.Fatal(err)
	}
	if err := pace.Wait(ctx, 1); err != nil {
		log.Fatal(err)
	}
	pace.Record(send(ctx))
	fmt.Println(pace.Stats().PerSecond, "a second")
	// Output: 100 a second
}

// A server sheds what it cannot serve soon, and says when to come back.
func ExampleConcurrency() {
	limiter, err := limit.NewConcurrency(limit.ConcurrencyConfig{MaxWait: 100 * time.Millisecond})
	if err != nil {
		log.Fatal(err)
	}
	handle := func(ctx context.Context) error {
		permit, err := limiter.Acquire(ctx, limit.Normal)
		if err != nil {
			return err // Busy, with a retry-after hint, unless ctx has ended.
		}
		defer permit.Discard() // In case send panics.
		err = send(ctx)
		permit.Release(err)
		return err
	}
	fmt.Println(handle(context.Background()), limiter.Stats().Admitted)
	// Output: <nil> 1
}

// Each attempt takes its own permit, so that none is held during a backoff.
func ExampleRetry() {
	ctx := context.Background()
	results := []error{weir.Busy(time.Millisecond, nil), nil}
	send := func(context.Context) (err error) {
		err, results = results[0], results[1:]
		fmt.Println("attempt:", err)
		return err
	}
	limiter, limiterErr := limit.NewConcurrency(limit.ConcurrencyConfig{})
	budget, budgetErr := limit.NewBudget(limit.BudgetConfig{})
	if err := errors.Join(limiterErr, budgetErr); err != nil {
		log.Fatal(err)
	}

	err := limit.Retry{Budget: budget}.Do(ctx, func(ctx context.Context) error {
		permit, err := limiter.Acquire(ctx, limit.Normal)
		if err != nil {
			return err
		}
		err = send(ctx)
		permit.Release(err)
		return err
	})
	fmt.Println("result:", err)
	// Output:
	// attempt: busy
	// attempt: <nil>
	// result: <nil>
}

func ExampleBackoff() {
	delay := limit.Backoff{}.Delay(1, weir.Busy(3*time.Second, nil))
	fmt.Println(delay.Truncate(time.Second))
	// Output: 3s
}
