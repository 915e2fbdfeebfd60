package link

import (
	"math"
	"time"
)

// An observation is what the connections did in one interval, in bytes on the wire.
type observation struct {
	interval        time.Duration
	sent, delivered float64

	// The rest leave out connections that their own readers hold back.

	// held is what the kernel and the network have at the end of the interval.
	// inTransit is what they would have if there were no queue.
	held, inTransit float64
	// heard is what was delivered, and delayed the part of it that met a queue.
	heard, delayed float64
}

func (o *observation) add(other observation) {
	o.delivered += other.delivered
	o.held += other.held
	o.inTransit += other.inTransit
	o.heard += other.heard
	o.delayed += other.delayed
}

func (o observation) sentRate() float64      { return o.sent / o.interval.Seconds() }
func (o observation) deliveredRate() float64 { return o.delivered / o.interval.Seconds() }
func (o observation) backlog() float64       { return max(0, o.held-o.inTransit) }

// queued reports whether bytes stand in a queue that most of the traffic shares.
func (o observation) queued() bool {
	tolerable := max(o.deliveredRate()*tolerableDelay.Seconds(), 4*segment)
	return o.backlog() > tolerable && o.heard > 0 && o.delayed >= o.heard*2/3
}

const (
	tolerableDelay = 6 * time.Millisecond

	// A link is full after so many ticks with a queue and no growth in what it delivers.
	fullTicks = 3
	// cruise is the part of the capacity at which the limit starts to climb again.
	cruise = 0.96
	// A queue is drained in about drainTime, but at no less than half the capacity.
	drainTime = 300 * time.Millisecond
	// The limit rises by between these parts in a tick.
	leastRise, mostRise = 0.003, 0.1
	// A limit lapses when it has not been in use for so long.
	lapse = 30 * time.Second
	// A queue that outlasts leastDrain and twice its due is not ours. It is left
	// alone for truce.
	leastDrain = 2 * time.Second
	truce      = 10 * time.Second
)

// A finder discovers a link's rate. While a queue stands, the link is never idle, so
// what it delivers is its capacity. The finder then sends less until the queue is
// gone, and creeps up until the next one. The zero value has no limit.
type finder struct {
	limit, capacity float64
	previous        float64 // The rate delivered in the last tick.
	queuedTicks     int
	unused, truce   time.Duration

	// While a queue drains: for how long, and the bytes to forgo before giving up.
	draining time.Duration
	forgo    float64
}

// next returns the limit for the next tick.
func (f *finder) next(o observation) float64 {
	rate := o.deliveredRate()
	switch {
	case f.truce > 0:
		f.truce -= o.interval
	case !o.queued():
		f.queuedTicks = 0
		f.climb(o)
	case f.limit == 0:
		f.notice(o)
	default:
		f.drain(o)
	}
	f.previous = rate
	if f.limit == 0 {
		return math.Inf(1)
	}
	f.limit = max(f.limit, minRate)
	return f.limit
}

// notice waits to be sure, since a connection that is still gathering speed has a
// backlog too.
func (f *finder) notice(o observation) {
	if f.queuedTicks++; f.queuedTicks >= fullTicks && o.deliveredRate() < 1.15*f.previous {
		f.measure(o, (o.deliveredRate()+f.previous)/2)
		f.relieve(o)
	}
}

func (f *finder) measure(o observation, capacity float64) {
	f.capacity, f.forgo, f.draining, f.unused = capacity, 2*o.backlog(), o.interval, 0
}

func (f *finder) drain(o observation) {
	rate := o.deliveredRate()
	f.queuedTicks++
	switch {
	case f.queuedTicks == 1:
		return // One late acknowledgement looks the same.
	case f.draining == 0 || rate < 0.9*f.limit && o.sentRate() > rate:
		f.measure(o, max((rate+f.previous)/2, f.capacity/2))
	default:
		f.capacity = max(f.capacity, (rate+f.previous)/2)
		f.draining += o.interval
		f.forgo -= (f.capacity - f.limit) * o.interval.Seconds()
		if f.forgo < 0 && f.draining > leastDrain {
			*f = finder{truce: truce}
			return
		}
	}
	f.relieve(o)
}

func (f *finder) relieve(o observation) {
	f.limit = max(cruise*f.capacity-o.backlog()/drainTime.Seconds(), f.capacity/2)
}

func (f *finder) climb(o observation) {
	switch {
	case f.limit == 0:
	case f.draining > 0:
		f.limit, f.draining = cruise*f.capacity, 0
	case o.sentRate() >= inUse*f.limit:
		// The further past the old capacity with no queue, the surer that the link has grown.
		f.limit *= 1 + min(max((f.limit/f.capacity-1.03)/2, leastRise), mostRise)
		f.unused = 0
	default:
		if f.unused += o.interval; f.unused >= lapse {
			*f = finder{}
		}
	}
}
