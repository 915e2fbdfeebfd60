package queue

import "sync"

// A politeMutex stays away for a moment when it finds the lock held. The work
// under the lock takes less time than moving its cache lines to another core,
// so two cores that take turns item by item are slower than one. Backing off
// lets each make a long run instead.
type politeMutex struct{ sync.Mutex }

const (
	// pauseSpins takes about a microsecond. Longer pauses start to slow down
	// goroutines that have real work to do between calls.
	pauseSpins = 4000
	// pauses bounds the spinning when the holder has been descheduled.
	pauses = 16
)

func (m *politeMutex) Lock() {
	if !m.TryLock() {
		m.lockContended()
	}
}

func (m *politeMutex) lockContended() {
	for range pauses {
		for range pauseSpins { // The empty loop is the pause.
		}
		if m.TryLock() {
			return
		}
	}
	m.Mutex.Lock()
}
