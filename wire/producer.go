package wire

import (
	"context"
	"crypto/rand"
	"fmt"
	"sync"
	"time"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/internal/await"
	"github.com/weirflow/weir/limit"
)

const producerIDSize = 16

// A Producer publishes to one remote stream, and is a [weir.Sink] for it. It is
// safe for concurrent use.
//
// It queues no copies: what waits to be sent is the callers' own messages, and
// they wait with them.
type Producer struct {
	client   *Client
	stream   string
	priority limit.Priority
	id       [producerIDSize]byte
	wake     await.Nudge
	stop     context.CancelCauseFunc
	stopped  chan struct{}
	singles  sync.Pool

	mu        sync.Mutex // taken after clientConn.mu
	outbox    outbox
	closed    bool
	trouble   error // why the last try failed, until one succeeds
	failures  int
	retryAt   time.Time
	unclaimed unclaimed
}

// A Receipt says what became of a message.
type Receipt struct {
	// Batch is the server's receipt for the batch that the message travelled in,
	// and Index is its place there. In a journal that dropped none of the batch,
	// its offset is Batch.Offset + Index.
	Batch weir.Receipt
	Index int
}

// Producer returns a new producer for a stream. Its priority decides whose
// batches go first on this client's link.
func (c *Client) Producer(stream string, priority limit.Priority) (*Producer, error) {
	if err := checkName(stream); err != nil {
		return nil, err
	}
	p := &Producer{
		client: c, stream: stream, priority: priority,
		wake: await.NewNudge(), stopped: make(chan struct{}), outbox: newOutbox(),
	}
	p.singles.New = func() any { return &single{call: newCall(false)} }
	rand.Read(p.id[:])
	var ctx context.Context
	ctx, p.stop = context.WithCancelCause(c.ctx)
	if !c.jobs.start(func() { p.run(ctx) }) {
		p.stop(weir.ErrClosed)
		return nil, c.fail(weir.ErrClosed)
	}
	return p, nil
}

// Publish sends a message, and returns once the server has it durably. Messages
// are stored once, in the order of the calls. Those of concurrent calls share
// batches, and a lone one goes at once.
//
// It waits out a server that is busy, unwell or out of reach. If ctx ends first,
// the error wraps both causes. Other errors are a [weir.RejectedError], which may
// wrap [weir.ErrTooLarge]; [weir.ErrConflict]; [ErrDenied]; and [weir.ErrClosed].
// An error means that the message is not stored, unless it wraps [ErrInDoubt].
func (p *Producer) Publish(ctx context.Context, m weir.Message) (Receipt, error) {
	if err := checkLimits(&m); err != nil {
		return Receipt{}, p.fail(weir.Reject(err))
	}
	s := p.singles.Get().(*single)
	s.message, s.state = m, queued
	p.mu.Lock()
	if err := p.refusal(ctx); err != nil {
		p.mu.Unlock()
		return Receipt{}, p.fail(err)
	}
	s.join(&s.call)
	p.outbox.add(&s.entry)
	p.nudge()
	p.mu.Unlock()

	cause := p.await(ctx, &s.call)
	if cause != nil {
		if err := p.abandon(&s.entry, cause); err != nil {
			return Receipt{}, p.fail(err)
		}
	}
	if s.err != nil {
		return Receipt{}, p.fail(s.err)
	}
	if p.outbox.returning.Add(-1) == 0 {
		p.wake.Send()
	}
	if cause == nil {
		defer p.singles.Put(s)
	}
	return s.receipt, nil
}

// A single is the call of one message. It is used again only after an
// acknowledgement, when nothing else can refer to it.
type single struct {
	entry
	call call
}

// refusal returns why a call may not begin. It needs mu.
func (p *Producer) refusal(ctx context.Context) error {
	if p.closed {
		return weir.ErrClosed
	}
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return nil
}

// nudge wakes the sender if it has something to do. It needs mu.
func (p *Producer) nudge() {
	if p.outbox.due() {
		p.wake.Send()
	}
}

// await returns nil once a call's entries are settled, or why it stopped waiting.
func (p *Producer) await(ctx context.Context, c *call) error {
	if ctx.Done() == nil {
		return <-c.done
	}
	select {
	case cause := <-c.done:
		return cause
	case <-ctx.Done():
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.trouble != nil {
		return fmt.Errorf("%w%.0w", p.trouble, context.Cause(ctx)) // The second's text would add nothing.
	}
	return context.Cause(ctx)
}

// abandon returns the error of a call that stopped waiting, or nil if its entry
// has been settled after all.
func (p *Producer) abandon(e *entry, cause error) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if e.state == settled {
		return nil
	}
	if withdrawn := p.outbox.leave(e); !withdrawn {
		return fmt.Errorf("%w; %w", cause, ErrInDoubt)
	}
	return cause
}

func (p *Producer) fail(err error) error { return p.client.failOn(p.stream, err) }

// Close ends the calls that wait with [weir.ErrClosed], and gives up on what is in doubt.
func (p *Producer) Close() error {
	p.stop(weir.ErrClosed)
	<-p.stopped
	return nil
}

// ProducerStats is a snapshot of a [Producer].
type ProducerStats struct {
	// Queued messages wait to be sent. InFlight ones are sent and unanswered.
	Queued, InFlight int
	// Trouble is why the last try failed, or nil if it did not.
	Trouble error
}

// Stats returns a snapshot.
func (p *Producer) Stats() ProducerStats {
	p.mu.Lock()
	defer p.mu.Unlock()
	stats := ProducerStats{Queued: p.outbox.queued.Count, Trouble: p.trouble}
	for _, b := range p.outbox.batches {
		stats.InFlight += len(b.entries)
	}
	return stats
}
