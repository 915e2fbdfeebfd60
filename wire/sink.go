package wire

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/internal/recent"
)

// Write makes a producer a [weir.Sink]. Unlike [Producer.Publish] it does not wait
// out trouble: it returns busy while the server says so, and the cause while the
// server is out of reach or denies it.
//
// A message whose write ended in doubt is remembered by its ID. When it is written
// again, in whatever company, the write gets the result of the first try. So a
// message that has an ID is stored once for as long as the producer lives.
func (p *Producer) Write(ctx context.Context, msgs []weir.Message) error {
	c := newCall(true)
	entries, err := p.beginWrite(ctx, &c, msgs)
	if err != nil {
		return p.fail(err)
	}
	return p.endWrite(msgs, entries, p.await(ctx, &c))
}

func (p *Producer) beginWrite(ctx context.Context, c *call, msgs []weir.Message) ([]*entry, error) {
	entries := make([]*entry, len(msgs))
	p.mu.Lock()
	defer p.mu.Unlock()
	if err := p.refusal(ctx); err != nil {
		return nil, err
	}
	for i := range msgs {
		e := p.unclaimed.claim(msgs[i].ID)
		if e == nil {
			e = &entry{message: msgs[i]}
			if err := checkLimits(&e.message); err != nil {
				e.fail(weir.Reject(err))
			} else {
				p.outbox.add(e)
			}
		}
		e.join(c)
		entries[i] = e
	}

	switch wait := time.Until(p.retryAt); {
	case c.unsettled == 0:
		c.end(nil)
	case wait > 0:
		c.end(withRetryAfter(p.trouble, wait))
	default:
		p.nudge()
	}
	return entries, nil
}

// Forget drops what is remembered of messages whose writes ended in doubt, so that they
// are stored anew if they are written again. It is for a caller that has gone back to
// replay: all that follows must be stored behind what is replayed.
func (p *Producer) Forget(msgs []weir.Message) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for i := range msgs {
		p.unclaimed.claim(msgs[i].ID)
	}
}

// withRetryAfter returns err, with that wait in place of its own if it is busy.
func withRetryAfter(err error, wait time.Duration) error {
	if busy, ok := errors.AsType[*weir.BusyError](err); ok {
		return weir.Busy(wait, busy.Cause)
	}
	return err
}

// endWrite returns a write's result. From the first entry that is not settled on,
// all get cause, and what is known of them is kept for the next write: a caller
// that keeps order may repeat everything behind a failure.
func (p *Producer) endWrite(msgs []weir.Message, entries []*entry, cause error) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !slices.ContainsFunc(entries, func(e *entry) bool { return e.state != settled || e.err != nil }) {
		return nil
	}
	cause = p.fail(cause)
	outcomes, answered, interrupted := make(weir.Outcomes, len(entries)), false, false
	for i, e := range entries {
		id := msgs[i].ID
		if e.state == settled && (!interrupted || id == weir.ID{}) {
			outcomes[i], answered = p.fail(e.err), true
			continue
		}
		if e.state == settled || !p.outbox.leave(e) {
			p.unclaimed.keep(id, e)
		}
		outcomes[i], interrupted = cause, true
	}
	if !answered || len(outcomes) == 1 {
		return outcomes[0]
	}
	return outcomes
}

// unclaimed holds the entries whose writes ended in doubt, until they are written
// again. Some never are, so the oldest are forgotten, but not before as many have
// followed as can be in flight at once.
type unclaimed struct{ entries recent.Map[weir.ID, *entry] }

func (u *unclaimed) keep(id weir.ID, e *entry) {
	if id == (weir.ID{}) {
		return
	}
	if u.entries.Young() == maxUnacked*maxBatchCount {
		u.entries.Age()
	}
	u.entries.Put(id, e)
}

func (u *unclaimed) claim(id weir.ID) *entry {
	e, known := u.entries.Get(id)
	if known {
		u.entries.Delete(id)
	}
	return e
}
