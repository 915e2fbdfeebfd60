//go:build linux

package faults

import (
	"context"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/weirflow/weir/internal/faults/check"
)

// soak injects faults for a long time, and compares the relay's usage early and late.
// A reload frees whatever a stream has leaked, so each measure follows a time with
// none, and the later follows three times as long.
func (g *rig) soak(ctx context.Context, length time.Duration) {
	measureAfter := func(withReloads, without time.Duration) check.Usage {
		g.injectFor(ctx, withReloads)
		g.injectFor(ctx, without, reload)
		return g.usageAtRest(ctx)
	}
	early := measureAfter(length/4, length/8)
	g.t.Logf("early: %+v", early)
	late := measureAfter(length/4, length*3/8)
	g.t.Logf("late:  %+v", late)
	if ctx.Err() == nil {
		g.report(verdict{"the relay": check.Flat(early, late)})
	}
}

func (g *rig) injectFor(ctx context.Context, length time.Duration, except ...string) {
	ctx, cancel := context.WithTimeout(ctx, length)
	defer cancel()
	g.injectFaults(ctx, math.MaxInt, except...)
}

// usageAtRest measures the relay under load but with no fault, once it has caught up,
// for long enough that idle connections close.
func (g *rig) usageAtRest(ctx context.Context) check.Usage {
	const seconds, inFlight = 35, 100
	r := g.relays[0]
	for deadline := time.Now().Add(*patience); ctx.Err() == nil && largestBacklog(r.counts()) > inFlight; sleep(ctx, time.Second) {
		r.retryDeadLetters()
		if time.Now().After(deadline) {
			g.must(fmt.Errorf("with no fault for %s, the relay has not caught up", *patience))
		}
	}
	var samples []check.Usage
	for ; len(samples) < seconds; sleep(ctx, time.Second) {
		if ctx.Err() != nil {
			return check.Usage{}
		}
		samples = append(samples, r.usage())
	}
	if slices.ContainsFunc(samples, func(u check.Usage) bool { return min(u.ResidentKiB, u.Goroutines, u.Descriptors) == 0 }) {
		g.must(fmt.Errorf("the relay could not be measured: %v", samples))
	}
	return check.Floor(samples)
}
