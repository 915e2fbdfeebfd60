package behind

import (
	"cmp"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/deliver"
)

// Counts say what has become of writes since the store was opened.
type Counts struct {
	// Coalesced were superseded by one that was flushed.
	Flushed, Coalesced, Rejected uint64
}

// Stats is a snapshot of a [Store].
type Stats struct {
	Counts
	// Unflushed is measured as [Config.MaxBytes] is.
	Unflushed weir.Size
	// Undismissed is how many [Store.Rejections] has.
	Undismissed uint64
	// Delivery says how the database is doing. Its messages are keys.
	Delivery deliver.Stats
	// DiskErr is why the journal lately failed or had to wait.
	DiskErr error
}

// Stats returns a snapshot.
func (s *Store[K, V]) Stats() Stats {
	stats := Stats{Delivery: s.delivery.Stats(), Undismissed: s.rejections.Stats().Readers[startReader].Backlog}
	blocked := s.log.journal.Stats().Blocked

	s.log.mu.Lock()
	stats.DiskErr = cmp.Or(blocked, s.log.failure)
	s.log.mu.Unlock()

	s.backlog.mu.Lock()
	defer s.backlog.mu.Unlock()
	stats.Counts, stats.Unflushed = s.backlog.counts, s.backlog.held
	return stats
}
