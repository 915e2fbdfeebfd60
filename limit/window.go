package limit

import (
	"math"
	"time"
)

// A sample is one finished attempt.
type sample struct {
	result         outcome
	latency, ended time.Duration
	// The attempts in flight, this one included, when it started and when it ended.
	level, endLevel int
}

func (s sample) started() time.Duration { return s.ended - s.latency }

// A window sums the samples taken at one limit. It goes by means and never by a
// minimum, which one lucky sample would set. Times are in nanoseconds.
type window struct {
	opened              time.Duration
	successes, failures float64
	served, wasted      float64 // Time spent in successes and in failures.
	peak                int

	// Steps between one latency and the next measure noise. Unlike a variance,
	// they are not inflated when the server's speed changes during the window.
	last, squaredSteps float64
}

func (w *window) add(s sample) {
	w.peak = max(w.peak, s.level)
	latency := float64(max(s.latency, 1))
	if s.result == failed {
		w.failures++
		w.wasted += latency
		return
	}
	if w.successes > 0 {
		w.squaredSteps += (latency - w.last) * (latency - w.last)
	}
	w.successes++
	w.served += latency
	w.last = latency
}

func (w *window) size() float64 { return w.successes + w.failures }

// scatter is the variance of one latency over the square of the mean.
func (w *window) scatter() float64 {
	if w.successes < 2 {
		return 0
	}
	mean := w.served / w.successes
	return w.squaredSteps / (2 * (w.successes - 1) * mean * mean)
}

// A reading is what a window says about the server.
type reading struct {
	size     float64
	limit    float64 // The limit in force.
	step     float64 // The raise that was to come next.
	level    float64 // The most attempts that were in flight.
	latency  float64 // The mean over successes, or zero without any.
	noise    float64 // The relative standard error of latency.
	failures float64 // Their share of the attempts.
	wasted   float64 // Their share of the time in flight.
}

// read takes the scatter of earlier windows as a floor, because a short window
// can miss a latency distribution's tail altogether.
func (w *window) read(limit, usualScatter float64) reading {
	r := reading{
		size: w.size(), limit: limit, level: min(float64(w.peak), math.Floor(limit)),
		failures: w.failures / w.size(), wasted: w.wasted / (w.wasted + w.served),
	}
	if w.successes > 0 {
		r.latency = w.served / w.successes
		r.noise = math.Sqrt(max(w.scatter(), usualScatter) / w.successes)
	}
	return r
}

// scaled returns r's level times fit. Limits round down, but a small one must
// not lose a whole slot to a slight cut.
func (r reading) scaled(fit float64) float64 { return max(r.level*fit, math.Round(r.level*fit)) }

// A baseline is how the server behaves when it is not overloaded.
type baseline struct{ latency, noise, failures float64 }

const (
	// headroom is how far above its baseline latency is held. A small queue at
	// the server keeps it busy, and shows that the limit has reached its capacity.
	headroom = 0.1
	// failureSlack is the share of failures, above the baseline's, that is let be.
	failureSlack = 0.02
)

// headroom widens for a reading so noisy that chance alone would exceed it.
func (b baseline) headroom(r reading) float64 { return max(headroom, 2.5*math.Hypot(b.noise, r.noise)) }

func (b baseline) queueing(r reading) bool { return r.latency > b.latency*(1+b.headroom(r)/2) }

// agrees reports whether r's latency differs from b's by no more than chance.
func (b baseline) agrees(r reading) bool {
	return math.Abs(r.latency-b.latency) < 0.8*b.headroom(r)*b.latency
}

// blend moves b towards r, the further the more precise r is.
func (b *baseline) blend(r reading) {
	old, fresh := max(b.noise, precision), max(r.noise, precision)
	weight := old * old / (old*old + fresh*fresh)
	b.latency += weight * (r.latency - b.latency)
	b.noise = math.Hypot((1-weight)*b.noise, weight*r.noise)
}

// refine starts a baseline, and sharpens it for as long as it is rough.
func (b *baseline) refine(r reading) {
	switch {
	case b.latency == 0:
		b.latency, b.noise = r.latency, r.noise
	case b.noise > 1.5*max(r.noise, precision) && b.agrees(r):
		b.blend(r)
	}
}

// suspect reports whether r has more failures than usual, perhaps by chance.
func (b baseline) suspect(r reading) bool { return r.failures > b.failures+failureSlack }

// failing reports whether r has more failures than chance explains.
func (b baseline) failing(r reading) bool {
	usual := b.failures + failureSlack
	return r.failures > usual+3*math.Sqrt(usual/r.size)
}

// fit is the factor that would take r's level to the server's capacity plus
// headroom. Beyond capacity, latency grows in proportion to the level.
func (b baseline) fit(r reading) float64 {
	fit := 1.0
	if r.latency > 0 && b.latency > 0 {
		fit = (1 + b.headroom(r)) * b.latency / r.latency
	}
	if b.failing(r) {
		// Quick refusals can be many and still occupy few slots.
		fit = min(fit, 1) * (1 - min(r.failures-b.failures, r.wasted))
	}
	return fit
}
