package deliver

import (
	"cmp"
	"errors"
	"time"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/limit"
)

const (
	// downAfter is how many rounds of writes must fail in a row for the sink to be down.
	downAfter = 3
	// stuckGap spaces out the failing retries of all stuck lanes together.
	stuckGap = 20 * time.Millisecond
	// handlerBatchTime is how long a batch for a [Handler] should take. It gains
	// nothing from a batch but the saving of our own work.
	handlerBatchTime = time.Millisecond
	// promptRefusal tells a rate limit, which answers at once, from a wait for a lock.
	promptRefusal = 200 * time.Millisecond
	// regrowAfter is how many full batches must succeed before a larger one is tried.
	regrowAfter = 20
)

// pace decides how many writes, how large and how often.
type pace struct {
	cfg         *Config
	handler     bool
	concurrency *limit.Concurrency
	cap         *limit.Rate // nil without Config.Rate
	ceiling     ceiling
	throttle    throttle
	batch       weir.Size
	grown       int // full batches since the last change
	// A timeout is more often an outage than a batch too large, so the batch comes back
	// quickly as far as restoreTo. The first timeout since a success sets that.
	restoreTo int
	timingOut bool
	seconds   weir.Histogram

	successes uint64
	// failures counts failed rounds in a row. Writes that overlap are one round,
	// so each failure that counts begins a new epoch.
	failures, epoch int
	cause           error     // of the last failure, until a success
	due             time.Time // while the sink is down

	// Stuck lanes get one write at a time, and one more for each that is mended in a row.
	stuckWrites, mended int
	stuckDue            time.Time
}

func newPace(cfg Config, handler bool) (p pace, err error) {
	if cfg.Rate > 0 {
		cfg.Batch.Count = int(max(1, min(float64(cfg.Batch.Count), cfg.Rate)))
		if p.cap, err = limit.NewRate(limit.RateConfig{PerSecond: cfg.Rate}); err != nil {
			return p, err
		}
	}
	p.cfg, p.handler, p.batch = &cfg, handler, cfg.Batch
	if handler {
		p.batch.Count = 1
	}
	p.concurrency, err = limit.NewConcurrency(limit.ConcurrencyConfig{Max: cfg.Concurrency})
	return p, err
}

func (p *pace) isDown() bool { return p.failures >= downAfter }

// allows reports whether another write may join so many.
func (p *pace) allows(writes int) bool { return writes < p.cfg.Concurrency && p.ceiling.allows(writes) }

// rateLimit returns the most messages a second that may be written, or zero for any number.
func (p *pace) rateLimit() float64 {
	if p.throttle.rate == nil {
		return p.cfg.Rate
	}
	found := p.throttle.rate.Stats().PerSecond * float64(p.batch.Count)
	return min(found, cmp.Or(p.cfg.Rate, found))
}

// delay returns how long until a write of so many messages may begin.
func (p *pace) delay(now time.Time, count int) time.Duration {
	wait := p.throttle.delay()
	if p.cap != nil {
		wait = max(wait, p.cap.Delay(count))
	}
	if p.isDown() {
		wait = max(wait, p.due.Sub(now))
	}
	return wait
}

func (p *pace) begin(w *write) {
	if w.stuck {
		p.stuckWrites++
	}
	p.throttle.begin()
	if p.cap != nil {
		p.cap.Allow(w.size.Count)
	}
}

// end learns from a write, which leaves others in flight.
func (p *pace) end(w *write, v verdict, others int) {
	now := time.Now()
	p.seconds.Observe(now.Sub(w.began).Seconds())
	failed := v.failure != nil && !v.excused
	_, busy := weir.RetryAfter(v.failure)
	switch {
	case w.stuck:
		w.permit.Discard()
		p.stuckWrites--
		if v.failure != nil {
			p.stuckDue, p.mended = now.Add(stuckGap), 0
		} else {
			p.mended++
		}
	case failed && (busy || !w.suspect && !v.succeeded):
		// Failures that lie with some keys, or are narrowing that down, say nothing of the load.
		w.permit.Release(v.failure)
	case v.succeeded && v.failure == nil:
		w.permit.Release(nil)
	default:
		w.permit.Discard()
	}

	switch {
	case v.succeeded, v.rejected && v.failure == nil:
		// A rejection too is an answer from a sink that is up.
		p.failures, p.cause = 0, nil
		if v.succeeded {
			p.successes++
			p.throttle.succeed(now)
			if p.ceiling.height > 0 {
				p.ceiling.succeed(p.concurrency.Stats().Limit)
			}
		}
	case failed:
		if busy {
			p.ceiling.refuse(others)
		}
		if busy && p.failures == 0 && now.Sub(w.began) < promptRefusal {
			p.throttle.refuse(now, p.concurrency.Stats().Limit == 1 || len(w.parts) == 1 && p.cfg.Order == InOrder)
		}
		p.cause = v.failure
		if w.epoch == p.epoch {
			p.epoch++
			p.failures++
		}
		// The first probe goes at once: the failures may all have been bad luck in keys.
		if p.failures > downAfter || busy {
			p.due = now.Add(p.cfg.Backoff.Delay(p.failures-downAfter, v.failure))
		}
	case v.failure != nil && p.isDown():
		p.due = now.Add(p.cfg.Backoff.Delay(p.failures-downAfter, v.failure))
	}
	p.resize(w, v, now.Sub(w.began))
}

func (p *pace) resize(w *write, v verdict, took time.Duration) {
	most := p.cfg.Batch
	// growToFit doubles the batch, unless by this write it would then take too long.
	growToFit := func(allowed time.Duration) int {
		return int(min(float64(w.size.Count)*float64(allowed)/float64(max(took, 1)), float64(2*p.batch.Count)))
	}
	p.timingOut = p.timingOut && v.err != nil
	switch tooLarge := errors.Is(v.err, weir.ErrTooLarge) && !v.rejected; {
	case w.size.Count > 1 && tooLarge:
		p.batch.Count, p.grown, p.restoreTo = min(p.batch.Count, w.size.Count/2), 0, 0
	case w.size.Count > 1 && timedOut(v.failure) && !v.excused:
		if !p.timingOut {
			p.restoreTo = p.batch.Count
			if 2*w.size.Count > p.batch.Count {
				p.restoreTo /= 2
			}
		}
		p.batch.Count, p.grown, p.timingOut = min(p.batch.Count, w.size.Count/2), 0, true
	case v.err != nil:
	case p.handler:
		p.batch.Count = max(1, min(growToFit(handlerBatchTime), most.Count))
	case min(growToFit(p.cfg.Timeout/2), p.restoreTo) > p.batch.Count:
		p.batch.Count = min(growToFit(p.cfg.Timeout/2), p.restoreTo)
	case w.size.Count >= p.batch.Count:
		if p.grown++; p.grown == regrowAfter {
			p.batch.Count, p.grown = min(p.batch.Count+p.batch.Count/4+1, most.Count), 0
		}
	}
}
