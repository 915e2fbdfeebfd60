package kafka

import (
	"context"
	"fmt"
	"sync"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/internal/await"
)

// A crew is the client and the jobs of a source, a queue or a buffer, and the lock that they share.
type crew struct {
	cluster inspector
	subject string // what errors are about

	life    context.Context
	stop    context.CancelFunc
	started sync.Once
	jobs    sync.WaitGroup

	mu      sync.Mutex
	changed await.Signal
}

// init touches no network.
func (c *crew) init(cluster Cluster, subject string) (err error) {
	c.subject = subject
	c.life, c.stop = context.WithCancel(context.Background())
	c.cluster.client, err = cluster.client(kgo.RetryTimeout(requestTimeout/2), kgo.WithHooks(&c.cluster.link))
	return err
}

// update makes a change under mu, and wakes whoever waits for one.
func (c *crew) update(change func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	change()
	c.changed.Raise()
}

// disband waits for the jobs to end, and lets no more start.
func (c *crew) disband() {
	c.started.Do(func() {})
	c.update(c.stop)
	c.jobs.Wait()
	c.cluster.client.Close()
}

// describe makes an error fit to leave the package.
func (c *crew) describe(err error) error { return c.describeAs(c.subject, err) }

func (c *crew) describeAs(subject string, err error) error {
	switch {
	case err == nil:
		return nil
	case c.life.Err() != nil:
		return weir.ErrClosed
	case isAny(err, context.DeadlineExceeded, kgo.ErrClientClosed):
		err = c.cluster.link.explain(err)
	}
	return fmt.Errorf("kafka: %s: %w", subject, err)
}
