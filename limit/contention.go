package limit

import "sync"

// giveWay idles for about a microsecond after a collision with another core.
// That core then makes a run of calls with the limiter's state in its own cache,
// which is faster for both than passing the state back and forth.
func giveWay() {
	for range 4000 { // The empty loop is the pause.
	}
}

// lock gives way once if mu is held, and then waits for it as usual.
func lock(mu *sync.Mutex) {
	if !mu.TryLock() {
		giveWay()
		mu.Lock()
	}
}
