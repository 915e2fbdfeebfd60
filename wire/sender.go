package wire

import (
	"context"
	"errors"
	"time"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/internal/await"
	"github.com/weirflow/weir/internal/record"
)

// run sends a producer's batches, on one channel after another, until ctx ends.
func (p *Producer) run(ctx context.Context) {
	defer close(p.stopped)
	for ctx.Err() == nil {
		if p.idle() {
			_ = p.wake.Wait(ctx) // The loop sees the end of ctx.
		} else if reason := p.send(ctx); !errors.Is(reason, errRest) {
			_ = await.Sleep(ctx, p.rewind(reason))
		}
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.closed = true
	p.outbox.interrupt(weir.ErrClosed, true)
}

func (p *Producer) idle() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.outbox.idle()
}

// send opens a channel, sends batches as they fall due, and returns why it ended. A
// channel holds one of the server's places, so one that falls idle is given up.
func (p *Producer) send(ctx context.Context) error {
	ch, err := p.client.open(ctx, classOf(p.priority), p.receive)
	if err != nil {
		return err
	}
	defer ch.close()
	ch.send(&frame{kind: kindOpen, tail: append(p.id[:], p.stream...)})
	restAt, alarm := time.Now().Add(restAfter), time.AfterFunc(restAfter, p.wake.Send)
	defer alarm.Stop()
	var records []byte
	for used := false; ch.ctx.Err() == nil; {
		var sequence uint64
		if sequence, records = p.encodeNext(records[:0], ch.conn.window); len(records) > 0 {
			ch.publish(sequence, records)
			used = true
			continue
		}
		if time.Until(restAt) <= 0 {
			if !used && p.idle() {
				return errRest
			}
			used, restAt = false, time.Now().Add(restAfter)
			alarm.Reset(restAfter)
		}
		if cap(records) > ch.conn.window {
			records = nil
		}
		_ = p.wake.Wait(ch.ctx) // The loop sees the end of the channel.
	}
	return context.Cause(ch.ctx)
}

// encodeNext appends the records of the batch that is due, if one is. It holds
// mu meanwhile, as the bytes belong to callers who may leave.
func (p *Producer) encodeNext(records []byte, window int) (sequence uint64, _ []byte) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.outbox.window = window
	b := p.outbox.next()
	if b == nil {
		return 0, records
	}
	for _, e := range b.entries {
		records = record.Append(records, &e.message)
	}
	return b.sequence, records
}

func (p *Producer) receive(f *frame) error {
	switch n := f.numbers; f.kind {
	case kindAck:
		return p.acknowledge(n[0], weir.Receipt{Offset: n[1], Stored: int(n[2]), Dropped: int(n[3]), Repeat: n[4] != 0})
	case kindFault:
		p.mu.Lock()
		defer p.mu.Unlock()
		return p.outbox.blame(n[0], code(n[1]).withText(f.tail))
	}
	return f.unexpected()
}

func (p *Producer) acknowledge(sequence uint64, receipt weir.Receipt) error {
	p.mu.Lock()
	finished, err := p.outbox.acknowledge(sequence, receipt)
	p.trouble, p.failures = nil, 0
	p.nudge()
	p.mu.Unlock() // First, since those who are woken come straight back for it.
	for _, c := range finished {
		c.end(nil)
	}
	return err
}

// rewind acts on the end of a channel, and returns how long to wait before the next.
func (p *Producer) rewind(reason error) (pause time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if atFault := p.outbox.rewind(reason); atFault || p.outbox.idle() {
		p.trouble, p.failures = nil, 0
		return 0
	}
	p.failures++
	pause = p.client.pause(p.failures, reason)
	p.trouble, p.retryAt = reason, time.Now().Add(pause)
	p.outbox.interrupt(withRetryAfter(reason, pause), errors.Is(reason, ErrDenied))
	return pause
}
