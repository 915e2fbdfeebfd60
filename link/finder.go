package link

import (
	"math"
	"slices"
	"time"
)

const (
	// A link is full after so many ticks with a queue and no growth in what it delivers.
	fullTicks = 3
	// cruise is the part of the capacity at which the limit starts to climb again.
	cruise = 0.96
	// A queue is drained in about drainTime, but at no less than half the capacity.
	drainTime = 300 * time.Millisecond
	// The limit rises by between these parts in a tick.
	leastRise, mostRise = 0.003, 0.06
	// A probe's rises are between these. After one that finds nothing, the next waits for probeRest.
	leastProbe, mostProbe = 0.04, 0.5
	probeRest             = 10 * time.Second
	// A limit lapses when it has not been in use for so long.
	lapse = 30 * time.Second
	// A queue that does not shrink for futile, though ever less is sent, is not ours.
	// It is left alone for truce.
	futile = 1500 * time.Millisecond
	truce  = 20 * time.Second
)

// A finder discovers a link's rate. While a queue stands the link is never idle, so
// what it delivers is its capacity. The finder then sends less until the queue is
// gone, and creeps up until the next one. The zero value has no limit.
type finder struct {
	limit, capacity float64
	queuedTicks     int
	unused, truce   time.Duration
	drain           drain
	// ceiling is for the [brake], and is zero where there should be none. It includes slack.
	ceiling, slack float64
	// probing says that the limit may have come from some peers' own slow paths, since
	// others are now sending too.
	probing bool
	rest    time.Duration // Until the next probe.

	previous reading
	recent   [10]float64 // The rates sustained in the last ticks, the latest first.
	jitter   float64     // The most backlog that has lately gone by itself.
}

// A reading is what is kept of the last observation.
type reading struct {
	rate, backlog float64
	braked        bool
}

// A drain is the time from noticing a queue until it has gone.
type drain struct {
	begun    bool
	fruitful int // Ticks in which the queue shrank.
	short    int // Ticks in a row in which it grew.
	inVain   time.Duration
	peak     float64 // The best rate delivered.
	before   float64 // The best in the second before.
}

// next returns the limit for the next tick.
func (f *finder) next(o observation) float64 {
	f.remember(o)
	f.queuedTicks++
	if !f.queued(o) {
		f.queuedTicks = 0
	}
	switch {
	case f.truce > 0:
		f.truce -= o.interval
	case f.limit == 0:
		f.notice(o)
	// A connection that began behind a queue takes it for part of its path, so a drain
	// goes on until nothing more comes out.
	case f.queuedTicks > 0, f.drain.begun && o.draining():
		f.relieve(o)
	case f.drain.begun:
		f.endDrain()
	default:
		f.climb(o)
	}
	f.setCeiling(o)
	f.rest -= min(f.rest, o.interval)
	f.previous = reading{o.deliveredRate(), o.backlog(), o.braked}
	if f.limit == 0 {
		return math.Inf(1)
	}
	f.limit = max(f.limit, minRate)
	return f.limit
}

// setCeiling allows a small queue on top of what is held while the link has none, and
// more after each false alarm.
func (f *finder) setCeiling(o observation) {
	f.slack *= 0.995
	switch {
	case f.limit == 0, f.probing && f.limit > 1.1*f.capacity: // Slow peers would set it off.
		f.ceiling = 0
	case o.braked && !f.previous.braked && o.backlog() > f.tolerable(o):
		// Round-trip times lag, so it is too soon to call this a false alarm.
	case f.queuedTicks == 0 && !f.drain.begun:
		if o.braked {
			f.slack = min(2*f.slack+f.tolerable(o), f.limit*mostHeld.Seconds())
		}
		// At the end of a drain the rate may double, and with it what is held.
		growth := min(max(f.limit/o.deliveredRate(), 1), 2)
		f.ceiling = growth*(max(o.held, o.inTransit)+1.5*f.tolerable(o)) + f.slack
	}
}

func (f *finder) remember(o observation) {
	copy(f.recent[1:], f.recent[:])
	// A burst may only be making up for the last tick.
	f.recent[0] = min(o.deliveredRate(), (o.deliveredRate()+f.previous.rate)/2)
	f.jitter *= 0.99
	if f.limit > 0 && !f.drain.begun {
		forgone := max(0, f.capacity*o.interval.Seconds()-o.sent)
		f.jitter = max(f.jitter, f.previous.backlog-o.backlog()-forgone)
	}
}

// tolerable returns the backlog that is no sign of a queue.
func (f *finder) tolerable(o observation) float64 {
	return max(o.deliveredRate()*tolerableDelay.Seconds(), 4*segment, 1.5*f.jitter)
}

// queued reports whether bytes stand in the link's queue. The backlog is prompt, but
// may be one slow peer's. Round-trip times say whose it is, but are slow to fall.
func (f *finder) queued(o observation) bool {
	return o.backlog() > f.tolerable(o) && o.heard > 0 && o.delayed >= o.heard*f.quorum()
}

// quorum returns the part of the traffic that a queue must delay to be the link's.
func (f *finder) quorum() float64 {
	if f.limit > 0 {
		return 0.85 // Equal shares give slow peers more of the traffic than is their due.
	}
	return 2.0 / 3
}

// notice waits to be sure, since a connection that is still gathering speed has a
// backlog too.
func (f *finder) notice(o observation) {
	if f.queuedTicks >= fullTicks && o.deliveredRate() < 1.15*f.previous.rate {
		f.beginDrain(o)
	}
}

func (f *finder) beginDrain(o observation) {
	if f.probing && f.recent[0] < 1.25*f.capacity {
		f.rest = probeRest
	}
	f.probing = false
	f.capacity = max(f.recent[0], f.capacity/2, minRate)
	f.drain, f.unused = drain{begun: true, before: slices.Max(f.recent[:])}, 0
	f.limit = max(cruise*f.capacity-o.backlog()/drainTime.Seconds(), f.capacity/2)
}

func (f *finder) relieve(o observation) {
	offered := min(f.limit, o.sentRate())
	if o.braked {
		offered = f.limit
	}
	d := &f.drain
	d.short++
	if o.deliveredRate() >= 0.9*offered {
		d.short = 0
	}
	switch {
	case !d.begun && f.queuedTicks == 1 && !o.braked && o.backlog() < 3*f.tolerable(o):
		// One late acknowledgement looks the same.
	// Or the first cut was too small, or the link has shrunk again.
	case !d.begun, d.short > 0 && d.fruitful == 0, d.short >= fullTicks:
		f.beginDrain(o)
	case d.inVain >= futile:
		*f = finder{truce: truce}
	default:
		// Not the mean: the link idles while connections wait to repair a loss.
		d.peak = max(d.peak, f.recent[0])
		if o.draining() {
			d.fruitful++
		} else {
			d.inVain += o.interval
			f.limit *= 0.97
		}
	}
}

func (f *finder) endDrain() {
	if f.drain.fruitful >= 2 {
		f.capacity = max(f.drain.peak, f.recent[0])
	} else {
		// Jitter and pauses make brief queues too. Believing each would walk the limit down.
		f.capacity = max(f.drain.before, f.drain.peak, f.recent[0], minRate)
	}
	f.limit, f.drain = cruise*f.capacity, drain{}
}

func (f *finder) climb(o observation) {
	if o.sentRate() < inUse*f.limit {
		if f.unused += o.interval; f.unused >= lapse {
			*f = finder{}
		}
		return
	}
	f.probing = f.probing || f.rest == 0 && o.unknown > o.heard/8
	// The further past the old capacity with no sign of a queue, the surer that there is more.
	rise, past := leastRise, f.limit/f.capacity-1.02
	switch {
	case o.delayed >= o.heard*f.quorum():
	case f.probing:
		rise = min(max(past, leastProbe), mostProbe)
	case o.delivered > 0.98*o.sent:
		rise = min(max(past/3, leastRise), mostRise)
	}
	f.limit, f.unused = f.limit*(1+rise), 0
}
