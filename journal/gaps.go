package journal

import (
	"cmp"
	"slices"
)

// A gap is offsets that a reader cannot have: they were evicted before it came to
// them, or given up by a repair.
type gap struct{ from, to uint64 }

// gaps ascend and do not overlap.
type gaps []gap

func (gs gaps) union(others ...gap) (all gaps) {
	for _, g := range slices.SortedFunc(slices.Values(slices.Concat(gs, others)), func(a, b gap) int { return cmp.Compare(a.from, b.from) }) {
		if n := len(all); n > 0 && g.from <= all[n-1].to {
			all[n-1].to = max(all[n-1].to, g.to)
		} else if g.from < g.to {
			all = append(all, g)
		}
	}
	return all
}

// count returns how many offsets in a range are in a gap.
func (gs gaps) count(from, to uint64) (n uint64) {
	for _, g := range gs {
		end := min(g.to, to)
		n += end - min(max(g.from, from), end)
	}
	return n
}

// pass returns the first offset from this one on that is in no gap.
func (gs gaps) pass(offset uint64) uint64 {
	for _, g := range gs {
		if g.from <= offset && offset < g.to {
			offset = g.to
		}
	}
	return offset
}

// stop returns where reading from offset must end, if not at end.
func (gs gaps) stop(offset, end uint64) uint64 {
	for _, g := range gs {
		if g.from > offset {
			return min(g.from, end)
		}
	}
	return end
}
