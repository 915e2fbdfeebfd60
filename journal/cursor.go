package journal

import (
	"errors"
	"io/fs"
	"math"
	"slices"
	"sort"
	"time"
	"weak"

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
	at      position // of the first frame that has not been returned whole
	// next is the offset at which the last read stopped, and meanBytes the size of a
	// message in that frame, or zero if it is not known.
	next      uint64
	meanBytes int
	// rest spares a small read the loading of its frame. It is weak because nothing
	// accounts for it, and hundreds of readers may each wait with one.
	rest weak.Pointer[loaded]
}

// loaded is the part of a frame that has yet to be returned.
type loaded struct {
	frame
	records []byte
	after   position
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
	elsewhere := !c.started || c.base != seg.base || c.at.Offset > offset
	if elsewhere {
		c.started, c.base, c.at = true, seg.base, startOf(seg.base)
	}
	if elsewhere || c.next != offset {
		c.next, c.meanBytes, c.rest = offset, 0, weak.Pointer[loaded]{}
	}
}

// peek returns the mean size in the frame that holds offset, where a large message is
// alone. It leaves any error for read to report.
func (c *cursor) peek(seg segment, offset uint64) (bytes int) {
	c.aim(seg, offset)
	if c.meanBytes == 0 {
		_ = c.j.scan(seg, c.at, func(s *scanner) error {
			_, err := c.find(s, offset)
			return err
		})
	}
	return c.meanBytes
}

// find moves to the frame that holds offset, and returns its header.
func (c *cursor) find(s *scanner, offset uint64) (frame, error) {
	f, err := s.peek()
	for ; err == nil && s.after(f).Offset <= offset; f, err = s.peek() {
		s.skip(f)
	}
	if err == nil {
		c.at, c.meanBytes = s.at, f.length/f.count
	}
	return f, err
}

// read returns messages of seg from offset on: at least one, or an error.
func (c *cursor) read(seg segment, offset uint64, limit weir.Size) (msgs []weir.Message, err error) {
	c.aim(seg, offset)
	out := gathering{next: offset, end: seg.end, room: limit}
	more := true
	if rest := c.rest.Value(); rest != nil {
		more, err = c.take(*rest, &out)
	}
	if more {
		err = c.j.scan(seg, c.at, func(s *scanner) error {
			for {
				f, err := c.load(s, seg, &out)
				if f.count == 0 {
					return err
				}
				if more, err := c.take(f, &out); !more {
					return err
				}
			}
		})
	}
	c.next = out.next
	if len(out.msgs) > 0 {
		return out.msgs, nil // An error will come again.
	}
	return nil, err
}

// take moves as much of f to out as fits, and reports whether to go on to the next frame.
func (c *cursor) take(f loaded, out *gathering) (more bool, _ error) {
	if err := c.decode(&f, out); f.count > 0 {
		c.rest = weak.Make(new(f))
		return false, err
	}
	c.at, c.meanBytes, c.rest = f.after, 0, weak.Pointer[loaded]{}
	return out.next < out.end, nil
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
func (c *cursor) load(s *scanner, seg segment, out *gathering) (loaded, error) {
	for {
		f, err := c.find(s, out.next)
		if err == nil {
			if !out.fits(f.length - f.recordsAt() - f.count) {
				return loaded{}, nil
			}
			payload := out.alloc(f.length, s.limit-s.at.Byte)
			if err = s.read(f, payload); err == nil {
				return loaded{f, payload[f.recordsAt():], s.at}, nil
			}
		}
		if !errors.Is(err, errInvalid) {
			return loaded{}, err
		}
		damage, err := c.j.passDamage(s, seg)
		if err != nil {
			return loaded{}, err
		}
		if damage.To > out.next {
			return loaded{}, damage
		}
	}
}

// decode leaves in f what it has not moved to out.
func (c *cursor) decode(f *loaded, out *gathering) error {
	if out.msgs == nil {
		// Outgrowing the slice would cost a copy of it, so it has an eighth to spare.
		likely := min(out.room.Count, out.room.Bytes/max(len(f.records)/f.count-2, 1), 1<<30)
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
		rest, ok := record.Parse(f.records, m, math.MaxInt)
		if !ok {
			path := numberedPath(c.j.dir, c.base, segmentSuffix)
			return &DamageError{Path: path, Byte: f.after.Byte - int64(len(f.records)), From: f.offset, To: f.after.Offset}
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
		f.records = rest
	}
	return nil
}
