package limit

import (
	"cmp"
	"context"
	"errors"
	"math"
	"math/rand/v2"
	"time"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/internal/await"
)

// Backoff spaces out attempts. The zero value starts at 100 ms and doubles up
// to 30 s. Each delay is drawn at random from the upper half of its step.
type Backoff struct {
	Initial time.Duration
	// Max is the longest step. Its default gives way to a longer Initial.
	Max time.Duration
}

// Delay returns how long to wait after the given number of failures in a row,
// the last of which was cause. It is never less than a busy error asks for.
func (b Backoff) Delay(failures int, cause error) time.Duration {
	delay := cmp.Or(max(0, b.Initial), 100*time.Millisecond)
	ceiling := min(cmp.Or(max(0, b.Max), max(30*time.Second, delay)), forever)
	for ; failures > 1 && delay < ceiling; failures-- {
		delay *= 2
	}
	delay = min(delay, ceiling)
	// Jitter goes on top of the hint too: callers told the same time must not return together.
	least := max(delay/2, longestHint(cause))
	return least + min(rand.N(delay/2+1), math.MaxInt64-least)
}

// longestHint returns the most that any busy error in err asks to wait.
func longestHint(err error) time.Duration {
	longest, _ := weir.RetryAfter(err)
	each, _ := errors.AsType[weir.Outcomes](err)
	for _, err := range each {
		longest = max(longest, longestHint(err))
	}
	return longest
}

// Wait sleeps for [Backoff.Delay], or returns the cause of ctx ending first.
func (b Backoff) Wait(ctx context.Context, failures int, cause error) error {
	return await.Sleep(ctx, b.Delay(failures, cause))
}
