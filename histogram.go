package weir

import "math"

const (
	// A histogram's first bound is 2^firstBound, and its last finite one 2^25.
	firstBound = -13
	buckets    = 40
)

// A Histogram counts values, such as seconds or bytes, in buckets whose upper bounds
// are powers of two. The zero value is empty, and a copy is a snapshot. It has no lock:
// its owner observes under one that it already holds.
type Histogram struct {
	Count uint64
	// Sum and Squares, the sum of the squares, give the exact mean and deviation.
	Sum, Squares float64

	buckets [buckets]uint64
}

// Observe counts a value that is not negative.
func (h *Histogram) Observe(value float64) {
	const fraction, bias = 1<<52 - 1, 1023
	ceilLog2 := int((math.Float64bits(value)+fraction)>>52) - bias
	h.buckets[min(max(ceilLog2-firstBound, 0), buckets-1)]++
	h.Count++
	h.Sum += value
	h.Squares += value * value
}

// Add counts the values of another.
func (h *Histogram) Add(other *Histogram) {
	h.Count, h.Sum, h.Squares = h.Count+other.Count, h.Sum+other.Sum, h.Squares+other.Squares
	for i, n := range &other.buckets {
		h.buckets[i] += n
	}
}

// Since returns what was observed after an earlier snapshot. If that has values
// which h lacks, h was started afresh, and all of it is returned.
func (h *Histogram) Since(earlier *Histogram) Histogram {
	rest := Histogram{Count: h.Count - earlier.Count, Sum: h.Sum - earlier.Sum, Squares: h.Squares - earlier.Squares}
	for i, n := range &earlier.buckets {
		if n > h.buckets[i] {
			return *h
		}
		rest.buckets[i] = h.buckets[i] - n
	}
	return rest
}

func upperBound(bucket int) float64 { return math.Ldexp(1, firstBound+bucket) }

// AtMost returns how many values were no more than bound, a power of two from 2^-13 to 2^25.
func (h *Histogram) AtMost(bound float64) (count uint64) {
	for i := 0; i < buckets-1 && upperBound(i) <= bound; i++ {
		count += h.buckets[i]
	}
	return count
}

// Quantile estimates the value that a share q of all were within, taking those of
// a bucket to be spread evenly, as Prometheus does. It is zero if there are none.
func (h *Histogram) Quantile(q float64) float64 {
	rank, lower := q*float64(h.Count), 0.0
	for i, n := range h.buckets[:buckets-1] {
		if rank <= float64(n) {
			return lower + (upperBound(i)-lower)*rank/max(float64(n), 1)
		}
		rank, lower = rank-float64(n), upperBound(i)
	}
	return lower
}
