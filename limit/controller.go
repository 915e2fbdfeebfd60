package limit

import (
	"math"
	"time"
)

// A controller finds a server's capacity. It has three rules, fastest first.
//
// A failure lowers the limit at once: see [brake].
//
// Each window of samples is compared with the baseline. The limit is cut to fit
// if latency or failures have risen, and raised in growing steps if they have not.
//
// Once it is known, the baseline is changed only by a probe: see probe.go. So it
// does not drift upwards while the server is overloaded, however long that lasts.
type controller struct {
	limits span[float64]
	limit  int     // The whole part of target, less withheld.
	target float64 // Fractional, so that small steps add up.

	brake brake

	// While attempts come so fast that a share of them fills each window, only that share
	// is timed, since the clock is most of their cost. A failure or a lull ends that.
	sparse    bool
	lastEnded time.Duration

	settling int // Samples to skip, as they began under an earlier limit.
	window   window
	history  history
	baseline baseline

	step     float64 // The next raise, as a fraction of target.
	hold     float64 // Samples to go before the next raise is tried.
	strained bool    // The last window called for a cut.

	probeGap, untilProbe int     // In windows.
	before               reading // What a probe is compared with. Zero unless probing.
}

const (
	// A window has at least a round trip's samples and these minimums, and then
	// stays open until its mean is known to within precision, or to maxSamples.
	minSamples, maxSamples = 10, 2000
	minWindow              = 20 * time.Millisecond
	precision              = 0.03
	// roughly is precision enough to see a doubling or a halving.
	roughly = 0.15
	// firstSamples is for the first window, when nothing is known of the tail.
	firstSamples = 30
	// failureSamples is enough to tell a share of failures from chance.
	failureSamples = 200

	// From sparseRate attempts a second, one in sparseStride is timed, until a gap of lull.
	sparseRate, sparseStride = 200_000, 13
	lull                     = time.Millisecond

	minStep, maxStep = 0.1, 1.0
	// deepestCut bounds the harm that one bad window, such as a pause, can do.
	deepestCut = 0.3
	// holdRounds is the round trips from a failed raise to the next. A raise
	// wastes a tenth of one, so about 1 attempt in 200 is spent on trying.
	holdRounds = 20
)

func newController(limits span[int]) controller {
	c := controller{limits: span[float64]{min: float64(limits.min), max: float64(min(limits.max, math.MaxInt32))}, step: maxStep, probeGap: minProbeGap}
	c.aim(float64(limits.initial))
	c.settling = c.limit
	return c
}

func (c *controller) aim(target float64) {
	c.target, c.brake.withheld = c.limits.clamp(target), 0
	c.limit = int(c.target)
}

func (c *controller) observe(s sample) {
	switch s.result {
	case irrelevant:
		return
	case abandoned:
		// Giving up after a long wait is a timeout by another name. Otherwise a
		// server so slow that every caller left would yield no samples at all.
		if float64(s.latency) < 2*c.baseline.latency {
			return
		}
		s.result = failed
	}
	c.sparse, c.lastEnded = c.sparse && s.result != failed && s.ended-c.lastEnded < lull, s.ended
	c.react(s)
	if c.settling > 0 {
		c.settling--
		c.window.opened = s.ended
		return
	}
	c.window.add(s)
	if s.ended-c.window.opened < minWindow || c.window.size() < max(minSamples, c.target) {
		return
	}
	if r := c.window.read(c.target, c.history.scatter); c.conclusive(r, s) {
		rate := r.size / (s.ended - c.window.opened).Seconds()
		c.sparse = r.failures == 0 && (rate > sparseRate || c.sparse && rate*sparseStride > sparseRate)
		c.history.add(&c.window)
		c.window = window{opened: s.ended}
		c.judge(r)
	}
}

func (c *controller) react(s sample) {
	switch {
	case s.result == failed && !c.lowest():
		c.brake.failed(s, c.limit, c.baseline)
	case s.result != failed && c.brake.withheld > 0:
		c.brake.succeeded(s, c.limit, c.baseline)
	}
	c.limit = int(c.target) - c.brake.withheld
}

// conclusive reports whether a window has seen enough to act on.
func (c *controller) conclusive(r reading, latest sample) bool {
	switch {
	case r.failures > 0.5 || r.size >= maxSamples:
		return true
	case c.baseline.latency == 0 && r.size < firstSamples:
		return false
	case latest.result == failed:
		return false // The slot that it withheld may be about to come back.
	case c.probing():
		return c.probeConclusive(r)
	case c.baseline.failing(r):
		return true
	case c.baseline.suspect(r) && r.size < failureSamples:
		return false
	case c.baseline.latency > 0 && c.baseline.queueing(r):
		// A slight rise may be chance, and must not end a climb.
		return r.noise <= precision || r.noise <= roughly && c.baseline.fit(r) < probeCut
	}
	return c.precise(r)
}

// precise reports whether r can show the effect of a step. A large step has a
// large effect, and at a small limit a single slot is a large step.
func (c *controller) precise(r reading) bool {
	return r.noise <= max(precision, roughly*max(c.step, 1/c.target))
}

func (c *controller) lowest() bool { return float64(c.limit) <= c.limits.min }

func (c *controller) judge(r reading) {
	if c.lowest() && r.failures > maxUsualFailures {
		// An outage says nothing of capacity. When it ends, climb as at the start.
		c.aim(c.limits.min)
		c.before, c.strained, c.hold, c.step = reading{}, false, 0, maxStep
		return
	}
	was := c.limit
	c.hold -= r.size
	r.step = c.step
	if c.brake.withheld > 1 || c.baseline.failing(r) {
		c.strained = c.strained || c.hold > 0 && c.baseline.failing(r)
		c.aim(float64(c.limit))
		r.limit, c.hold, c.step = c.target, holdRounds*c.target, minStep
	}
	if c.probing() {
		c.judgeProbe(r)
	} else {
		c.steer(r)
	}
	if c.limit != was {
		// The longer the tail, the longer the quick attempts are overrepresented.
		c.settling = int(r.level * max(1, float64(c.limit)/float64(was)) * (1 + 2*min(c.history.scatter, 2)))
	}
}

func (c *controller) steer(r reading) {
	c.baseline.refine(r)
	c.untilProbe--
	if r.latency < c.baseline.latency/(1+c.baseline.headroom(r)) {
		c.untilProbe = 0 // The server may have become faster.
	}
	fit, used := c.baseline.fit(r), r.level >= inUse*float64(c.limit)
	if fit < 0.95 {
		// One slot too many is a long queue at a small limit, so try it less often.
		c.hold = max(c.hold, r.size/(headroom*r.level))
	}
	wasStrained := c.strained
	c.strained = fit < 0.95 || c.baseline.failing(r)
	switch {
	case fit < probeCut, c.strained && wasStrained:
		// A cut that is deep or did not help must show that load is to blame.
		c.probe(r, fit)
	case c.untilProbe <= 0 && used && c.step == minStep:
		c.probe(r, probeCut)
	case fit < 0.99:
		c.aim(min(c.target, r.scaled(fit)))
		c.step = minStep
	case c.brake.withheld > 0:
		c.step = minStep
	case used && c.hold <= 0:
		c.raise(r, fit)
	}
}

func (c *controller) raise(r reading, fit float64) {
	if c.baseline.queueing(r) {
		c.aim(c.target * max(1, fit))
		c.step = minStep
		return
	}
	was := c.limit
	c.aim(max(c.target*(1+c.step), float64(was+1)))
	c.step = min(max(2*float64(c.limit-was)/float64(was), minStep), maxStep)
}

// history averages the scatter of the last few thousand samples.
type history struct{ scatter, weight float64 }

func (h *history) add(w *window) {
	if w.successes > 0 {
		h.weight = min(h.weight, maxSamples) + w.successes
		h.scatter += (w.scatter() - h.scatter) * w.successes / h.weight
	}
}
