package wire

import "sync"

// A group is goroutines that may be started while another waits for them all.
type group struct {
	mu      sync.Mutex
	closed  bool
	running sync.WaitGroup
}

// start runs job, unless the group is closed.
func (g *group) start(job func()) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	if !g.closed {
		g.running.Go(job)
	}
	return !g.closed
}

// close waits for the goroutines, and lets no more start.
func (g *group) close() {
	g.mu.Lock()
	g.closed = true
	g.mu.Unlock()
	g.running.Wait()
}
