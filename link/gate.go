package link

import (
	"context"
	"errors"
	"net"
	"os"
	"sync"
	"time"
)

// A gate makes a wait for the shaper obey a connection's deadline and its closing,
// as a wait in the kernel would. It has one waiter at a time.
type gate struct {
	mu        sync.Mutex
	deadline  time.Time
	closed    bool
	interrupt context.CancelFunc
}

// pass calls wait until it succeeds, the deadline passes or the gate is closed.
func (g *gate) pass(wait func(context.Context) error) error {
	for {
		ctx, cancel, err := g.open()
		if err != nil {
			return err
		}
		err = wait(ctx)
		cancel()
		if err == nil {
			return nil
		}
		if errors.Is(err, context.DeadlineExceeded) {
			return os.ErrDeadlineExceeded
		}
	}
}

func (g *gate) open() (ctx context.Context, cancel context.CancelFunc, err error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	switch {
	case g.closed:
		return nil, nil, net.ErrClosed
	case g.deadline.IsZero():
		ctx, cancel = context.WithCancel(context.Background())
	default:
		ctx, cancel = context.WithDeadline(context.Background(), g.deadline)
	}
	g.interrupt = cancel
	return ctx, cancel, nil
}

func (g *gate) setDeadline(t time.Time) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.deadline = t
	g.wake()
}

func (g *gate) close() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.closed = true
	g.wake()
}

func (g *gate) wake() {
	if g.interrupt != nil {
		g.interrupt()
		g.interrupt = nil
	}
}
