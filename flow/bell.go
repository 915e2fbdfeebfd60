package flow

import (
	"sync/atomic"

	"github.com/weirflow/weir/internal/await"
)

// A bell lets one goroutine sleep until a condition held in atomics comes true.
// Whoever changes the condition rings, which costs one load if nobody sleeps.
type bell struct {
	armed atomic.Bool
	rung  await.Nudge
}

func newBell() bell { return bell{rung: await.NewNudge()} }

func (b *bell) ring() {
	if b.armed.Load() {
		b.wake()
	}
}

func (b *bell) wake() {
	b.armed.Store(false)
	b.rung.Send()
}

// wait reports whether ready came true before stop was closed.
func (b *bell) wait(stop <-chan struct{}, ready func() bool) bool {
	for i := 0; i < yields && await.Yield(); i++ {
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

// yields is how often a waiter gives way before it sleeps.
const yields = 16
