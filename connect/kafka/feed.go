package kafka

import (
	"fmt"
	"time"

	"github.com/weirflow/weir"
)

// A feed is one partition under one lease. Its records go from the broker to chunks,
// to the cursor and to the caller of Fetch. The source's mu guards all but the cursor.
type feed struct {
	lease   weir.Lease
	revoked chan struct{}
	leaving bool // the group wants it back

	wanted int64 // the offset to ask the broker for
	chunks []chunk
	// fault is why nothing can be read after the chunks.
	fault error
	// fetched and inflated are the bytes that it holds, the cursor's included.
	fetched, inflated int
	loaded            time.Time // when it began to hold what it does
	filled, served    uint64    // the source's turns when last it was

	cursor cursor
	read   int64     // the cursor's next
	handed int64     // past the last message handed out
	held   weir.Size // handed out and not released

	progress position
	saved    bool // progress has been committed
}

func (s *Source) grant(partition int32, at position, saved bool) {
	revoked := make(chan struct{})
	s.feeds[partition] = &feed{
		lease: weir.Lease{Partition: partition, Revoked: revoked, Lessor: lessor{s}}, revoked: revoked,
		wanted: at.next, read: at.next, handed: at.next, progress: at, saved: saved,
		cursor: cursor{origin: s.topic.id, partition: partition, next: at.next, skip: at.done},
	}
}

// feedOf returns nil for a lease that has been revoked.
func (s *Source) feedOf(lease weir.Lease) *feed {
	if f := s.feeds[lease.Partition]; f != nil && f.lease == lease {
		return f
	}
	return nil
}

func (s *Source) revoke(partition int32) {
	if f := s.feeds[partition]; f != nil {
		close(f.revoked)
		delete(s.feeds, partition)
	}
}

func (s *Source) revokeAll() {
	for partition := range s.feeds {
		s.revoke(partition)
	}
}

func (f *feed) advance(next int64, done spans) {
	if at := f.progress.advance(next, done); !at.equal(f.progress) {
		f.progress, f.saved = at, false
	}
}

// passGaps moves progress over offsets that held no message, once all before them is done.
func (f *feed) passGaps() {
	if f.progress.next >= f.handed && f.read > f.progress.next {
		f.advance(f.read, nil)
	}
}

func unreadable(partition int32, offset int64, why error) error {
	return fmt.Errorf("partition %d: the record at offset %d or just after cannot be read, and nothing but a seek passes over it: %w", partition, offset, why)
}

// A usage is the sum over all feeds.
type usage struct {
	fetched, inflated int
	held              weir.Size
}

func (s *Source) usage() (u usage) {
	for _, f := range s.feeds {
		u.fetched, u.inflated, u.held = u.fetched+f.fetched, u.inflated+f.inflated, u.held.Add(f.held)
	}
	return u
}

// Half of MaxBytes is for records as fetched: a quarter is asked for whenever less
// than a quarter is held. The other half is for pieces of them, decompressed.

func (s *Source) fetchBytes() int { return s.cfg.MaxBytes / 4 }
func (s *Source) pieceBytes() int { return s.cfg.MaxBytes / 8 }

func (s *Source) mayInflate(f *feed, use usage) bool {
	return f.inflated > 0 || use.inflated+s.pieceBytes() <= s.cfg.MaxBytes/2
}

func (s *Source) rationing() bool { return s.window != weir.Size{} && len(s.topic.leaders) > 1 }

// allowance returns how much of a feed may be handed out. A partition holds no more
// of the delivery's window than it leaves free, so however many stall, there is room
// for the next.
func (s *Source) allowance(f *feed, use usage, limit weir.Size) (_ weir.Size, some bool) {
	if !s.rationing() {
		return limit, !f.leaving
	}
	// The last quarter is for what is done and waits to be committed.
	half := func(window, all, own int) int { return max(0, window-window/4-all-own) / 2 }
	room := weir.Size{Count: half(s.window.Count, use.held.Count, f.held.Count), Bytes: half(s.window.Bytes, use.held.Bytes, f.held.Bytes)}
	worthwhile := f.held.Count == 0 || room.Count > f.held.Count/8 && room.Bytes > f.held.Bytes/8
	return weir.Size{Count: min(limit.Count, room.Count), Bytes: min(limit.Bytes, room.Bytes)}, worthwhile && !f.leaving
}

// A lessor is a source as a [weir.Lessor].
type lessor struct{ *Source }

func (s lessor) Expire() { s.expire() }

func (s lessor) Share(window weir.Size, writing func(partition int32) bool) {
	s.update(func() { s.window, s.writing = window, writing })
}

func (s lessor) Release(lease weir.Lease, done weir.Size) {
	s.update(func() {
		if f := s.feedOf(lease); f != nil {
			f.held = f.held.Sub(done)
		}
	})
}
