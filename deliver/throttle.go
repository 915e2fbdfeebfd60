package deliver

import (
	"time"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/limit"
)

const (
	// calmAfter is how long without a refusal ends the throttling.
	calmAfter = time.Minute
	// holdAfterRefusal keeps the rate from climbing straight back, since each refusal costs a pause.
	holdAfterRefusal = 8 * time.Second
	throttleWindow   = 100
)

// A throttle finds the rate of writes that a sink allows. It is for a sink that
// keeps answering busy, between successes, when concurrency cannot go lower; any
// other is not slowed at all.
type throttle struct {
	rate *limit.AdaptiveRate // nil until needed

	// The present spell of refusals.
	first, last         time.Time
	refusals, successes int
	judgeBy             int // the count of successes that closes the window with the last refusal in it
}

func (t *throttle) delay() time.Duration {
	if t.rate == nil {
		return 0
	}
	return t.rate.Delay(1)
}

func (t *throttle) begin() {
	if t.rate != nil {
		t.rate.Allow(1)
	}
}

func (t *throttle) succeed(now time.Time) {
	t.successes++
	if t.rate == nil {
		return
	}
	switch calm := now.Sub(t.last); {
	case calm > calmAfter:
		*t = throttle{}
	case calm > holdAfterRefusal || t.successes <= t.judgeBy:
		t.rate.Record(nil)
	}
}

// refuse notes a busy answer that follows a success.
func (t *throttle) refuse(now time.Time, serial bool) {
	if now.Sub(t.last) > calmAfter {
		*t = throttle{first: now}
	}
	t.last = now
	t.refusals++
	if t.rate != nil {
		t.rate.Record(weir.Busy(0, nil))
		t.judgeBy = t.successes + throttleWindow
		return
	}
	// Refusals that are rare cost less than holding back would.
	if elapsed := now.Sub(t.first).Seconds(); serial && t.refusals > 3 && 50*t.refusals > t.successes && elapsed > 0 {
		achieved := max(float64(t.successes)/elapsed, 0.1)
		// The floor is what it did unthrottled, in case the refusals have nothing to
		// do with the rate. The settings are valid for any positive one.
		t.rate, _ = limit.NewAdaptiveRate(limit.AdaptiveRateConfig{
			Initial: achieved, Min: achieved, Max: achieved * 1000, Window: throttleWindow, HighErrors: 0.009, LowErrors: 0.005,
		})
	}
}
