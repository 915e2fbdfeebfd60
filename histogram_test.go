package weir_test

import (
	"math"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weirflow/weir"
)

func observed(values ...float64) *weir.Histogram {
	var h weir.Histogram
	for _, v := range values {
		h.Observe(v)
	}
	return &h
}

func TestHistogramBoundsAreInclusive(t *testing.T) {
	h := observed(0, 0.5, math.Nextafter(0.5, 1), 1, 1024, 1025, 1e12)
	for bound, want := range map[float64]uint64{0x1p-13: 1, 0.25: 1, 0.5: 2, 1: 4, 1024: 5, 2048: 6, 0x1p25: 6} {
		if got := h.AtMost(bound); got != want {
			t.Errorf("%d are at most %v, want %d", got, bound, want)
		}
	}
}

func TestHistogramQuantiles(t *testing.T) {
	h := observed(3, 3, 3, 100)
	for q, want := range map[float64]float64{0.375: 3, 0.75: 4, 0.875: 96, 1: 128} {
		if got := h.Quantile(q); got != want {
			t.Errorf("quantile %v is %v, want %v", q, got, want)
		}
	}
	if got := observed().Quantile(0.99); got != 0 {
		t.Errorf("with no values it is %v", got)
	}
}

func TestHistogramDifferences(t *testing.T) {
	all := observed(1, 2)
	all.Add(observed(8))
	if got := all.Since(observed(1, 2)); got != *observed(8) {
		t.Errorf("since a snapshot: %+v", got)
	}
	if got := all.Since(observed(64)); got != *observed(1, 2, 8) {
		t.Errorf("since before a restart: %+v", got)
	}
}

func TestOverlappingPausesCountOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var m weir.PressureMeter
		for _, step := range []func(){m.Count, m.Pause, m.Pause, m.Resume, m.Resume, m.Count, m.Pause} {
			step()
			time.Sleep(time.Second)
		}
		if got, want := m.Read(), (weir.Pressure{Events: 2, Unwritable: 4 * time.Second}); got != want {
			t.Errorf("got %+v, want %+v", got, want)
		}
	})
}
