package inbox

import (
	"errors"
	"slices"

	"github.com/weirflow/weir"
)

// A batch is the state of one write.
type batch struct {
	msgs     []weir.Message
	outcomes weir.Outcomes
	settled  []bool
	first    int             // Every message before it is settled.
	stuck    map[string]bool // Keys that have failed. Nil if order does not matter.
}

func newBatch(msgs []weir.Message, ordered bool) *batch {
	b := &batch{msgs: msgs, outcomes: make(weir.Outcomes, len(msgs)), settled: make([]bool, len(msgs))}
	if ordered {
		b.stuck = map[string]bool{}
	}
	for i := range msgs {
		if msgs[i].ID == (weir.ID{}) && msgs[i].EventID == "" {
			b.settle(i, weir.Reject(errors.New("the message has no id, so it cannot be told from a repeat")))
		}
	}
	return b
}

// next returns the indexes of up to n messages to try.
func (b *batch) next(n int) (group []int) {
	for i := b.first; i < len(b.msgs) && len(group) < n; i++ {
		if !b.settled[i] && b.stuck[string(b.msgs[i].Key)] {
			b.settle(i, weir.ErrNotTried)
		}
		if !b.settled[i] {
			group = append(group, i)
		} else if i == b.first {
			b.first++
		}
	}
	return group
}

func (b *batch) settle(i int, outcome error) {
	b.outcomes[i], b.settled[i] = outcome, true
	if b.stuck != nil && outcome != nil && !weir.IsRejected(outcome) && !errors.Is(outcome, weir.ErrDuplicate) {
		b.stuck[string(b.msgs[i].Key)] = true
	}
}

// abandon gives err to the messages that have no outcome yet.
func (b *batch) abandon(err error) error {
	if !slices.Contains(b.settled, true) {
		return err
	}
	for i, settled := range b.settled {
		if !settled {
			b.outcomes[i] = err
		}
	}
	return b.outcomes
}
