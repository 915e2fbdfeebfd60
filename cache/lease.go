package cache

import (
	"context"
	"crypto/rand"
	"errors"
	"time"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/cache/tier"
	"github.com/weirflow/weir/limit"
)

var (
	errLoadingElsewhere = weir.Busy(0, errors.New("another instance has been loading the key for longer than LoadTimeout"))

	// One flight in each instance polls for a key that another is loading.
	polling = limit.Backoff{Initial: 2 * time.Millisecond, Max: 50 * time.Millisecond}
)

// runShared finishes claims from the tier, or by loading those that the tier
// leaves to it. It holds no claim in the tier while it waits for someone else's.
func (f flight[K, V]) runShared(ctx context.Context, claims []*claim[K, V]) {
	giveUp := f.local.now() + f.cfg.LoadTimeout
	for round := 1; ; round++ {
		if claims = f.consult(ctx, claims); len(claims) == 0 {
			return
		}
		err := errLoadingElsewhere
		if f.local.now() < giveUp {
			err = polling.Wait(ctx, round, nil)
		}
		if err != nil {
			f.fail(claims, err)
			return
		}
	}
}

// A duty is a key that this instance must load.
type duty struct {
	name    string
	claimed bool // in the tier
}

// consult reads the tier once, and returns the claims that have to wait.
func (f flight[K, V]) consult(ctx context.Context, claims []*claim[K, V]) (waiting []*claim[K, V]) {
	names, err := f.shared.names(keysOf(claims))
	if err != nil {
		f.fail(claims, err)
		return nil
	}
	token, asked := rand.Text(), f.local.now()
	lookups, err := f.shared.Read(ctx, token, names, f.grace())
	if err != nil {
		f.counts.bypassed.Add(uint64(len(claims)))
		f.runAlone(ctx, claims)
		return nil
	}

	var loads []*claim[K, V]
	var duties []duty
	var stale []K
	for i, cl := range claims {
		e, next := f.shared.decode(cl, lookups[i].Entry, asked), lookups[i].Next
		switch {
		case next == tier.Use && e != nil:
			f.counts.sharedHits.Add(1)
			f.succeed(cl, e, true)
			if e.expires <= asked {
				f.counts.stale.Add(1)
				stale = append(stale, cl.key)
			}
			continue
		case next == tier.Wait:
			waiting = append(waiting, cl)
		default:
			// An entry that cannot be read is loaded around, as its writer may still need it.
			cl.heldOff = next == tier.Pass || next == tier.Use && cl.heldOff
			loads, duties = append(loads, cl), append(duties, duty{names[i], next == tier.Load})
		}
		cl.entry = e // To fall back on.
	}
	if f.priority == awaited {
		f.refresh(ctx, stale, f.load)
	}
	if len(loads) > 0 {
		f.loadAndFill(ctx, token, loads, duties)
	}
	return waiting
}

// loadAndFill keeps a value here only if the tier does not say that its claim was lost.
func (f flight[K, V]) loadAndFill(ctx context.Context, token string, claims []*claim[K, V], duties []duty) {
	entries, err := f.fetch(ctx, claims)
	var fills []tier.Fill
	for i, duty := range duties {
		if !duty.claimed {
			continue
		}
		fill := tier.Fill{Key: duty.name}
		if err == nil {
			fill, err = f.shared.encode(duty.name, entries[i])
		}
		fills = append(fills, fill)
	}
	held, unreachable := f.shared.Fill(context.WithoutCancel(ctx), token, fills)
	if err != nil {
		f.fail(claims, err)
		return
	}
	for i, cl := range claims {
		keep := !cl.heldOff
		if duties[i].claimed && unreachable == nil {
			keep, held = held[0], held[1:]
		}
		f.succeed(cl, entries[i], keep)
	}
}
