package rabbitmq

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/internal/await"
	"github.com/weirflow/weir/internal/recall"
)

// SinkConfig describes where to publish. It needs URL, and Queue or Exchange.
type SinkConfig struct {
	// URL is amqp:// or amqps://, with the user, password and virtual host.
	URL string
	// TLS replaces the system's roots or adds a client certificate.
	TLS *tls.Config

	// Queue takes every message directly.
	Queue     string
	QueueType QueueType

	// Exchange routes the messages, by RoutingKey if that is set, and otherwise by
	// each one's [HeaderRoutingKey], or failing that its Key.
	Exchange     string
	ExchangeType ExchangeType
	RoutingKey   string

	// Delay says how long the broker is to hold a message back, up to [MaxDelay].
	Delay func(*weir.Message) time.Duration
}

func (c *SinkConfig) check() error {
	switch {
	case (c.Queue == "") == (c.Exchange == ""):
		return errors.New("give a queue or an exchange, and not both")
	case c.Queue != "" && (c.RoutingKey != "" || c.ExchangeType != ""):
		return errors.New("a routing key or an exchange type needs an exchange")
	case c.Exchange != "" && c.QueueType != "":
		return errors.New("a queue type needs a queue")
	}
	return cmp.Or(checkName("queue", c.Queue), checkName("exchange", c.Exchange), checkName("routing key", c.RoutingKey),
		c.QueueType.check(), c.ExchangeType.check())
}

// SinkStats is a snapshot of a sink.
type SinkStats struct {
	Connected bool
	// Blocked is the broker's reason for taking nothing, such as "low on memory".
	Blocked string
	// Connections counts those that were made.
	Connections uint64
	// These count messages. Refused ones met a queue that was full or unwell.
	Confirmed, Unroutable, Refused uint64
}

// A Sink publishes persistent messages. It is safe for concurrent use.
type Sink struct {
	cfg    SinkConfig
	broker broker
	delays delays
	// ownQueue marks the sink by which a source puts messages back.
	ownQueue bool

	life    context.Context
	end     context.CancelFunc
	running sync.WaitGroup
	dialing await.Turn // Held by the write that is connecting.

	mu        sync.Mutex
	publisher *publisher
	strays    strays
	stats     SinkStats
}

// NewSink checks cfg and returns a sink. It does not connect.
func NewSink(cfg SinkConfig) (*Sink, error) {
	b, err := newBroker(cfg.URL, cfg.TLS)
	s := &Sink{cfg: cfg, broker: b, delays: delays{cfg.Queue, cfg.Exchange}, dialing: make(await.Turn, 1)}
	if err = cmp.Or(err, cfg.check()); err == nil && cfg.Delay != nil {
		err = s.delays.check()
	}
	if err != nil {
		return nil, named(err)
	}
	s.strays = strays{map[*flight]struct{}{}, map[string]struct{}{}}
	s.life, s.end = context.WithCancel(context.Background())
	return s, nil
}

// Write publishes msgs one behind another, and waits for their confirms.
//
// A blocked connection and a full queue are busy. A message is rejected if AMQP
// cannot carry it, if it is over the broker's size limit, or if no queue is bound
// for a routing key that is its own.
func (s *Sink) Write(ctx context.Context, msgs []weir.Message) error {
	return s.write(ctx, msgs, s.cfg.Delay)
}

func (s *Sink) write(ctx context.Context, msgs []weir.Message, delay func(*weir.Message) time.Duration) error {
	pub, err := s.connected(ctx)
	if err == nil {
		err = s.awaitStrays(ctx, pub)
	}
	if err != nil {
		return named(err)
	}
	f := &flight{parcels: make([]parcel, len(msgs)), landed: make(chan struct{})}
	for i := range msgs {
		f.parcels[i] = s.prepare(&msgs[i], delay, pub)
	}
	if err := s.launch(f, pub); err != nil {
		return named(err)
	}
	if err := pub.await(ctx, f.landed); err != nil {
		s.abandon(f)
		return named(err)
	}
	return f.result()
}

func (s *Sink) prepare(m *weir.Message, delay func(*weir.Message) time.Duration, pub *publisher) parcel {
	p, err := s.pack(m)
	if err == nil && delay != nil {
		err = s.delays.route(&p, delay(m))
	}
	// The broker answers properties that overflow a frame by closing the connection.
	if room := pub.conn.Config.FrameSize - 2*maxName; err == nil && p.headerBytes > room {
		err = fmt.Errorf("headers of %d bytes are over the broker's limit of %d", p.headerBytes, room)
	}
	p.outcome = weir.ErrNotTried
	if err != nil {
		p.outcome = weir.Reject(named(err))
	}
	return p
}

// launch publishes on another goroutine, since that may wait on the socket.
func (s *Sink) launch(f *flight, pub *publisher) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.life.Err() != nil {
		return weir.ErrClosed
	}
	s.strays.excuse(f)
	s.running.Go(func() {
		pub.send(f.parcels)
		s.mu.Lock()
		defer s.mu.Unlock()
		s.strays.land(f)
		close(f.landed)
	})
	return nil
}

// connected returns the connection, which it makes if there is none.
func (s *Sink) connected(ctx context.Context) (*publisher, error) {
	if err := s.dialing.Take(ctx); err != nil {
		return nil, err
	}
	defer s.dialing.Release()
	if s.life.Err() != nil {
		return nil, weir.ErrClosed
	}
	if pub := s.publisher; pub != nil && !pub.conn.IsClosed() {
		return pub, nil
	}
	conn, err := s.broker.connect(ctx, s.life, "weir sink "+s.cfg.Queue+s.cfg.Exchange, func(_ context.Context, c *connection) error {
		recall.AtClose(c.socket.Conn)
		return s.declare(c)
	})
	if err != nil {
		return nil, err
	}
	pub := newPublisher(s, conn)
	s.count(func(stats *SinkStats) { s.publisher, stats.Connections = pub, stats.Connections+1 })
	return pub, nil
}

func (s *Sink) declare(c *connection) error {
	if s.cfg.Queue != "" {
		return c.ensureQueue(s.cfg.Queue, s.cfg.QueueType.arguments())
	}
	return c.ensureExchange(s.cfg.Exchange, s.cfg.ExchangeType, nil)
}

func (s *Sink) count(change func(*SinkStats)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change(&s.stats)
}

// Stats returns a snapshot.
func (s *Sink) Stats() SinkStats {
	s.mu.Lock()
	defer s.mu.Unlock()
	stats := s.stats
	if pub := s.publisher; pub != nil && !pub.conn.IsClosed() {
		stats.Connected, stats.Blocked = true, pub.alarm.Load().reason()
	}
	return stats
}

// Close ends the connection, even a blocked one, and fails the writes under way.
func (s *Sink) Close() error {
	s.mu.Lock()
	s.end()
	s.mu.Unlock()
	s.dialing <- struct{}{}
	defer s.dialing.Release()
	if s.publisher != nil {
		s.publisher.close()
	}
	s.running.Wait()
	return nil
}

// A flight is the messages of one write.
type flight struct {
	parcels []parcel
	landed  chan struct{} // Closed once the outcomes are final.
}

func (f *flight) result() error {
	if !slices.ContainsFunc(f.parcels, func(p parcel) bool { return p.outcome != nil }) {
		return nil
	}
	outcomes := make(weir.Outcomes, len(f.parcels))
	for i := range outcomes {
		outcomes[i] = f.parcels[i].outcome
	}
	// A rejection of the batch would not say that each of them is at fault.
	if first := outcomes[0]; len(outcomes) == 1 ||
		!weir.IsRejected(first) && !slices.ContainsFunc(outcomes, func(err error) bool { return !errors.Is(err, first) }) {
		return first
	}
	return outcomes
}
