package rabbitmq

import (
	"crypto/sha256"
	"slices"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/weirflow/weir"
)

// An entry is a delivery that has not been acknowledged.
type entry struct {
	msg     weir.Message // Emptied when it is fetched.
	tag     uint64       // It is the message's offset too.
	bytes   int
	arrived time.Time

	print       fingerprint
	redelivered bool
	returns     int
	// urgent marks a message with a priority, which may be out of its turn.
	urgent bool

	record *record // Nil until it is identified.
	done   bool
}

func newEntry(queue string, d *amqp.Delivery) *entry {
	now, sum := time.Now(), sha256.Sum256(d.Body)
	e := &entry{
		msg: messageOf(queue, d, now, string(sum[:])), tag: d.DeliveryTag, arrived: now,
		redelivered: d.Redelivered, returns: returnsOf(d), urgent: d.Priority > 0,
	}
	e.msg.Offset, e.bytes, e.print = e.tag, e.msg.Bytes(), fingerprintOf(queue, &e.msg, string(sum[:]))
	return e
}

// holding is what a session has received and not acknowledged. It needs Source.mu.
type holding struct {
	// held is in the order of arrival. Those before fetched have been handed out,
	// and those from identified on wait for proof of what they are.
	held                []*entry
	fetched, identified int
	// unfinished measures the entries that are not done.
	unfinished weir.Size
	handedBack bool
}

func (n *session) lease() weir.Lease { return weir.Lease{Revoked: n.revoked} }

func (n *session) revoke() {
	if n.lease().Held() {
		close(n.revoked)
	}
}

func (n *session) add(e *entry) {
	s := n.source
	s.stats.Received++
	if e.redelivered {
		s.stats.Redelivered++
	}
	n.held = append(n.held, e)
	if s.memory.identify(n.held[n.identified:]) {
		n.identified = len(n.held)
		n.changed.Send()
	}
	if e.record != nil && e.record.done {
		e.msg, e.bytes = weir.Message{}, 0 // Or what overflowed once would overflow for ever.
	}
	n.unfinished = n.unfinished.Add(weir.Size{Count: 1, Bytes: e.bytes})
}

// identifyRest gives up waiting for proof.
func (n *session) identifyRest() {
	n.source.memory.resolve(n.held[n.identified:], false)
	n.identified = len(n.held)
	n.changed.Send()
}

// ready returns the next entries to hand out, or else says whether there will be
// no more. It takes Source.mu.
func (n *session) ready(limit weir.Size) (entries []*entry, over bool) {
	n.source.mu.Lock()
	defer n.source.mu.Unlock()
	if n.handedBack && n.unfinished.Count == 0 {
		n.revoke()
	}
	if !n.lease().Held() {
		return nil, true
	}
	var size weir.Size
	for _, e := range n.held[n.fetched:n.identified] {
		next := size.Add(weir.Size{Count: 1, Bytes: e.bytes})
		if size.Count > 0 && !next.Within(limit) {
			break
		}
		size = next
	}
	return slices.Clone(n.held[n.fetched:][:size.Count]), false
}

// handOut returns the ready entries' messages, but for those that are done already.
// It takes Source.mu.
func (n *session) handOut(entries []*entry) weir.Run {
	n.source.mu.Lock()
	defer n.source.mu.Unlock()
	msgs := make([]weir.Message, 0, len(entries))
	for _, e := range entries {
		if e.record.done {
			n.finish(e)
		} else {
			msgs = append(msgs, e.msg)
		}
		e.msg = weir.Message{}
	}
	n.fetched += len(entries)
	n.settled.Send() // An acknowledgement that was kept back may go now.
	return weir.Run{Lease: n.lease(), Messages: msgs}
}

func (n *session) commit(progress weir.Progress) {
	end := progress.Next + 64*uint64(len(progress.Beyond))
	for _, e := range n.held[:n.fetched] {
		if e.tag >= end {
			break
		}
		if !e.done && progress.Done(e.tag) {
			n.finish(e)
		}
	}
	n.settled.Send()
	if n.handedBack {
		n.changed.Send()
	}
}

func (n *session) finish(e *entry) {
	e.done, e.record.done = true, true
	n.unfinished = n.unfinished.Sub(weir.Size{Count: 1, Bytes: e.bytes})
}

// finished is how many entries are done, and so could be acknowledged.
func (h *holding) finished() int { return len(h.held) - h.unfinished.Count }

// takeFinished removes the entries that are done, and returns them with how many
// of them were the oldest. With keepNewest it leaves the last that was fetched.
func (h *holding) takeFinished(keepNewest bool) (taken []*entry, oldest int) {
	kept := h.held[:0]
	for i, e := range h.held {
		if !e.done || keepNewest && i == h.fetched-1 {
			kept = append(kept, e)
		} else if taken = append(taken, e); len(kept) == 0 {
			oldest++
		}
	}
	clear(h.held[len(kept):])
	h.held, h.fetched, h.identified = kept, h.fetched-len(taken), h.identified-len(taken)
	return taken, oldest
}
