package journal

import (
	"errors"
	"io/fs"
	"iter"
	"math"
	"slices"
	"sort"
	"time"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/internal/record"
)

// errEvicted says that a segment left the journal before it could be opened.
var errEvicted = errors.New("segment was removed")

// A cursor reads messages in order, and remembers where it stopped so that it
// need not search again. It holds no open file between reads, which would pin
// the space of a removed segment.
type cursor struct {
	j       *Journal
	started bool
	base    uint64   // of the segment that at lies in
	at      position // the next frame to load
	frame   frame    // the part of a loaded frame not yet returned
	records []byte
}

// segmentAt returns the segment that holds offset, which is retained, as far as
// the next loss. It needs mu.
func (j *Journal) segmentAt(offset uint64) segment {
	seg := j.segments[sort.Search(len(j.segments), func(i int) bool { return j.segments[i].end > offset })]
	seg.end = j.lost.stop(offset, seg.end)
	return seg
}

// scan calls use with a scanner over seg.
func (j *Journal) scan(seg segment, from position, use func(*scanner) error) error {
	path := numberedPath(j.dir, seg.base, segmentSuffix)
	file, err := j.fs.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		j.mu.Lock()
		defer j.mu.Unlock()
		if seg.base < j.head.First {
			return errEvicted
		}
		return &DamageError{Path: path, From: from.Offset, To: seg.end}
	} else if err != nil {
		return err
	}
	defer file.Close()
	s := newScanner(file, saltFor(j.origin, seg.base), from, seg.size)
	defer s.release()
	return use(s)
}

// passDamage moves s past an invalid frame, and returns what was lost there.
func (j *Journal) passDamage(s *scanner, seg segment) (*DamageError, error) {
	from := s.at
	if err := s.resync(seg.end); err != nil {
		return nil, err
	}
	return &DamageError{Path: numberedPath(j.dir, seg.base, segmentSuffix), Byte: from.Byte, From: from.Offset, To: s.at.Offset}, nil
}

// aim keeps what the cursor remembers only if that leads to offset.
func (c *cursor) aim(seg segment, offset uint64) {
	if c.frame.offset != offset {
		c.frame, c.records = frame{}, nil
	}
	if !c.started || c.base != seg.base || c.frame.count == 0 && c.at.Offset > offset {
		c.started, c.base, c.at = true, seg.base, startOf(seg.base)
	}
}

// peek returns the mean size in the frame that holds offset, where a large message is
// alone. It leaves any error for read to report.
func (c *cursor) peek(seg segment, offset uint64) (bytes int) {
	if c.aim(seg, offset); c.frame.count > 0 {
		return len(c.records) / c.frame.count
	}
	_ = c.j.scan(seg, c.at, func(s *scanner) error {
		f, err := s.peek()
		for ; err == nil && s.after(f).Offset <= offset; f, err = s.peek() {
			s.skip(f)
		}
		if err == nil {
			c.at, bytes = s.at, f.length/f.count
		}
		return err
	})
	return bytes
}

// read returns messages of seg from offset on: at least one, or an error.
func (c *cursor) read(seg segment, offset uint64, limit weir.Size) (msgs []weir.Message, err error) {
	c.aim(seg, offset)
	out := gathering{next: offset, end: seg.end, room: limit}
	err = c.j.scan(seg, c.at, func(s *scanner) error {
		for {
			if err := c.decode(&out); err != nil || c.frame.count > 0 || out.next >= seg.end {
				return err
			}
			if loaded, err := c.load(s, seg, &out); !loaded {
				return err
			}
		}
	})
	if len(out.msgs) > 0 {
		return out.msgs, nil // An error will come again.
	}
	return nil, err
}

// A gathering is the result of one read, in the making.
type gathering struct {
	msgs      []weir.Message
	next, end uint64
	room      weir.Size
	slab      []byte
}

func (g *gathering) fits(bytes int) bool {
	return len(g.msgs) == 0 || g.room.Count > 0 && g.room.Bytes >= bytes
}

// alloc returns memory for a payload. Small ones share an allocation.
func (g *gathering) alloc(n int, available int64) []byte {
	if n > frameTarget/8 {
		return make([]byte, n)
	}
	if n > len(g.slab) {
		g.slab = make([]byte, max(n, int(min(frameTarget, available, int64(g.room.Bytes)))))
	}
	payload := g.slab[:n:n]
	g.slab = g.slab[n:]
	return payload
}

// load reads the frame that holds out.next, unless out has no room for it.
func (c *cursor) load(s *scanner, seg segment, out *gathering) (loaded bool, err error) {
	for {
		f, err := s.peek()
		switch {
		case err != nil:
		case s.after(f).Offset <= out.next:
			s.skip(f)
			continue
		case !out.fits(f.length - f.recordsAt() - f.count):
			return false, nil
		default:
			payload := out.alloc(f.length, s.limit-s.at.Byte)
			if err = s.read(f, payload); err == nil {
				c.at, c.frame, c.records = s.at, f, payload[f.recordsAt():]
				return true, nil
			}
		}
		if !errors.Is(err, errInvalid) {
			return false, err
		}
		damage, err := c.j.passDamage(s, seg)
		if err != nil {
			return false, err
		}
		if damage.To > out.next {
			return false, damage
		}
	}
}

// decode moves as many messages as fit from the loaded frame to out.
func (c *cursor) decode(out *gathering) error {
	f := &c.frame
	if f.count > 0 && out.msgs == nil {
		// Outgrowing the slice would cost a copy of it, so it has an eighth to spare.
		likely := min(out.room.Count, out.room.Bytes/max(len(c.records)/f.count-2, 1), 1<<30)
		likely = max(1, min(out.room.Count, likely+likely/8+1))
		out.msgs = make([]weir.Message, 0, min(uint64(likely), out.end-out.next))
	}
	appended, origin := time.Unix(0, f.time), c.j.originAt(f.offset)
	for ; f.count > 0; f.count, f.offset = f.count-1, f.offset+1 {
		// A message is large, so it is made where it will stay.
		n := len(out.msgs)
		if n > 0 && out.room.Count <= 0 {
			return nil
		}
		out.msgs = slices.Grow(out.msgs, 1)
		m := &out.msgs[:n+1][n]
		m.ID, m.Offset, m.Time = weir.ID{Origin: origin, Offset: f.offset}, f.offset, appended
		rest, ok := record.Parse(c.records, m, math.MaxInt)
		if !ok {
			path := numberedPath(c.j.dir, c.base, segmentSuffix)
			return &DamageError{Path: path, Byte: c.at.Byte - int64(len(c.records)), From: f.offset, To: c.at.Offset}
		}
		if bytes := m.Bytes(); f.offset < out.next {
			*m = weir.Message{}
		} else if out.fits(bytes) {
			out.msgs, out.next = out.msgs[:n+1], out.next+1
			out.room = out.room.Sub(weir.Size{Count: 1, Bytes: bytes})
		} else {
			*m = weir.Message{}
			return nil
		}
		c.records = rest
	}
	c.records = nil
	return nil
}

// Messages returns the messages from an offset, or from the oldest retained, to
// the present end. It needs no named reader, and holds nothing back from retention.
func (j *Journal) Messages(from uint64) iter.Seq2[weir.Message, error] {
	return func(yield func(weir.Message, error) bool) {
		c := cursor{j: j}
		for offset, end := from, j.Stats().Next; ; {
			j.mu.Lock()
			if offset = j.lost.pass(max(offset, j.head.First)); offset >= end {
				j.mu.Unlock()
				return
			}
			seg := j.segmentAt(offset)
			j.mu.Unlock()

			msgs, err := c.read(seg, offset, weir.Size{Count: int(min(256, end-offset)), Bytes: 64 << 10})
			if err != nil && !errors.Is(err, errEvicted) {
				yield(weir.Message{}, err)
				return
			}
			for _, m := range msgs {
				if !yield(m, nil) {
					return
				}
			}
			offset += uint64(len(msgs))
		}
	}
}

// OffsetAt returns the offset of the first message appended at t or later.
func (j *Journal) OffsetAt(t time.Time) (uint64, error) {
	for {
		j.mu.Lock()
		i := sort.Search(len(j.segments), func(i int) bool { return !time.Unix(0, j.segments[i].time).Before(t) })
		if i == len(j.segments) {
			defer j.mu.Unlock()
			return j.head.Synced.Offset, nil
		}
		seg := j.segments[i]
		j.mu.Unlock()

		offset := j.lost.pass(seg.base)
		if offset >= seg.end {
			return offset, nil
		}
		err := j.scan(seg, startOf(seg.base), func(s *scanner) error {
			for offset = seg.base; offset < seg.end; offset = s.at.Offset {
				f, err := s.peek()
				switch invalid := errors.Is(err, errInvalid); {
				case invalid && j.lost.pass(offset) > offset:
					err = s.resync(seg.end)
				case invalid, err == nil && !time.Unix(0, f.time).Before(t):
					return nil // At damage, the reader is left to report it.
				case err == nil:
					s.skip(f)
				}
				if err != nil {
					return err
				}
			}
			return nil
		})
		if !errors.Is(err, errEvicted) {
			return offset, err
		}
	}
}
