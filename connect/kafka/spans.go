package kafka

import (
	"cmp"
	"math/bits"
	"slices"

	"github.com/weirflow/weir"
)

// A span is the offsets from one up to, and not including, another.
type span struct{ from, to int64 }

// spans is a set of offsets: ascending, none empty and no two touching.
type spans []span

// doneBeyond returns the offsets that progress marks in its bitmap.
func doneBeyond(progress weir.Progress) (s spans) {
	for i, word := range progress.Beyond {
		base := int64(progress.Next/64+uint64(i)) * 64
		for word != 0 {
			from := bits.TrailingZeros64(word)
			to := from + bits.TrailingZeros64(^(word >> from))
			s = s.add(span{base + int64(from), base + int64(to)})
			word &= ^uint64(0) << to
		}
	}
	return s
}

// add takes a span that begins no earlier than the last.
func (s spans) add(next span) spans {
	if last := len(s) - 1; last >= 0 && next.from <= s[last].to {
		s[last].to = max(s[last].to, next.to)
		return s
	}
	return append(s, next)
}

func (s spans) union(other spans) spans {
	all := slices.Concat(s, other)
	slices.SortFunc(all, func(a, b span) int { return cmp.Compare(a.from, b.from) })
	merged := all[:0]
	for _, next := range all {
		merged = merged.add(next)
	}
	return merged
}

// skip returns the first offset from this one on that is not in the set, and the
// spans that lie beyond it.
func (s spans) skip(offset int64) (int64, spans) {
	for len(s) > 0 && s[0].from <= offset {
		offset, s = max(offset, s[0].to), s[1:]
	}
	return offset, s
}

func (s spans) count() (n int64) {
	for _, each := range s {
		n += each.to - each.from
	}
	return n
}
