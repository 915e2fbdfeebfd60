package rabbitmq

import (
	"context"
	"errors"
	"fmt"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/internal/await"
)

const (
	pollInterval = time.Second
	// ghostWait is how long a lost connection's consumer is given to disappear.
	ghostWait = 3 * time.Second
	// proofWait is how long the queue may be silent with a redelivery in doubt.
	proofWait = 2 * time.Second
)

// A session that ends with one of these hands its messages back to the broker, but
// keeps its lease. The next begins only when all that this one received is done,
// so however slow the sink, a message does not go round and round.
var (
	errOverdue  = errors.New("paused until the sink has finished what it was given: a message was held for too long")
	errOverflow = errors.New("paused until the sink has finished what it was given: messages have grown")
)

// A session is one connection's consumption of the queue, and one lease. One
// goroutine, run, talks to the broker.
type session struct {
	source *Source
	conn   *connection
	ch     channel

	revoked chan struct{}
	changed await.Nudge   // Wakes Fetch.
	settled await.Nudge   // Wakes run.
	stopped chan struct{} // Closed when run has returned.
	failure error         // Why the lease was lost, once stopped.

	// These belong to run.
	consumer
	// alone says that the queue had no other consumer when last seen, and
	// accompanied that it has had one during this session.
	alone, accompanied bool
	notStream          bool

	// The rest needs Source.mu.
	prefetch int
	holding
}

func (s *Source) openSession(ctx context.Context) (*session, error) {
	n := &session{
		source: s, revoked: make(chan struct{}), stopped: make(chan struct{}),
		changed: await.NewNudge(), settled: await.NewNudge(),
	}
	if s.refusal != nil {
		return nil, s.refusal
	}
	_, err := s.broker.connect(ctx, s.life, "weir source "+s.cfg.Queue, n.prepare)
	return n, err
}

func (n *session) prepare(ctx context.Context, conn *connection) (err error) {
	s := n.source
	n.conn = conn
	if err := conn.ensureQueue(s.cfg.Queue, s.cfg.QueueType.arguments()); err != nil {
		return err
	}
	for _, b := range s.cfg.Bindings {
		if err := conn.bind(s.cfg.Queue, b); err != nil {
			return err
		}
	}
	if n.ch, err = conn.channel(); err != nil {
		return err
	}
	// Until the broker notices that the last connection is gone, it keeps that one's
	// messages, and newer ones would overtake them.
	for deadline := time.Now().Add(ghostWait); ; {
		if err := n.poll(0); err != nil {
			return err
		}
		if n.alone || !s.memory.wasAlone || time.Now().After(deadline) {
			break
		}
		if err := await.Sleep(ctx, 20*time.Millisecond); err != nil {
			return err
		}
	}
	n.accompanied = !n.alone
	return n.consume(s.gauge.first())
}

// poll looks at the queue, which has so many consumers of this session's.
func (n *session) poll(own int) error {
	s := n.source
	queue, err := n.ch.inspect(s.cfg.Queue)
	if err != nil {
		return fmt.Errorf("inspecting queue %q: %w", s.cfg.Queue, err)
	}
	n.alone = queue.Consumers <= own
	s.locked(func() {
		s.stats.Backlog = queue.Messages
		if own > 0 && !n.alone {
			n.accompanied, s.memory.latest.orderly = true, false
		}
	})
	return nil
}

func (n *session) run() {
	defer close(n.stopped)
	s := n.source
	err := n.ch.explain(n.serve())
	if refused(err, amqp.PreconditionFailed, "timed out") {
		err = errOverdue // The broker's timeout is shorter than Hold.
	}

	handBack := errors.Is(err, errOverdue) || errors.Is(err, errOverflow)

	go func() {
		for range n.deliveries { // Unread, they would pile up in the client.
		}
	}()
	giveUp := time.AfterFunc(closeTimeout, n.conn.drop)
	if handBack || errors.Is(err, weir.ErrClosed) {
		_ = n.acknowledge(false) // Whatever this misses is redelivered.
	}
	_ = n.ch.Close() // Its answer comes after the acknowledgements have been dealt with.
	n.conn.close()
	giveUp.Stop()

	s.locked(func() {
		s.stats.Connected, s.stats.Err = false, named(err)
		if handBack {
			n.handedBack = true
			s.stats.HandBacks++
			n.identifyRest()
		} else {
			n.failure = err
			n.revoke()
		}
	})
	n.changed.Send()
}

// serve takes deliveries and sends acknowledgements until the session must end.
func (n *session) serve() (err error) {
	s := n.source
	polls := time.NewTicker(max(min(pollInterval, s.cfg.Hold/4), time.Millisecond))
	defer polls.Stop()
	acks := newAckTimer()
	defer acks.Stop()
	for err == nil {
		select {
		case d, open := <-n.deliveries:
			if !open {
				return fmt.Errorf("the broker cancelled the consumer of queue %q, which may have been deleted", s.cfg.Queue)
			}
			err = n.receive(&d)
		case <-n.settled:
			err = n.planAcks(acks)
		case <-acks.C:
			err = n.sendDueAcks(acks)
		case now := <-polls.C:
			if err = n.checkAges(now); err == nil {
				err = n.poll(1)
			}
		case <-s.life.Done():
			return weir.ErrClosed
		}
	}
	return err
}

func (n *session) receive(d *amqp.Delivery) (err error) {
	s := n.source
	if err := n.refuseStream(d); err != nil {
		return err
	}
	e := newEntry(s.cfg.Queue, d)
	n.credit--
	n.lastTag = d.DeliveryTag
	grow := 0
	s.locked(func() {
		s.gauge.saw(e.bytes)
		n.add(e)
		// A quorum queue redelivers in the order of return, and another consumer's
		// messages may lie anywhere. Both are behind us once a new message comes.
		if n.alone && (!e.redelivered || e.returns == 0 && !n.accompanied) {
			s.memory.noteOrderly()
		}
		if s.gauge.overflows(n.unfinished, e.bytes) {
			err = errOverflow
		} else if n.credit == 0 {
			grow = s.gauge.growth(n.prefetch)
		}
	})
	if grow > 0 {
		return n.consume(grow)
	}
	return err
}

func (n *session) checkAges(now time.Time) (err error) {
	n.source.locked(func() {
		if len(n.held) == 0 {
			return
		}
		if now.Sub(n.held[len(n.held)-1].arrived) > proofWait {
			n.identifyRest()
		}
		if now.Sub(n.held[0].arrived) > n.source.cfg.Hold {
			err = errOverdue
		}
	})
	return err
}

// refuseStream stops a source whose queue turns out to be a stream. There, an
// acknowledgement keeps no position, and each connection would skip to the end.
func (n *session) refuseStream(d *amqp.Delivery) error {
	if _, marked := d.Headers[streamHeader]; !marked || n.notStream {
		return nil
	}
	// The header may have been copied from one. Only a stream takes it as an argument.
	s := n.source
	err := n.conn.try(func(ch channel) error {
		if err := ch.Qos(1, 0, false); err != nil {
			return err
		}
		_, err := ch.Consume(s.cfg.Queue, "", false, false, false, false, amqp.Table{streamHeader: "next"})
		return err
	})
	if n.notStream = refused(err, amqp.PreconditionFailed, streamHeader); n.notStream {
		return nil
	}
	if err == nil {
		err = fmt.Errorf("queue %q is a stream, which keeps no position for a consumer: use a classic or a quorum queue", s.cfg.Queue)
		s.refusal = err
	}
	return err
}
