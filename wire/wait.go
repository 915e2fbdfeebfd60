package wire

import (
	"context"
	"sync"
)

// A signal tells one goroutine to look again.
type signal chan struct{}

func newSignal() signal { return make(signal, 1) }

func (s signal) raise() {
	select {
	case s <- struct{}{}:
	default:
	}
}

func (s signal) wait(ctx context.Context) error {
	select {
	case <-s:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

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
