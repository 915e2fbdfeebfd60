package rabbitmq

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/weirflow/weir"
)

// SourceConfig describes a queue to consume. It needs URL and Queue.
type SourceConfig struct {
	// URL is amqp:// or amqps://, with the user, password and virtual host.
	URL string
	// TLS replaces the system's roots or adds a client certificate.
	TLS *tls.Config

	Queue     string
	QueueType QueueType
	Bindings  []Binding

	// Dir is where the source remembers the IDs that it gives to messages with no
	// message id, so that they are the same after a restart. It belongs to one
	// source, and is made by the first Fetch.
	Dir string

	// Prefetch fixes how many messages may be unacknowledged. By default that
	// follows the window, in count and in bytes.
	Prefetch int
	// Hold is how long a message may be unacknowledged, and must be under the
	// broker's consumer timeout. The default is 10 minutes.
	Hold time.Duration
	// DeliveryLimit is that of the queue, if it is a quorum queue. A message that
	// nears it is published afresh. The default is 20; a negative one is no limit.
	DeliveryLimit int
}

func (c *SourceConfig) resolve() error {
	c.Hold, c.DeliveryLimit = cmp.Or(c.Hold, 10*time.Minute), cmp.Or(c.DeliveryLimit, 20)
	switch {
	case c.Queue == "":
		return errors.New("queue is required")
	case c.Prefetch < 0 || c.Prefetch > maxPrefetch:
		return fmt.Errorf("prefetch %d is not from 1 to %d", c.Prefetch, maxPrefetch)
	case c.Hold < 0:
		return errors.New("hold is negative")
	}
	for _, b := range c.Bindings {
		if err := b.check(); err != nil {
			return err
		}
	}
	return nil
}

// SourceStats is a snapshot of a source.
type SourceStats struct {
	Connected bool
	// Err is why the source is not connected.
	Err error
	// Backlog is what waited in the queue, at most a second ago if connected.
	Backlog           int
	Prefetch, Unacked int
	// Connections counts those that were made, and HandBacks those that were ended
	// because a message was held too long, or messages had grown.
	Connections, HandBacks uint64
	// These count messages. Renewed ones had neared the delivery limit.
	Received, Redelivered, Acked, Renewed, Retried uint64
}

// A Source consumes a queue, as one partition. Its lease ends when the connection
// is lost. Unless a [Sink] sent it with another, a message's Key is its routing key.
type Source struct {
	cfg    SourceConfig
	broker broker
	// back publishes to the source's own queue.
	back *Sink

	life context.Context
	end  context.CancelFunc

	// fetching is held by Fetch, and is taken before mu.
	fetching sync.Mutex
	log      *memoryLog
	// refusal is why no later session can do better than the last.
	refusal error

	mu      sync.Mutex
	session *session // Changed only with fetching held too.
	memory  *memory
	gauge   gauge
	stats   SourceStats
}

// NewSource checks cfg and returns a source. It does not connect.
func NewSource(cfg SourceConfig) (*Source, error) {
	if err := cfg.resolve(); err != nil {
		return nil, named(err)
	}
	back, err := NewSink(SinkConfig{URL: cfg.URL, TLS: cfg.TLS, Queue: cfg.Queue, QueueType: cfg.QueueType})
	if err != nil {
		return nil, err
	}
	back.ownQueue = true
	s := &Source{cfg: cfg, broker: back.broker, back: back, gauge: gauge{fixed: cfg.Prefetch}}
	s.life, s.end = context.WithCancel(context.Background())
	return s, nil
}

// Fetch waits for messages, connecting first if need be. It takes the window to
// be three times the largest limit so far, as it is in package deliver.
func (s *Source) Fetch(ctx context.Context, limit weir.Size) (weir.Run, error) {
	s.fetching.Lock()
	defer s.fetching.Unlock()
	s.locked(func() { s.gauge.asked(limit) })
	for s.life.Err() == nil {
		run, err := s.fetch(ctx, limit)
		switch {
		case len(run.Messages) > 0:
			return run, nil
		case s.life.Err() != nil:
		case ctx.Err() != nil:
			return weir.Run{}, ctx.Err()
		case err != nil:
			return weir.Run{}, named(err)
		}
	}
	return weir.Run{}, weir.ErrClosed
}

// fetch takes one step towards a run.
func (s *Source) fetch(ctx context.Context, limit weir.Size) (weir.Run, error) {
	if s.session == nil {
		return weir.Run{}, s.connect(ctx)
	}
	n := s.session
	entries, over := n.ready(limit)
	switch {
	case over:
		<-n.stopped
		s.locked(func() { s.session = nil })
		return weir.Run{}, n.failure
	case len(entries) == 0:
		select {
		case <-n.changed:
		case <-ctx.Done():
		case <-s.life.Done():
		}
		return weir.Run{}, nil
	}
	var note []byte
	s.locked(func() { note = s.log.note(s.memory, handedKind, entries) })
	if err := s.log.append(note); err != nil {
		return weir.Run{}, err
	}
	s.renew(ctx, entries)
	return n.handOut(entries), nil
}

func (s *Source) connect(ctx context.Context) (err error) {
	if s.log == nil {
		s.log, s.memory, err = openMemoryLog(s.cfg.Dir)
	}
	var n *session
	if err == nil {
		n, err = s.openSession(ctx)
	}
	s.locked(func() {
		s.stats.Err = named(err)
		if err == nil {
			s.session, s.stats.Connected = n, true
			s.stats.Connections++
			s.memory.begin(n.alone)
			go n.run()
		}
	})
	return err
}

// Commit has the messages that are done acknowledged, a few milliseconds later
// and with their neighbours. AMQP has no answer to an acknowledgement: one that
// is lost brings its message again.
func (s *Source) Commit(_ context.Context, progress weir.Progress) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.life.Err() != nil {
		return weir.ErrClosed
	}
	if n := s.session; n != nil && progress.Lease == n.lease() && progress.Lease.Held() {
		n.commit(progress)
	}
	return nil
}

// Stats returns a snapshot.
func (s *Source) Stats() SourceStats {
	s.mu.Lock()
	defer s.mu.Unlock()
	stats := s.stats
	if stats.Connected {
		stats.Prefetch, stats.Unacked = s.session.prefetch, len(s.session.held)
	}
	return stats
}

// Close acknowledges what was committed, and leaves the rest in the queue.
func (s *Source) Close() error {
	s.locked(s.end)
	s.fetching.Lock()
	defer s.fetching.Unlock()
	if n := s.session; n != nil {
		defer time.AfterFunc(2*closeTimeout, n.conn.drop).Stop()
		<-n.stopped
		s.locked(n.revoke)
	}
	return errors.Join(s.back.Close(), s.log.close())
}

func (s *Source) locked(change func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change()
}
