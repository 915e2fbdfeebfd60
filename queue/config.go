package queue

import (
	"cmp"
	"errors"
	"fmt"
	"math"
)

// Capacities with a meaning of their own. Neither goes with a dropping policy.
const (
	// Handoff is no buffer at all: a put waits until a consumer has the item.
	Handoff = math.MinInt
	// Unbounded lifts the bound on the number of items. Unless MaxBytes is set,
	// a put never waits, and a slow consumer can exhaust memory.
	Unbounded = math.MaxInt
)

const (
	defaultCapacity    = 256
	defaultSampleEvery = 10
)

// Config describes a [Queue]. The zero value holds 256 items and then blocks.
type Config[T any] struct {
	// Capacity is the most items held, or [Handoff] or [Unbounded].
	Capacity int
	// MaxBytes, if not zero, is the most bytes held. It needs Size.
	MaxBytes int
	// Size returns an item's bytes. The producer calls it, outside any lock.
	Size func(T) int

	// Overflow is what happens to an item that does not fit.
	Overflow Overflow
	// SampleEvery makes [Sample] keep one in so many. The default is 10.
	SampleEvery int
	// OnDrop is given each dropped item. The producer whose put caused the drop
	// calls it, outside any lock, so calls may overlap.
	OnDrop func(T)

	// Watermarks drive [Queue.Writable]. By default there are none.
	Watermarks Watermarks
}

// bounds is the checked form of what limits a lane.
type bounds struct {
	capacity, maxBytes int
	overflow           Overflow
	sampleEvery        int
}

func (c Config[T]) bounds() (bounds, error) {
	b := bounds{
		capacity:    max(0, cmp.Or(c.Capacity, defaultCapacity)),
		maxBytes:    cmp.Or(c.MaxBytes, math.MaxInt),
		overflow:    c.Overflow,
		sampleEvery: cmp.Or(c.SampleEvery, defaultSampleEvery),
	}
	switch {
	case c.Capacity < 0 && c.Capacity != Handoff:
		return b, fmt.Errorf("negative Capacity %d: use a count, Handoff or Unbounded", c.Capacity)
	case c.MaxBytes < 0:
		return b, fmt.Errorf("negative MaxBytes %d", c.MaxBytes)
	case c.MaxBytes > 0 && c.Size == nil:
		return b, errors.New("MaxBytes needs a Size function")
	case c.SampleEvery < 0:
		return b, fmt.Errorf("negative SampleEvery %d", c.SampleEvery)
	case c.Overflow > Sample:
		return b, fmt.Errorf("unknown policy %v", c.Overflow)
	case c.Overflow != Block && c.Capacity == Handoff:
		return b, fmt.Errorf("policy %v needs a buffer, and Handoff has none", c.Overflow)
	case c.Overflow != Block && c.Capacity == Unbounded && c.MaxBytes == 0:
		return b, fmt.Errorf("policy %v needs a bound: set Capacity or MaxBytes", c.Overflow)
	}
	return b, nil
}
