package journal

import (
	"errors"
	"io"
	"math"
	"slices"
	"time"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/internal/record"
)

// unknownEnd is the end of the newest segment when no head says where that is.
const unknownEnd = math.MaxUint64

// readLog covers the offsets from First to the end with files, as Open does.
func (s *survey) readLog(files []segmentFile) error {
	h := &s.head
	if s.headless {
		h.First = s.oldestKnown(files)
		h.beginAt(h.First)
	}
	next := h.Synced.Offset // the first offset that some file may hold
	if n := len(files); n > 0 {
		next = files[0].base
		if files[n-1].base > h.Tail {
			h.beginAt(files[n-1].base)
		}
	}
	s.note(Damage{Path: numberedPath(s.dir, h.First, segmentSuffix), From: h.First, To: next})

	for _, f := range files {
		s.total += f.size
	}
	for i, f := range files {
		end := position{f.size, h.Synced.Offset}
		tail := i == len(files)-1 && f.base == h.Tail
		switch {
		case tail && s.headless:
			end.Offset = unknownEnd
		case tail:
			end = h.Synced
		case i < len(files)-1:
			end.Offset = files[i+1].base
		}
		if err := s.readSegment(f, end, tail); err != nil {
			return err
		}
		s.done += f.size
		if err := s.progress(s.done); err != nil {
			return err
		}
	}
	return nil
}

// oldestKnown returns where a log with no head begins.
func (s *survey) oldestKnown(files []segmentFile) uint64 {
	if len(files) > 0 {
		return files[0].base
	}
	first := s.knownEnd()
	for _, m := range s.readers {
		first = min(first, m.Next)
	}
	return first
}

func (s *survey) readSegment(f segmentFile, end position, tail bool) error {
	file, err := s.fs.Open(f.path)
	if err != nil {
		return err
	}
	defer file.Close()
	whole, err := s.readFrames(file, f, startOf(f.base), end, true)
	if err != nil {
		return err
	}
	switch {
	case end.Offset == unknownEnd:
		s.head.Synced, end = whole, whole
		err = s.readEnd(file, f, whole)
	case tail:
		// The mark lags after a power cut, and Open keeps the whole appends beyond it.
		s.head.Synced, err = s.readFrames(file, f, end, position{f.size, unknownEnd}, false)
	}
	// A crash can leave a new segment, with nothing in it, without its header. It is not
	// new if another file tells of later offsets.
	if f.header == nil && (end.Offset > f.base || tail && s.knownEnd() > f.base) {
		s.note(Damage{Kind: BadSegmentHeader, Path: f.path, Length: min(f.size, segmentHeaderSize), From: f.base, To: f.base})
	}
	return err
}

// readFrames returns the end of the last whole append. An invalid frame is damage
// if the range was synced, and otherwise the end.
func (s *survey) readFrames(file io.ReaderAt, f segmentFile, from, end position, synced bool) (whole position, _ error) {
	frames := newScanner(file, saltFor(s.head.Origin, f.base), from, end.Byte)
	defer frames.release()
	var payload []byte
	for whole = from; frames.at.Offset < end.Offset; {
		at := frames.at
		frame, err := frames.next(&payload)
		if errors.Is(err, errInvalid) {
			if !synced {
				break
			}
			err = frames.resync(end.Offset)
		} else if err == nil && holdsRecords(frame, payload) {
			s.passIntact(frame)
			if frame.flags&flagLast != 0 {
				whole = frames.at
			}
			if err := s.progress(s.done + frames.at.Byte); err != nil {
				return whole, err
			}
			continue
		}
		if err != nil {
			return whole, err
		}
		if frames.at.Offset != unknownEnd {
			s.note(Damage{Path: f.path, Byte: at.Byte, Length: max(min(frames.at.Byte, f.size)-at.Byte, 0), From: at.Offset, To: frames.at.Offset})
			whole = frames.at
		}
	}
	return whole, nil
}

func holdsRecords(f frame, payload []byte) (ok bool) {
	rest := payload[f.recordsAt():]
	for range f.count {
		if rest, ok = record.Parse(rest, new(weir.Message), math.MaxInt); !ok {
			break
		}
	}
	return ok
}

func (s *survey) passIntact(f frame) {
	s.head.Time, s.lastTime = f.time, time.Unix(0, f.time)
	for ; s.undated < len(s.Damage); s.undated++ {
		if d := &s.Damage[s.undated]; d.Kind == BadMessages {
			d.Before = s.lastTime
		}
	}
}

// readEnd looks past the last whole append for anything but space set aside.
func (s *survey) readEnd(file io.ReaderAt, f segmentFile, whole position) error {
	block := make([]byte, 64<<10)
	for at := whole.Byte; at < f.size; at += int64(len(block)) {
		n, err := file.ReadAt(block, at)
		if err != nil && !errors.Is(err, io.EOF) {
			return err
		}
		if slices.ContainsFunc(block[:n], func(b byte) bool { return b != 0 }) {
			s.note(Damage{Kind: BadEnd, Path: f.path, Byte: whole.Byte, Length: f.size - whole.Byte, From: whole.Offset, To: whole.Offset})
			break
		}
	}
	return nil
}
