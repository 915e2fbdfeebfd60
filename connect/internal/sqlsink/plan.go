package sqlsink

import (
	"errors"
	"fmt"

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
	corrections []Statement // To the entries that were claimed.
}

// A write is a message that goes to the table.
type write struct {
	index int
	// again marks a redelivery. A keyed table is offered it, in case its row is gone.
	again bool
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
	pruned, err := g.horizons()
	if err != nil {
		return done, err
	}
	p.decide(g, known, pruned)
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
func (p *plan) decide(g *ledger, known map[string]Entry, pruned horizons) {
	released := map[string]bool{}
	for i, e := range p.entries {
		if p.outcomes[i] != nil {
			continue
		}
		prior, seen := known[e.ID]
		switch {
		case e.ID == "":
			p.writes = append(p.writes, write{index: i})
		case !seen && !p.replaces(i) && (released[e.ID] || pruned.hide(e.Message)):
			p.outcomes[i], released[e.ID] = weir.Reject(errForgotten), true
			p.corrections = append(p.corrections, g.release(e.ID))
		case !seen:
			p.writes, known[e.ID] = append(p.writes, write{index: i}), e
		case e.Message == prior.Message:
			if p.layout.keyed {
				p.writes = append(p.writes, write{index: i, again: true})
			}
		case p.upsert && e.before(prior):
			// The row has a later version.
		case e.Digest == prior.Digest:
			p.outcomes[i] = weir.ErrDuplicate
		case p.upsert:
			p.writes, known[e.ID] = append(p.writes, write{index: i}), e
			p.corrections = append(p.corrections, g.replace(e))
		default:
			p.outcomes[i] = errOtherBody(&p.msgs[i])
		}
	}
}
