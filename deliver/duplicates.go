package deliver

import (
	"slices"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/internal/offsets"
)

// A crash or a replay brings a message again, and a duplicate is to be counted once. So
// each offset has one keeper, which counts it in the write that makes it done for good:
// the parking store if it was parked before any commit had passed it, and else the source.

// hasKeeper reports whether an earlier copy of a fetched message answers for it.
func (d *Delivery) hasKeeper(p *partition, offset uint64) bool {
	return offset < p.progress.lease.Furthest || d.stores.notes.Parked[p.number].Has(offset)
}

// keep makes the store the keeper of those messages on their way there that have
// none, and returns their offsets in order.
func (d *Delivery) keep(p *partition, msgs []weir.Message) (kept []uint64) {
	s := &d.stores
	if s.notes.Parked[p.number] == nil {
		s.notes.Parked[p.number] = offsets.Set{}
	}
	for i := range msgs {
		m := &msgs[i]
		if d.hasKeeper(p, m.Offset) {
			continue
		}
		kept = append(kept, m.Offset)
		if m.EventID != "" { // No other can be a duplicate.
			s.notes.Parked[p.number].Add(m.Offset)
			s.unnoted = true
		}
	}
	return kept
}

// forgetParked is for after a commit, when [weir.Lease.Furthest] can tell what it passed.
func (d *Delivery) forgetParked(committed weir.Progress) {
	if committed.Lease.Held() {
		d.stores.notes.Parked[committed.Lease.Partition].ForgetBefore(committed.Next)
	}
}

// countDuplicate is for a message that is about to be settled.
func (d *Delivery) countDuplicate(l *lane, offset uint64) {
	d.counts.Duplicates++
	if !l.isParked() {
		if p := l.partition; !d.hasKeeper(p, offset) {
			p.progress.duplicates = append(p.progress.duplicates, offset)
		}
	} else if i := slices.Index(l.kept, offset); i >= 0 {
		l.kept = slices.Delete(l.kept, i, i+1)
		d.stores.notes.Duplicates++
		d.stores.unnoted = true
	}
}
