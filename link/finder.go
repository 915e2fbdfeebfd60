package link

import (
	"cmp"
	"math"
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
	// A limit lapses when it has not been in use for so long.
	lapse = 30 * time.Second
	// A queue that does not shrink for futile, though ever less is sent, is not ours.
	// It is left alone for truce.
	futile = 1500 * time.Millisecond
	truce  = 20 * time.Second

	// A queue is the link's if it delays this part of the traffic. The bar is lower
	// once the link is known to fill, because a connection that began behind a queue
	// takes it for part of its path.
	mostTraffic, muchTraffic = 2.0 / 3, 1.0 / 4
)

// A finder discovers a link's rate. While a queue stands the link is never idle, so
// what it delivers is its capacity. The finder then sends less until the queue is
// gone, and creeps up until the next one. The zero value has no limit.
type finder struct {
	limit, capacity float64
	previous        float64 // The rate delivered in the last tick.
	queuedTicks     int
	unused, truce   time.Duration
	drain           drain
}

// A drain is the time from noticing a queue until it has gone.
type drain struct {
	begun  bool
	inVain time.Duration
	peak   float64 // The best rate delivered.
}

// next returns the limit for the next tick.
func (f *finder) next(o observation) float64 {
	shared := mostTraffic
	if f.limit > 0 {
		shared = muchTraffic
	}
	if f.queuedTicks++; !o.queued(shared) {
		f.queuedTicks = 0
	}
	switch {
	case f.truce > 0:
		f.truce -= o.interval
	case f.limit == 0:
		f.notice(o)
	case f.queuedTicks > 0:
		f.relieve(o)
	case f.drain.begun:
		f.capacity = max(cmp.Or(f.drain.peak, f.capacity), f.sustained(o))
		f.limit, f.drain = cruise*f.capacity, drain{}
	default:
		f.climb(o)
	}
	f.previous = o.deliveredRate()
	if f.limit == 0 {
		return math.Inf(1)
	}
	f.limit = max(f.limit, minRate)
	return f.limit
}

// sustained is the rate delivered, less any burst that only made up for the last tick.
func (f *finder) sustained(o observation) float64 {
	return min(o.deliveredRate(), (o.deliveredRate()+f.previous)/2)
}

// notice waits to be sure, since a connection that is still gathering speed has a
// backlog too.
func (f *finder) notice(o observation) {
	if f.queuedTicks >= fullTicks && o.deliveredRate() < 1.15*f.previous {
		f.beginDrain(o)
	}
}

func (f *finder) beginDrain(o observation) {
	f.capacity = max(f.sustained(o), f.capacity/2, minRate)
	f.drain, f.unused = drain{begun: true}, 0
	f.limit = max(cruise*f.capacity-o.backlog()/drainTime.Seconds(), f.capacity/2)
}

func (f *finder) relieve(o observation) {
	switch d := &f.drain; {
	case f.queuedTicks == 1 && o.backlog() < 3*o.tolerable():
		// One late acknowledgement looks the same.
	case !d.begun, o.deliveredRate() < 0.9*min(f.limit, o.sentRate()): // Or the link has shrunk again.
		f.beginDrain(o)
	case d.inVain >= futile:
		*f = finder{truce: truce}
	default:
		// Not the mean: the link idles while connections wait to repair a loss.
		d.peak = max(d.peak, f.sustained(o), f.limit)
		if o.delivered < 1.1*o.sent {
			d.inVain += o.interval
			f.limit *= 0.97
		}
	}
}

func (f *finder) climb(o observation) {
	if o.sentRate() < inUse*f.limit {
		if f.unused += o.interval; f.unused >= lapse {
			*f = finder{}
		}
		return
	}
	rise := leastRise
	if o.delayed < o.heard*muchTraffic && o.delivered > 0.98*o.sent {
		// The further past the old capacity with no sign of a queue, the surer that the link has grown.
		rise = min(max((f.limit/f.capacity-1.02)/3, leastRise), mostRise)
	}
	f.limit, f.unused = f.limit*(1+rise), 0
}
