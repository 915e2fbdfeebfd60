package journal

import (
	"errors"
	"iter"
	"sort"
	"time"

	"github.com/weirflow/weir"
)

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

			// Less than a frame, so that a caller who pauses holds only one.
			msgs, err := c.read(seg, offset, weir.Size{Count: int(min(64, end-offset)), Bytes: 16 << 10})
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
