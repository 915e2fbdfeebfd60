package wire

import (
	"bytes"
	"errors"
	"slices"
	"sync/atomic"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/internal/record"
)

const maxBatchCount = 1024

// A batch is entries under one sequence.
type batch struct {
	sequence uint64
	entries  []*entry
	bytes    int
	// inDoubt marks one that was sent and never answered. It must be sent again
	// as it is, since that is how a server knows a repeat.
	inDoubt bool
}

// An outbox numbers a producer's messages so that each is stored once, in order.
//
// It rests on one promise of the server's: on a channel, a batch is appended only
// after the one before it was stored. So when the oldest batch fails, none after it
// was stored this time. Those that are not in doubt from an earlier time are taken
// apart, and their messages may be withdrawn or regrouped.
type outbox struct {
	window int // the most bytes in batches, unless there is only one

	queue     []*entry
	queued    weir.Size // of the entries in queue that are not withdrawn
	batches   []*batch  // oldest first
	bytes     int       // in batches
	sent      int       // how many batches are on the present channel
	sequence  uint64    // of the next batch
	faults    map[uint64]error
	allowance int // how many batches may be unanswered; it starts at one after trouble
	count     int // the most entries in a batch; it is halved to find a culprit

	// returning counts the calls of Publish that are acknowledged, and are waiting
	// for nothing but a processor. It alone needs no lock.
	returning atomic.Int64
}

func newOutbox() outbox { return outbox{allowance: 2, count: maxBatchCount} }

func (o *outbox) idle() bool { return o.queued.Count == 0 && len(o.batches) == 0 }

func (o *outbox) add(e *entry) {
	e.bytes = record.Bound(&e.message)
	o.queue, o.queued = append(o.queue, e), o.queued.Add(e.size())
}

// leave parts an unsettled entry from its caller. It is withdrawn if that is
// still possible, and otherwise goes on with bytes of its own.
func (o *outbox) leave(e *entry) (withdrawn bool) {
	e.call = nil
	switch {
	case e.adopted:
	case e.state == sealed:
		m := &e.message
		e.adopted, m.Key, m.Headers, m.Body = true, bytes.Clone(m.Key), slices.Clone(m.Headers), bytes.Clone(m.Body)
	default:
		o.queued = o.queued.Sub(e.size())
		e.settle(Receipt{}, nil)
		if len(o.queue) > 2*o.queued.Count {
			o.queue = slices.DeleteFunc(o.queue, func(e *entry) bool { return e.state == settled })
		}
	}
	return !e.adopted
}

// due reports whether next would return a batch.
//
// Each batch costs the server a sync, so small ones are kept few. Callers that have
// just been answered get the chance to add to one, and one follows another only if
// it is no smaller. Neither waits for time to pass.
func (o *outbox) due() bool {
	switch {
	case o.sent >= o.allowance:
		return false
	case o.sent < len(o.batches):
		return true
	case o.queued.Count == 0:
		return false
	case o.sent > 0 && o.bytes+max(o.batchBytes(), o.queue[0].size().Bytes) > o.window:
		return false
	case o.queued.Count >= o.count || o.queued.Bytes >= o.batchBytes():
		return true
	case o.returning.Load() > 0:
		return false
	}
	return o.sent == 0 || o.sent == 1 && o.queued.Count >= len(o.batches[0].entries)
}

func (o *outbox) batchBytes() int { return o.window / 4 }

// next returns the batch to send, if one is due.
func (o *outbox) next() *batch {
	if !o.due() {
		return nil
	}
	if o.sent == len(o.batches) {
		o.seal(weir.Size{Count: o.count, Bytes: o.batchBytes()})
	}
	o.sent++
	return o.batches[o.sent-1]
}

func (o *outbox) seal(most weir.Size) {
	b := &batch{sequence: o.sequence, entries: make([]*entry, 0, min(o.queued.Count, most.Count))}
	var size weir.Size
	taken := 0
	for ; taken < len(o.queue); taken++ {
		e := o.queue[taken]
		if e.state == settled {
			continue
		}
		grown := size.Add(e.size())
		if size.Count > 0 && !grown.Within(most) {
			break
		}
		e.state, b.entries, size = sealed, append(b.entries, e), grown
	}
	b.bytes = size.Bytes
	o.queue, o.queued = slices.Delete(o.queue, 0, taken), o.queued.Sub(size)
	o.batches, o.bytes = append(o.batches, b), o.bytes+b.bytes
	o.sequence++
}

// acknowledge settles the oldest batch as stored, and returns the calls to end.
func (o *outbox) acknowledge(sequence uint64, receipt weir.Receipt) ([]*call, error) {
	if o.sent == 0 || o.batches[0].sequence != sequence {
		return nil, violation("ACK of sequence %d, which is not the oldest sent", sequence)
	}
	entries := o.pop().entries
	finished := make([]*call, 0, len(entries))
	var returning int64
	for i, e := range entries {
		if !e.settle(Receipt{Batch: receipt, Index: i}, nil) {
			continue
		}
		finished = append(finished, e.call)
		if !e.call.impatient {
			returning++
		}
	}
	o.returning.Add(returning)
	o.sent--
	o.allowance, o.count = min(o.allowance+1, maxUnacked), min(2*o.count, maxBatchCount)
	return finished, nil
}

func (o *outbox) pop() *batch {
	b := o.batches[0]
	o.batches, o.bytes = slices.Delete(o.batches, 0, 1), o.bytes-b.bytes
	return b
}

// blame notes a message of the oldest batch that is about to have it refused.
func (o *outbox) blame(index uint64, err error) error {
	if o.sent == 0 || index >= uint64(len(o.batches[0].entries)) || !weir.IsRejected(err) {
		return violation("FAULT that rejects no message of the oldest batch")
	}
	if o.faults == nil {
		o.faults = map[uint64]error{}
	}
	o.faults[index] = err
	return nil
}

// rewind acts on the end of a channel. It reports whether the reason was the
// oldest batch itself, so that there is no need to wait before the next try.
func (o *outbox) rewind(reason error) (atFault bool) {
	_, busy := weir.RetryAfter(reason)
	switch {
	case o.sent == 0:
	case errors.Is(reason, errUnavailable):
		o.batches[0].inDoubt = true
	case busy, errors.Is(reason, ErrDenied):
	case weir.IsRejected(reason):
		o.narrow(reason)
		atFault = true
	case errors.Is(reason, weir.ErrConflict):
		for _, e := range o.pop().entries {
			e.fail(reason)
		}
		atFault = true
	default:
		for _, b := range o.batches[:o.sent] {
			b.inDoubt = true
		}
	}
	if certain := slices.IndexFunc(o.batches, func(b *batch) bool { return !b.inDoubt }); certain >= 0 {
		o.sequence = o.batches[certain].sequence
		o.unseal(certain)
	}
	o.sent, o.allowance, o.faults = 0, 1, nil
	return atFault
}

// narrow settles the messages of the oldest batch that are known to be at fault,
// or else has the next batch be half of it.
func (o *outbox) narrow(reason error) {
	oldest := o.batches[0]
	switch {
	case len(o.faults) > 0:
		for i, err := range o.faults {
			oldest.entries[i].fail(err)
		}
	case len(oldest.entries) == 1:
		oldest.entries[0].fail(reason)
	default:
		o.count = (len(oldest.entries) + 1) / 2
	}
	// What is rejected now was rejected before, so nothing after it was stored.
	// Should the server have changed its mind, new sequences cost duplicates, where
	// the old ones would have other messages taken for repeats, and lost.
	if !oldest.inDoubt {
		o.sequence = oldest.sequence
	}
	o.unseal(0)
}

// unseal puts the batches from the nth on back at the front of the queue.
func (o *outbox) unseal(n int) {
	var front []*entry
	for _, b := range o.batches[n:] {
		o.bytes -= b.bytes
		for _, e := range b.entries {
			if e.state == sealed {
				e.state, front, o.queued = queued, append(front, e), o.queued.Add(e.size())
			}
		}
	}
	o.batches, o.queue = slices.Delete(o.batches, n, len(o.batches)), slices.Insert(o.queue, 0, front...)
}

// interrupt ends the calls that wait, or only the impatient ones.
func (o *outbox) interrupt(cause error, all bool) {
	end := func(entries []*entry) {
		for _, e := range entries {
			if c := e.call; c != nil && (all || c.impatient) {
				c.end(cause)
			}
		}
	}
	end(o.queue)
	for _, b := range o.batches {
		end(b.entries)
	}
}
