package limit

import "math"

// A probe tells a server that is overloaded from one that has become slower,
// which look the same from one level. It lowers the limit for a window. If
// latency falls in proportion, the server was queueing, and the probe goes
// lower. If not, it was not, and what the probe saw is the baseline.

const (
	// probeCut takes the limit from just above capacity to just below it, so a
	// probe costs a tenth of the throughput while it lasts.
	probeCut = 0.8
	// searchCut is the stride once the baseline is known to be too high.
	searchCut = 0.6
	// These bound the windows between probes when nothing else prompts one.
	minProbeGap, maxProbeGap = 3, 48
	// maxUsualFailures is the largest share of failures that can pass for a
	// server's normal state. Above it, the limit falls to its minimum.
	maxUsualFailures = 0.2
)

func (c *controller) probing() bool { return c.before.size > 0 }

func (c *controller) probe(r reading, cut float64) {
	if c.probing() {
		r.step = c.before.step
	}
	c.before, c.strained, c.step = r, false, minStep
	c.aim(min(c.target, r.level*min(max(cut, deepestCut), probeCut)))
}

// proportional is the latency under which the probe's cut counts as having
// relieved a queue. It lies between no fall and a fall in full proportion.
func (c *controller) proportional() float64 {
	return c.before.latency * math.Pow(min(1, float64(c.limit)/c.before.level), 0.7)
}

func (c *controller) probeConclusive(r reading) bool {
	if r.failures+c.before.failures+c.baseline.failures > 0 && r.size < failureSamples {
		return false
	}
	// After a deep cut, a rough measure can tell which way it went.
	deep := float64(c.limit) < 0.7*c.before.level
	return c.precise(r) || deep && r.noise <= roughly && math.Abs(r.latency-c.proportional()) > 4*r.noise*r.latency
}

func (c *controller) judgeProbe(r reading) {
	var (
		relieved  = r.latency < c.proportional()
		worsening = c.before.latency > 0 && r.latency > c.before.latency*(1+max(headroom, 3*math.Hypot(r.noise, c.before.noise)))
		// Failures that fell with the cut are not the usual ones, so nor may the rest be.
		failing  = r.failures > maxUsualFailures || r.failures > failureSlack && baseline{failures: r.failures}.failing(c.before)
		fit      = c.baseline.fit(r)
		familiar = fit > 0.95 && r.latency > 0.95*c.baseline.latency
	)
	switch {
	case relieved && familiar:
		// The cut did just what the baseline foretold.
	case !c.lowest() && (relieved || worsening || failing):
		if relieved && r.latency < c.baseline.latency {
			fit = searchCut
		}
		c.probe(r, fit)
		return
	case r.latency > 0:
		c.adopt(r)
	}
	if fit := c.baseline.fit(c.before); fit >= 1 {
		c.aim(c.before.limit)
	} else {
		c.aim(max(c.target, min(c.before.limit, c.before.scaled(fit))))
	}
	c.before = reading{}
}

// adopt makes a probe's reading the baseline. The next probe comes soon if this
// one brought news, and later and later while they agree.
func (c *controller) adopt(r reading) {
	if c.baseline.agrees(r) {
		c.baseline.blend(r)
		c.probeGap = min(2*c.probeGap, maxProbeGap)
	} else {
		c.baseline.latency, c.baseline.noise = r.latency, r.noise
		c.probeGap = minProbeGap
	}
	c.baseline.failures = min(r.failures, maxUsualFailures)
	c.untilProbe = c.probeGap

	// If what prompted the probe turns out to be normal, take up where it left off.
	if !c.baseline.failing(c.before) {
		if c.baseline.failures > 0 {
			c.hold = 0
		}
		if !c.baseline.queueing(c.before) {
			c.step = c.before.step
		}
	}
}
