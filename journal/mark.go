package journal

import (
	"math/bits"
	"slices"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/internal/offsets"
)

// beyondWords fills a cell's slot: it covers the 30,720 offsets after a position.
const beyondWords = 480

// A mark is a reader's durable position, and its account of the messages before it.
type mark struct {
	Next uint64
	// Dropped and Skipped count the messages that the reader never had.
	Dropped, Skipped uint64
	Duplicates       uint64
	// Replayed counts the messages that seeks have gone back over, and Furthest is
	// the highest position that one has gone back from.
	Replayed, Furthest uint64
	// Beyond is as in [weir.Progress], with no bit set before Next.
	Beyond [beyondWords]uint64
}

// markAt returns the mark of a reader that begins at first.
func markAt(first uint64) mark { return mark{Next: first, Skipped: first} }

func (m *mark) done(offset uint64) bool {
	return weir.Progress{Next: m.Next, Beyond: m.Beyond[:]}.Done(offset)
}

// reach is the first offset that Beyond cannot tell of.
func (m *mark) reach() uint64 { return (m.Next/64 + beyondWords) * 64 }

// end returns the offset after the last one that is done.
func (m *mark) end() uint64 {
	for i, word := range slices.Backward(m.Beyond[:]) {
		if word != 0 {
			return (m.Next/64+uint64(i))*64 + uint64(bits.Len64(word))
		}
	}
	return m.Next
}

func (m *mark) doneBeyond() (count uint64) {
	for _, word := range m.Beyond {
		count += uint64(bits.OnesCount64(word))
	}
	return count
}

// lostIn counts the offsets in gaps, from the mark up to end, that were not done.
func (m *mark) lostIn(gaps []gap, end uint64) (count uint64) {
	for _, g := range gaps {
		from, to := max(g.from, m.Next), min(g.to, end)
		count += to - min(from, to)
		for offset := from; offset < min(to, m.reach()); offset++ {
			if m.done(offset) {
				count--
			}
		}
	}
	return count
}

// missed counts what the reader will never have, from the mark up to end. What was
// both lost and evicted counts as skipped.
func (m *mark) missed(evicted, lost gaps, end uint64) (dropped, skipped uint64) {
	skipped = m.lostIn(lost, end)
	return m.lostIn(evicted.union(lost...), end) - skipped, skipped
}

// moveTo advances Next, and keeps Beyond in step with it.
func (m *mark) moveTo(next uint64) {
	kept := copy(m.Beyond[:], m.Beyond[min(next/64-m.Next/64, beyondWords):])
	clear(m.Beyond[kept:])
	m.Next = next
	m.Beyond[0] &^= 1<<(next%64) - 1
}

// advance adds progress, which is not behind it, to the mark. What was done in an
// earlier run stays done, and what was evicted or lost does not pass for done.
func (m *mark) advance(progress weir.Progress, uncounted offsets.Set, evicted, lost gaps) {
	for _, offset := range progress.Duplicates {
		if offset >= m.Furthest {
			uncounted.Add(offset)
		}
	}
	m.Duplicates += uncounted.CountBefore(progress.Next)
	dropped, skipped := m.missed(evicted, lost, progress.Next)
	m.Dropped, m.Skipped = m.Dropped+dropped, m.Skipped+skipped
	m.moveTo(progress.Next)

	var news [beyondWords]uint64
	copy(news[:], progress.Beyond)
	for _, g := range evicted.union(lost...) {
		for offset := max(g.from, m.Next); offset < min(g.to, m.reach()); offset++ {
			news[offset/64-m.Next/64] &^= 1 << (offset % 64)
		}
	}
	for i, word := range news {
		m.Beyond[i] |= word &^ uncounted[m.Next/64+uint64(i)]
	}
	m.moveTo(m.firstUndone(m.Next))
}

func (m *mark) firstUndone(from uint64) uint64 {
	for m.done(from) {
		from++
	}
	return from
}

// seek moves the mark to offset, when first is the oldest one retained.
func (m *mark) seek(offset, first uint64, lost gaps) {
	if offset < m.Next {
		passed := lost.count(offset, m.Next) // They are about to be skipped again.
		m.Replayed, m.Furthest = m.Replayed+m.Next-offset-passed, max(m.Furthest, m.Next)
		m.Skipped -= min(passed, m.Skipped)
	} else {
		evicted := m.lostIn([]gap{{0, first}}, offset)
		m.Dropped, m.Skipped = m.Dropped+evicted, m.Skipped+m.lostIn([]gap{{0, offset}}, offset)-evicted
	}
	m.Next, m.Skipped, m.Beyond = offset, min(m.Skipped, offset-min(m.Dropped, offset)), [beyondWords]uint64{}
}
