package sqlsink

import (
	"errors"
	"fmt"
	"slices"

	"github.com/weirflow/weir"
)

var errForgotten = errors.New("the event is older than the window in which ids are remembered, so it may be in the table already")

func errOtherBody(m *weir.Message) error {
	return weir.Reject(fmt.Errorf("the id %.100q was written before with another body; choose upsert to replace it", m.EventID))
}

// A plan decides what becomes of each message of a batch.
type plan struct {
	layout *layout
	upsert bool

	msgs     []weir.Message
	rows     []row   // By message. A keyed table needs them only to update.
	entries  []Entry // By message. Zero for one that needs no entry or was rejected.
	outcomes weir.Outcomes

	writes      []write
	unchanged   []weir.ID   // Those that made no write, since another message had their id.
	corrections []Statement // To the ledger, after the claim.
}

// A write is a message that goes to the table.
type write struct {
	index int
	// again marks a redelivery. A keyed table is offered it, in case its row is gone.
	again bool
	// novel marks an id that the ledger did not have. Upsert may yet find a row from before.
	novel bool
}

func newPlan(l *layout, msgs []weir.Message, upsert bool) *plan {
	n := len(msgs)
	p := &plan{layout: l, upsert: upsert, msgs: msgs, rows: make([]row, n), entries: make([]Entry, n), outcomes: make(weir.Outcomes, n)}
	for i := range msgs {
		if err := p.prepare(i); err != nil {
			p.outcomes[i] = weir.Reject(err)
		}
	}
	return p
}

func (p *plan) prepare(i int) (err error) {
	l, m := p.layout, &p.msgs[i]
	if !l.keyed || p.replaces(i) {
		if p.rows[i], err = l.row(m); err != nil {
			return err
		}
	}
	if p.replaces(i) && p.rows[i].cells[l.match].value == nil {
		return fmt.Errorf("the event has no value for the column %s, by which upsert finds its row", l.table.Columns[l.match].Name)
	}
	if !l.keyed || m.EventID != "" {
		p.entries[i] = newEntry(l.stream, m)
	}
	return nil
}

// replaces reports whether a message takes the place of a row with its id.
func (p *plan) replaces(i int) bool { return p.upsert && p.msgs[i].EventID != "" }

// run claims the batch's ids, and makes the writes that are then called for.
func (p *plan) run(g *ledger, expires int64) (done result, err error) {
	known, err := g.claim(p.entries, expires)
	if err != nil {
		return done, err
	}
	var receipts receipts
	if p.layout.keyed {
		receipts, err = g.keyedReceipts(p.msgs, false)
	} else {
		receipts, err = g.receipts(setOf(idsOf(p.msgs)), false)
	}
	if err != nil {
		return done, err
	}
	pruned, err := g.horizons()
	if err != nil {
		return done, err
	}
	p.decide(g, known, pruned, receipts)
	if err := p.passOverWritten(g, receipts, expires); err != nil {
		return done, err
	}
	if _, err := g.tx.Exec(p.corrections...); err != nil {
		return done, err
	}
	if err := p.apply(g.tx); err != nil {
		return done, err
	}
	done = result{outcomes: p.outcomes, own: p.layout.own}
	for _, w := range p.writes {
		done.unmapped = append(done.unmapped, p.rows[w.index].unmapped...)
	}
	return done, nil
}

// decide goes through the batch in order. Known holds the entries that the ids had
// before it.
func (p *plan) decide(g *ledger, known map[string]Entry, pruned horizons, written receipts) {
	forgotten := map[string]bool{} // The ids that were claimed for a message that is too old.
	replaced := map[string]bool{}  // The ids whose entries pass to another message.
	met := map[weir.ID]bool{}      // The versions of this batch, which have no receipts yet.
	for i, e := range p.entries {
		if p.outcomes[i] != nil {
			continue
		}
		id := p.msgs[i].ID
		prior, seen := known[e.ID]
		switch {
		case e.ID == "":
			p.writes = append(p.writes, write{index: i})
		case !seen && (p.tooOld(i, pruned, written) || forgotten[e.ID] && !p.upsert):
			p.outcomes[i], forgotten[e.ID] = weir.Reject(errForgotten), true
		case !seen && !forgotten[e.ID]:
			p.writes, known[e.ID] = append(p.writes, write{index: i, novel: true}), e
		case !seen:
			delete(forgotten, e.ID)
			p.writes, known[e.ID], replaced[e.ID] = append(p.writes, write{index: i}), e, true
		case e.Message == prior.Message:
			if p.layout.keyed {
				p.writes = append(p.writes, write{index: i, again: true})
			}
		case p.upsert && (met[id] || written.cover(id)):
			// The row has a later version, though a request that is retried has a later time.
		case p.upsert && e.before(prior):
			p.unchanged = append(p.unchanged, id)
		case p.upsert:
			// Even a duplicate becomes the version that a late one must be later than.
			known[e.ID], replaced[e.ID] = e, true
			if e.Digest == prior.Digest {
				p.outcomes[i], p.unchanged = weir.ErrDuplicate, append(p.unchanged, id)
			} else {
				p.writes = append(p.writes, write{index: i})
			}
		case e.Digest == prior.Digest:
			p.outcomes[i], p.unchanged = weir.ErrDuplicate, append(p.unchanged, id)
		default:
			p.outcomes[i], p.unchanged = errOtherBody(&p.msgs[i]), append(p.unchanged, id)
		}
		if p.upsert && id.Partition == weir.Unplaced {
			met[id] = true
		}
	}
	for id := range replaced {
		p.corrections = append(p.corrections, g.replace(known[id]))
	}
	for id := range forgotten {
		p.corrections = append(p.corrections, g.release(id))
	}
}

// tooOld reports whether a message's id may have had an entry that it must not outdo.
// For an upsert that may be a later version's, even if the message has had no effect.
func (p *plan) tooOld(i int, pruned horizons, found receipts) bool {
	message := p.entries[i].Message
	return found.traced[p.msgs[i].ID] || pruned.hide(untraced, message) || p.replaces(i) && pruned.hide(unlisted, message)
}

// passOverWritten makes a success of each message that is in the table under
// another id, gives receipts to the writes that are left, and traces to the repeats.
func (p *plan) passOverWritten(g *ledger, found receipts, expires int64) error {
	// A keyed table is offered those that have the same id, in case their rows are gone.
	written := func(id weir.ID) bool { return found.renamed[id] || !p.layout.keyed && found.cover(id) }
	for i := range p.msgs {
		if written(p.msgs[i].ID) {
			p.outcomes[i] = nil
		}
	}
	p.writes = slices.DeleteFunc(p.writes, func(w write) bool { return written(p.msgs[w.index].ID) })
	ids := make([]weir.ID, 0, len(p.writes))
	var repeats []weir.ID
	for _, id := range p.unchanged {
		switch placed := id.Partition != weir.Unplaced; {
		case placed && !found.traced[id] && !found.cover(id):
			repeats = append(repeats, id)
		case !placed && p.upsert: // If it came again, with a later time, it would pass for the newest.
			ids = append(ids, id)
		}
	}
	p.corrections = append(p.corrections, g.insertReceipts(repeatTrace, g.scope, setOf(slices.Values(repeats)), expires)...)
	for _, w := range p.writes {
		if !w.again && p.entries[w.index].ID != "" {
			ids = append(ids, p.msgs[w.index].ID)
		}
	}
	return g.addReceipts(ids, expires)
}
