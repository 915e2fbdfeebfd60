package journal

import (
	"cmp"

	"github.com/weirflow/weir"
)

// Stats is a consistent snapshot of a journal. Its counts are of messages, and
// last for the life of the directory.
type Stats struct {
	// First is the oldest offset retained. Next is the offset of the next message,
	// and so the number ever stored.
	First, Next uint64
	// Dropped counts what the overflow policy turned away, and Evicted what it
	// removed before every reader had committed it.
	Dropped, Evicted uint64
	// Eras counts the repairs that could not tell where the log had ended, so that
	// messages may be gone that no reader counts as Skipped.
	Eras uint64
	// Size is the bytes of log on disk, out of MaxBytes.
	Size, MaxBytes int64
	// BacklogBytes is about how much of Size some reader still needs. It can grow
	// to Capacity, which is MaxBytes unless the disk will be full before that.
	BacklogBytes, Capacity int64
	// Pressure counts the appends that have waited for room, and the time spent Blocked.
	Pressure weir.Pressure
	// BodyBytes has the size of each message offered since the journal was opened.
	BodyBytes weir.Histogram
	// Blocked is why appends lately waited or failed: [weir.ErrFull], [ErrDiskFull] or
	// an I/O error. It is nil when they flow.
	Blocked error
	Readers map[string]ReaderStats
}

// ReaderStats accounts for every message ever stored, as one reader sees it:
// Done + Backlog + Dropped + Skipped = [Stats.Next].
type ReaderStats struct {
	// Position is the offset that the reader has committed up to.
	Position uint64
	// Done was fetched and committed, and Backlog is yet to be.
	Done, Backlog uint64
	// Dropped was evicted before the reader fetched it.
	Dropped uint64
	// Skipped was gone before the reader was made, was passed by a seek, or was
	// given up by a repair.
	Skipped uint64
	// Duplicates is the part of Done that commits have reported as such. A replay
	// neither adds to it nor takes from it.
	Duplicates uint64
	// Replayed was done, and made backlog again by a seek.
	Replayed uint64
}

// Stats returns a snapshot.
func (j *Journal) Stats() Stats {
	j.mu.Lock()
	defer j.mu.Unlock()
	h := &j.head
	stats := Stats{
		First: h.First, Next: h.Synced.Offset, Dropped: h.Dropped, Evicted: h.Evicted, Eras: uint64(len(j.eras)),
		Size: j.size, MaxBytes: j.cfg.MaxBytes, Blocked: j.blocked,
		BacklogBytes: j.backlogBytes(), Capacity: min(j.cfg.MaxBytes, cmp.Or(j.capacity, j.cfg.MaxBytes)),
		Pressure: j.pressure.Read(), BodyBytes: j.sizes,
		Readers: make(map[string]ReaderStats, len(j.readers)),
	}
	for name, p := range j.readers {
		m := &p.mark
		dropped, skipped := m.missed(p.gaps.union(gap{p.fetched, h.First}), j.lost, stats.Next)
		r := ReaderStats{
			Position: m.Next,
			Done:     m.Next + m.doneBeyond() - m.Dropped - m.Skipped,
			Dropped:  m.Dropped + dropped,
			Skipped:  m.Skipped + skipped, Duplicates: m.Duplicates, Replayed: m.Replayed,
		}
		r.Backlog = stats.Next - r.Done - r.Dropped - r.Skipped
		stats.Readers[name] = r
	}
	return stats
}
