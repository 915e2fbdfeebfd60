// Command flow measures package flow beside the JDK, Reactor, rill and plain channels.
package main

import (
	"fmt"
	"time"
	"unsafe"

	"github.com/weirflow/weir/bench/internal/measure"
)

func main() {
	measure.Main(func(quick bool) ([]measure.Case, error) {
		items := int64(3_000_000)
		if quick {
			items /= 10
		}
		wide := fanout{items: items, subscribers: 4, request: 256}
		narrow := fanout{items: items, subscribers: 1, request: 1}
		return []measure.Case{
			fanoutCase[integer]("flow/fanout", 2, wide),
			fanoutCase[record]("flow/fanout-200B", 0, wide),
			fanoutCase[integer]("flow/request-one", 1.5, narrow),
			fanoutCase[record]("flow/request-one-200B", 0, narrow),
			orderedMapCase[integer]("flow/ordered-map", 4, items/3),
			orderedMapCase[record]("flow/ordered-map-200B", 0, items/3),
		}, nil
	})
}

// An item carries its place in the stream in its first word.
type item interface{ integer | record }

type (
	integer [1]int64
	record  [25]int64 // 200 bytes.
)

func itemAt[T item](place int64) (v T) {
	v[0] = place
	return v
}

func sizeOf[T item]() int { return int(unsafe.Sizeof(*new(T))) }

// A tally checks that items arrive once each and in order.
type tally struct {
	seen, misplaced int64
}

func (t *tally) add(place int64) {
	if place != t.seen {
		t.misplaced++
	}
	t.seen++
}

func (t *tally) check(want int64) error {
	if t.seen != want || t.misplaced > 0 {
		return fmt.Errorf("%d of %d items arrived, %d of them out of place", t.seen, want, t.misplaced)
	}
	return nil
}

func nanosecondsEach(start time.Time, items int64) float64 {
	return float64(time.Since(start).Nanoseconds()) / float64(items)
}
