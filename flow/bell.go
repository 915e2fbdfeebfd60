package flow

import (
	"runtime"
	"sync/atomic"
	"time"
)

// A bell lets one goroutine sleep until a condition held in atomics comes true.
// Whoever changes the condition rings, which costs one load if nobody sleeps.
type bell struct {
	armed atomic.Bool
	rung  chan struct{}
}

func newBell() bell { return bell{rung: make(chan struct{}, 1)} }

func (b *bell) ring() {
	if b.armed.Load() {
		b.wake()
	}
}

func (b *bell) wake() {
	b.armed.Store(false)
	select {
	case b.rung <- struct{}{}:
	default:
	}
}

// wait reports whether ready came true before stop was closed.
func (b *bell) wait(stop <-chan struct{}, ready func() bool) bool {
	for i := 0; i < yields && yield(); i++ {
		if ready() {
			return true
		}
	}
	defer b.armed.Store(false)
	for {
		// Arm, then look: a ringer changes, then looks, so one sees the other.
		b.armed.Store(true)
		if ready() {
			return true
		}
		select {
		case <-b.rung:
		case <-stop:
			return ready()
		}
	}
}

const (
	// yields is how often a waiter gives way before it sleeps. The other side is
	// usually about to act, and waking a thread costs as much as a hundred items.
	yields = 16
	// slowYield is the sign that every core has other work. A goroutine that yields
	// then waits out others' time slices, where one that is woken would run next.
	slowYield = time.Millisecond
)

var (
	epoch = time.Now()
	// crowdedUntil is the time, since epoch, before which nobody yields.
	crowdedUntil atomic.Int64
)

// yield lets other goroutines run and reports true, unless that has lately been slow.
func yield() bool {
	start := time.Since(epoch)
	if int64(start) < crowdedUntil.Load() {
		return false
	}
	runtime.Gosched()
	if took := time.Since(epoch) - start; took > slowYield {
		// So finding out takes no more than a twentieth of the time.
		crowdedUntil.Store(int64(start + min(20*took, 10*time.Second)))
	}
	return true
}
