package deliver

import (
	"cmp"
	"math/bits"
	"slices"
	"time"

	"github.com/weirflow/weir"
)

// maxBeyond is how many words of [weir.Progress.Beyond] are reported.
const maxBeyond = 1024

// A tracker knows which messages fetched under one lease are not yet done.
type tracker struct {
	lease   weir.Lease
	pending []word // ascending; a gap in the offsets costs nothing
	hint    int    // the word last touched
	end     uint64 // past the last offset fetched
	// overtakers is about how many messages are done beyond the oldest pending one.
	overtakers int
	overtaken  time.Time // since when they have been a window's worth, or zero
	written    uint64    // past the highest offset that the sink has taken
	changed    bool
	duplicates []uint64 // that the source has yet to be told of
}

// A word is the pending offsets from index×64 on.
type word struct{ index, bits uint64 }

func (t *tracker) fetch(msgs []weir.Message) {
	for i := range msgs {
		offset := msgs[i].Offset
		if n := len(t.pending); n == 0 || t.pending[n-1].index != offset/64 {
			t.pending = append(t.pending, word{index: offset / 64})
		}
		t.pending[len(t.pending)-1].bits |= 1 << (offset % 64)
		t.end = offset + 1
	}
}

func (t *tracker) finish(offset uint64) {
	if t.hint >= len(t.pending) || t.pending[t.hint].index != offset/64 {
		var found bool
		t.hint, found = slices.BinarySearchFunc(t.pending, offset/64, func(w word, index uint64) int { return cmp.Compare(w.index, index) })
		if !found {
			return // The source repeated an offset, or it was committed in advance.
		}
	}
	t.pending[t.hint].bits &^= 1 << (offset % 64)
	t.changed = true
}

func (t *tracker) snapshot() weir.Progress {
	t.pending = slices.DeleteFunc(t.pending, func(w word) bool { return w.bits == 0 })
	p := weir.Progress{Lease: t.lease, Next: t.end}
	t.changed, t.overtakers = false, 0
	if len(t.pending) == 0 {
		return p
	}
	p.Next = t.pending[0].index*64 + uint64(bits.TrailingZeros64(t.pending[0].bits))
	t.overtakers = int(min(t.end-p.Next, 1<<30))
	for _, w := range t.pending {
		t.overtakers -= bits.OnesCount64(w.bits)
	}
	if t.overtakers == 0 {
		return p
	}

	first := p.Next / 64
	p.Beyond = make([]uint64, min((t.end-1)/64-first+1, maxBeyond))
	for i := range p.Beyond {
		p.Beyond[i] = ^uint64(0) >> (64 - min(t.end-(first+uint64(i))*64, 64))
	}
	for _, w := range t.pending {
		if w.index-first >= maxBeyond {
			break
		}
		p.Beyond[w.index-first] &^= w.bits
	}
	return p
}
