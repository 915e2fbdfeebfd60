package behind

import (
	"context"
	"time"

	"github.com/weirflow/weir"
)

// The backlog is deliver's source. Its messages are tickets, each good for one
// flush of whatever is then the newest write of a key. A key has one ticket at a
// time, which is what keeps its writes in order, and a key that is stuck takes up
// one place in deliver's window however often it is written.

// enqueue has an entry wait for a ticket.
func (b *backlog[K]) enqueue(e *entry[K]) {
	if b.waiting = append(b.waiting, e); len(b.waiting) == 1 {
		b.due = time.Now().Add(b.linger)
		b.ready.Send()
	}
}

// hurry ends the linger of those waiting.
func (b *backlog[K]) hurry() {
	b.due = time.Time{}
	b.ready.Send()
}

// Fetch hands out tickets once they are due.
func (b *backlog[K]) Fetch(ctx context.Context, limit weir.Size) (weir.Run, error) {
	for {
		tickets, due := b.issue(limit)
		if len(tickets) > 0 {
			return weir.Run{Messages: tickets}, nil
		}
		select {
		case <-due:
		case <-b.ready:
		case <-ctx.Done():
			return weir.Run{}, context.Cause(ctx)
		}
	}
}

func (b *backlog[K]) issue(limit weir.Size) (tickets []weir.Message, due <-chan time.Time) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if wait := time.Until(b.due); len(b.waiting) > 0 && wait > 0 {
		return nil, time.After(wait)
	}
	var size weir.Size
	for len(b.waiting) > 0 {
		e := b.waiting[0]
		if len(e.writes) > 0 { // A replay can find that they were all rejected.
			// The body is there to be weighed.
			newest := e.writes[len(e.writes)-1]
			ticket := weir.Message{Offset: b.nextTicket, Key: newest.name, Body: newest.body}
			if size = size.Add(weir.Size{Count: 1, Bytes: ticket.Bytes()}); len(tickets) > 0 && !size.Within(limit) {
				break
			}
			tickets, b.tickets[ticket.Offset] = append(tickets, ticket), e
			b.nextTicket++
		}
		b.waiting[0], b.waiting = nil, b.waiting[1:]
	}
	return tickets, nil
}

// Commit does nothing: the log works out its position from what is left.
func (b *backlog[K]) Commit(context.Context, weir.Progress) error { return nil }

// try returns the writes that tickets are now good for.
func (b *backlog[K]) try(tickets []weir.Message) []record[K] {
	b.mu.Lock()
	defer b.mu.Unlock()
	records := make([]record[K], len(tickets))
	for i := range tickets {
		e := b.tickets[tickets[i].Offset]
		newest := e.writes[len(e.writes)-1]
		if newest.offset != e.tried.offset {
			e.writeTrouble = trouble{}
		}
		e.tried = newest
		records[i] = e.tried.record
	}
	return records
}

// flushed drops the writes that were tried, and those that they superseded.
func (b *backlog[K]) flushed(tickets []weir.Message) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for i := range tickets {
		e := b.tickets[tickets[i].Offset]
		superseded, _ := e.find(e.tried.offset)
		b.counts.Flushed++
		b.counts.Coalesced += uint64(superseded)
		b.remove(e, 0, superseded+1)
		e.keyTrouble = trouble{}
		b.spend(tickets[i].Offset)
	}
}

// spend ends a ticket. If its key has writes left, it waits for another.
func (b *backlog[K]) spend(ticket uint64) {
	e := b.tickets[ticket]
	delete(b.tickets, ticket)
	e.tried, e.writeTrouble = write[K]{}, trouble{}
	if len(e.writes) > 0 {
		b.enqueue(e)
	}
	if len(b.flushes) > 0 {
		b.hurry()
	}
}

// lastTried returns the write that a ticket was last tried for, and whether hide has been called.
func (b *backlog[K]) lastTried(ticket uint64) (w write[K], hidden bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.tickets[ticket].tried, b.tickets[ticket].refused
}

// hide keeps loads from seeing the write that was tried. It still holds the log's position.
func (b *backlog[K]) hide(ticket uint64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.tickets[ticket].refused = true
	b.counts.Rejected++
}

// rejected ends a ticket whose write is gone. The key's older write need not linger again.
func (b *backlog[K]) rejected(ticket uint64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.spend(ticket)
	b.hurry()
}

// trouble is the evidence that a key or a write, and not the database, is at fault: failures
// on its own, each with the flush of some other key since the one before.
type trouble struct {
	failures int
	since    time.Time
	flushed  uint64 // Counts.Flushed at the last of them.
}

// enoughFailures rules out the chance of a database that comes and goes.
const enoughFailures = 5

// note counts a failure, and returns for how long the fault is known to have lasted.
func (t *trouble) note(flushed uint64) time.Duration {
	if t.failures > 0 && t.flushed == flushed {
		return 0
	}
	// The first failure may be the start of an outage, which must not count.
	if t.failures++; t.failures <= 2 {
		t.since = time.Now()
	}
	t.flushed = flushed
	if t.failures < enoughFailures {
		return 0
	}
	return time.Since(t.since)
}

// failedAlone notes a ticket's failure, and reports whether to give up on a write, which
// lastTried then returns.
//
// A write answers only for its own failures. So a stuck key that is written often would
// fill the backlog, and once that is half full it loses its oldest superseded write.
func (b *backlog[K]) failedAlone(ticket uint64, patience time.Duration) (giveUp bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	e := b.tickets[ticket]
	ofKey, ofWrite := e.keyTrouble.note(b.counts.Flushed), e.writeTrouble.note(b.counts.Flushed)
	if ofWrite < patience && ofKey >= patience && len(e.writes) > 1 && b.held.Bytes > b.maxBytes/2 {
		e.tried = e.writes[0]
		return true
	}
	return ofWrite >= patience
}
