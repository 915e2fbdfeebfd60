package rabbitmq

import (
	"fmt"
	"time"
)

const (
	// ackDelay is how long acknowledgements gather, unless a quarter of the prefetch is done sooner.
	ackDelay = 5 * time.Millisecond
	// growthDelay replaces it while the prefetch could grow, which it does only when used up.
	growthDelay = 100 * time.Millisecond
	// anchorDelay is how long the newest message's acknowledgement waits for a newer
	// message, so that there is an anchor; see [memory].
	anchorDelay = 250 * time.Millisecond
)

// An ackTimer says when to acknowledge next.
type ackTimer struct {
	*time.Timer
	due time.Time // Zero when stopped.
	// anchor is the tag that is being kept back, and since when.
	anchor uint64
	since  time.Time
}

func newAckTimer() *ackTimer {
	t := &ackTimer{Timer: time.NewTimer(time.Hour)}
	t.Stop()
	return t
}

// within has the timer fire after delay, or sooner.
func (t *ackTimer) within(delay time.Duration) {
	if due := time.Now().Add(delay); t.due.IsZero() || due.Before(t.due) {
		t.due = due
		t.Reset(delay)
	}
}

// planAcks follows a commit.
func (n *session) planAcks(t *ackTimer) error {
	var finished int
	var growing bool
	n.source.locked(func() { finished, growing = n.finished(), n.source.gauge.growth(n.prefetch) > 0 })
	switch {
	case finished == 0:
	case growing && n.credit > 0:
		t.within(growthDelay)
	case 4*finished >= n.prefetch:
		return n.sendDueAcks(t)
	default:
		t.within(ackDelay)
	}
	return nil
}

func (n *session) sendDueAcks(t *ackTimer) error {
	t.Stop()
	t.due = time.Time{}
	keepNewest := false
	n.source.locked(func() {
		// With no credit and nothing else to acknowledge, no newer message can come.
		if n.fetched == 0 || !n.source.memory.anonymous || n.credit == 0 && n.finished() == 1 {
			return
		}
		keepNewest = true
		if n.held[n.fetched-1].done {
			if newest := n.held[n.fetched-1].tag; newest != t.anchor {
				t.anchor, t.since = newest, time.Now()
			}
			keepNewest = time.Since(t.since) < anchorDelay
		}
	})
	err := n.acknowledge(keepNewest)
	if keepNewest {
		t.within(anchorDelay) // A commit may have finished it meanwhile.
	}
	return err
}

// acknowledge sends one acknowledgement for the oldest entries that are done, and
// one each for the others.
func (n *session) acknowledge(keepNewest bool) error {
	s := n.source
	if n.ch.IsClosed() {
		return nil // They are better remembered as never sent.
	}
	var entries []*entry
	var oldest int
	var note []byte
	s.locked(func() {
		entries, oldest = n.takeFinished(keepNewest)
		for _, e := range entries {
			s.memory.acknowledging(e.record)
		}
		note = s.log.note(s.memory, ackedKind, entries)
		s.stats.Acked += uint64(len(entries))
	})
	if err := s.log.append(note); err != nil {
		return err
	}
	for i, e := range entries {
		if e.tag > n.tagBefore {
			n.credit++
		}
		if i+1 < oldest {
			continue
		}
		if err := n.ch.Ack(e.tag, i+1 == oldest); err != nil {
			return fmt.Errorf("acknowledging: %w", err)
		}
	}
	return nil
}
