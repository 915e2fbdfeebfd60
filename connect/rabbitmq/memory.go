package rabbitmq

import (
	"maps"
	"slices"

	"github.com/weirflow/weir"
)

// remembered is how many records of each kind outlast their session.
const remembered = 2 * maxPrefetch

// A record is a message that has been received.
type record struct {
	// The origin and the serial are the ID of an anonymous message.
	origin weir.Origin
	serial uint64
	print  fingerprint
	// It was last received in this session, having been returned so often.
	session uint64
	returns int
	done    bool
}

// memory knows redelivered messages again, and gives IDs to anonymous ones, which
// have neither a stamp nor a message id. It needs Source.mu.
//
// Two anonymous messages may be identical, so a fingerprint alone proves nothing.
// What keeps them apart is that each record is acknowledged at most once:
//
//  1. A redelivery takes a matching record for which no acknowledgement was sent.
//     It may be a twin of that record's message, but then that one gets another ID.
//  2. An acknowledgement that was sent may have been lost. A redelivery that
//     matches its record is in doubt, and is that message only if an anchor follows
//     it: a match of the first kind, from the last session, that has no twin. The
//     queue redelivers in order, so what precedes an anchor was received before.
//  3. Anything else is a new message.
type memory struct {
	origin          weir.Origin
	serial, session uint64
	// anonymous says that such messages have been seen.
	anonymous bool

	// open has the records with no acknowledgement sent, by serial.
	open map[uint64]*record
	// latest is the last session that received anything.
	latest past

	// These are made when a session begins, from what went before.
	wasAlone bool
	returned map[fingerprint][]*record
	doubtful map[fingerprint][]*record
	anchors  map[*record]struct{}
}

// past is what rule 2 needs to know of a session.
type past struct {
	session uint64
	// orderly says that the session had received whatever the queue will redeliver
	// ahead of its messages.
	orderly bool
	acked   []*record
}

func newMemory() *memory { return &memory{origin: weir.NewOrigin(), open: map[uint64]*record{}} }

// begin starts a session, which may be the queue's only consumer.
func (m *memory) begin(alone bool) {
	m.session++
	m.wasAlone = alone
	m.returned, m.doubtful, m.anchors = map[fingerprint][]*record{}, map[fingerprint][]*record{}, map[*record]struct{}{}
	serials := slices.Sorted(maps.Keys(m.open))
	for i, serial := range serials {
		if r := m.open[serial]; i < len(serials)-remembered {
			delete(m.open, serial)
		} else {
			m.returned[r.print] = append(m.returned[r.print], r)
		}
	}
	if !alone || !m.latest.orderly {
		return
	}
	for _, r := range m.latest.acked {
		m.doubtful[r.print] = append(m.doubtful[r.print], r)
	}
	for key, records := range m.returned {
		if r := records[0]; len(records) == 1 && r.session == m.latest.session && m.doubtful[key] == nil {
			m.anchors[r] = struct{}{}
		}
	}
}

// identify takes the entries that wait for proof, with one more at their end, and
// reports whether they all have records now.
func (m *memory) identify(entries []*entry) bool {
	e := entries[len(entries)-1]
	if !e.redelivered {
		m.doubtful, m.anchors = nil, nil // Redeliveries come first.
	} else if r := take(m.returned, e.print, 0); r != nil {
		_, anchor := m.anchors[r]
		delete(m.anchors, r)
		// One more return than expected, and a quorum queue has put others ahead of it.
		anchor = anchor && (e.returns == 0 || e.returns == r.returns+1)
		m.assign(e, r)
		if anchor {
			m.resolve(entries, true)
			return true
		}
	}
	if len(m.anchors) > 0 && (len(entries) > 1 || e.record == nil && m.inDoubt(e)) {
		return false
	}
	m.resolve(entries, false)
	return true
}

func (m *memory) inDoubt(e *entry) bool { return !e.urgent && len(m.doubtful[e.print]) > 0 }

// resolve gives records to the entries that have none.
func (m *memory) resolve(entries []*entry, anchored bool) {
	for _, e := range entries {
		switch {
		case e.record != nil:
		case anchored && m.inDoubt(e):
			r := take(m.doubtful, e.print, len(m.doubtful[e.print])-1)
			r.done = true
			m.assign(e, r)
		default:
			m.serial++
			m.assign(e, &record{origin: m.origin, serial: m.serial, print: e.print})
		}
	}
}

// take removes and returns the first or the last record with a fingerprint, if there is one.
func take(records map[fingerprint][]*record, key fingerprint, i int) *record {
	switch twins := records[key]; {
	case len(twins) == 0:
		return nil
	case len(twins) == 1:
		delete(records, key)
		return twins[0]
	case i == 0:
		records[key] = twins[1:]
		return twins[0]
	default:
		records[key] = twins[:i]
		return twins[i]
	}
}

func (m *memory) assign(e *entry, r *record) {
	e.record, r.returns = r, e.returns
	m.received(r)
	if e.msg.ID == (weir.ID{}) {
		m.anonymous = true
		e.msg.ID = weir.ID{Origin: r.origin, Partition: weir.Unplaced, Offset: r.serial}
	}
}

func (m *memory) received(r *record) {
	if m.latest.session != m.session {
		m.latest = past{session: m.session}
	}
	r.session, m.open[r.serial] = m.session, r
}

func (m *memory) noteOrderly() {
	if m.latest.session == m.session {
		m.latest.orderly = true
	}
}

// acknowledging must precede the sending.
func (m *memory) acknowledging(r *record) {
	delete(m.open, r.serial)
	if !m.anonymous {
		return
	}
	if len(m.latest.acked) == remembered {
		m.latest.acked = slices.Delete(m.latest.acked, 0, remembered/4)
	}
	m.latest.acked = append(m.latest.acked, r)
}
