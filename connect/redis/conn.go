package redis

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/redis/rueidis"

	"github.com/weirflow/weir"
)

// A conn is a client that is made when it is needed. One that has failed is
// discarded, so that the next finds out afresh which servers there are.
type conn struct {
	options rueidis.ClientOption
	timeout time.Duration // for one exchange

	mu         sync.Mutex
	current    *dial
	closed     bool
	background sync.WaitGroup
}

type dial struct {
	done   chan struct{}
	client rueidis.Client
	err    error
}

func (c *conn) client(ctx context.Context) (rueidis.Client, error) {
	d := c.dial()
	if d == nil {
		return nil, weir.ErrClosed
	}
	select {
	case <-d.done:
		return d.client, d.err
	default:
	}
	ctx, cancel := c.exchange(ctx)
	defer cancel()
	select {
	case <-d.done:
		return d.client, d.err
	case <-ctx.Done():
		return nil, fmt.Errorf("connect: %w", context.Cause(ctx))
	}
}

func (c *conn) exchange(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(ctx, c.timeout)
}

func (c *conn) dial() *dial {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.current == nil && !c.closed {
		d := &dial{done: make(chan struct{})}
		c.current = d
		c.background.Go(func() {
			defer close(d.done)
			client, err := rueidis.NewClient(c.options)
			c.mu.Lock()
			defer c.mu.Unlock()
			if err != nil {
				d.err, c.current = fmt.Errorf("connect: %w", err), nil
			} else {
				d.client = client
			}
		})
	}
	return c.current
}

func (c *conn) discard(client rueidis.Client) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.current != nil && c.current.client == client && !c.closed {
		c.current = nil
		c.background.Go(client.Close) // It waits a second for a server that is silent.
	}
}

func (c *conn) close() {
	c.mu.Lock()
	d := c.current
	c.current, c.closed = nil, true
	c.mu.Unlock()
	c.background.Wait()
	if d != nil && d.client != nil {
		d.client.Close()
	}
}
