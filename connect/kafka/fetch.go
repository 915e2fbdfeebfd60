package kafka

import (
	"cmp"
	"context"
	"time"

	"github.com/weirflow/weir"
)

// hoardTime is how long a partition may keep memory that another is waiting for.
const hoardTime = time.Second

// Wait implements [weir.Reader].
func (s *Source) Wait(ctx context.Context) (bytes int, _ error) {
	_, err := s.read(ctx, nil)
	return 0, err
}

// Fetch implements [weir.Source]. Partitions take turns. An [ErrPositionLost] in one
// of them stops them all.
func (s *Source) Fetch(ctx context.Context, limit weir.Size) (weir.Run, error) {
	return s.read(ctx, &limit)
}

// read waits until a message is ready, and with a limit hands some out.
func (s *Source) read(ctx context.Context, limit *weir.Size) (weir.Run, error) {
	s.started.Do(func() { s.jobs.Go(s.watch) })
	if err := s.reading.Take(ctx); err != nil {
		return weir.Run{}, err
	}
	defer s.reading.Release()
	for ctx.Err() == nil {
		s.expire()
		s.mu.Lock()
		f, err := s.choose()
		if f == nil {
			changed := s.changed.Next()
			s.mu.Unlock()
			if err != nil {
				return weir.Run{}, s.describe(err)
			}
			pause(ctx, hoardTime, changed)
			continue
		}
		run, ready := s.serve(f, limit)
		s.mu.Unlock()
		if ready {
			return run, nil
		}
	}
	return weir.Run{}, ctx.Err()
}

// choose returns the feed that has waited longest, of those that may be served.
func (s *Source) choose() (next *feed, _ error) {
	if err := cmp.Or(s.life.Err(), s.fault()); err != nil {
		return nil, err
	}
	use := s.usage()
	for _, f := range s.feeds {
		_, allowed := s.allowance(f, use, weir.Size{})
		if allowed && f.fetched > 0 && (f.cursor.ready || s.mayInflate(f, use)) && (next == nil || f.served < next.served) {
			next = f
		}
	}
	if next != nil {
		return next, nil
	}
	if s.evict(use) {
		return s.choose()
	}
	return nil, s.outage()
}

// serve reads from a feed. It lets go of mu while it decodes.
func (s *Source) serve(f *feed, limit *weir.Size) (run weir.Run, ready bool) {
	use, c := s.usage(), &f.cursor
	d := decoding{inflater: &s.inflater}
	if s.mayInflate(f, use) {
		d.piece = s.pieceBytes()
	}
	var h haul
	if limit != nil {
		h.limit, _ = s.allowance(f, use, *limit)
		s.turns++
		f.served = s.turns
	}

	var err error
	for enough := false; !enough && err == nil && f.fetched > 0; {
		if c.empty() {
			c.chunk, f.chunks[0], f.chunks = f.chunks[0], chunk{}, f.chunks[1:]
		}
		bytes := c.chunk.bytes
		s.mu.Unlock()
		if limit == nil {
			enough, err = c.peek(d)
		} else {
			enough, err = c.take(&h, d)
		}
		s.mu.Lock()
		if !c.empty() {
			break
		}
		f.fetched, f.loaded = f.fetched-bytes, time.Now()
	}
	if err != nil {
		f.fault = unreadable(c.partition, c.next, err)
		f.drop()
	}
	f.inflated = cap(c.buffer)
	s.changed.Raise()
	if f.leaving || !f.lease.Held() {
		return weir.Run{}, false
	}
	f.read = c.next
	if len(h.msgs) > 0 {
		f.handed, f.held = int64(h.msgs[len(h.msgs)-1].Offset)+1, f.held.Add(h.size)
	}
	return weir.Run{Lease: f.lease, Messages: h.msgs}, len(h.msgs) > 0 || limit == nil && c.ready
}

// evict takes memory from a stalled partition, if there is none for another that has
// records to read. It fetches the same again when it moves.
func (s *Source) evict(use usage) (evicted bool) {
	starved := false
	for partition, f := range s.feeds {
		if _, allowed := s.allowance(f, use, weir.Size{}); allowed {
			starved = starved || f.fetched > 0 || use.fetched >= s.fetchBytes() && s.ends[partition] > f.wanted
		}
	}
	for _, f := range s.feeds {
		_, allowed := s.allowance(f, use, weir.Size{})
		if starved && !allowed && f.fetched > 0 && f.fault == nil && time.Since(f.loaded) >= hoardTime {
			f.drop()
			s.changed.Raise()
			return true
		}
	}
	return false
}

// drop forgets what has been fetched and not handed out. It needs the reading turn.
func (f *feed) drop() {
	f.cursor.drop()
	f.chunks, f.fetched, f.inflated, f.wanted = nil, 0, 0, f.cursor.next
}
