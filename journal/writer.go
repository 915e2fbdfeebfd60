package journal

import (
	"cmp"
	"errors"
	"slices"
	"sync"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/internal/disk"
	"github.com/weirflow/weir/internal/record"
)

// flushAt is how much a writer gathers for one write call.
const flushAt = 256 << 10

// Writers borrow a buffer for each commit, so an idle journal holds none.
var writeBuffers = sync.Pool{New: func() any { return new([]byte) }}

var errUnsteady = errors.New("the batch yielded different messages when ranged over again")

// A writer adds frames to a new segment. A segment has one writer in its life,
// which only moves forward, so no stale frame can lie ahead of a fresh one.
type writer struct {
	file       disk.File
	salt       salt
	base       uint64
	opened     int64 // Unix nanoseconds
	allocated  int64
	lastCommit int64 // its size
	synced     position
	flushed    position // buf goes here
	next       uint64   // the offset of the next message
	buf        []byte
	yield      func(weir.Message, error) bool // add, bound once so that an append allocates nothing
	framing
}

// framing is how far an append has been written.
type framing struct {
	frame frame
	start int // of the frame in buf
	left  int // messages
	err   error
}

func createWriter(fsys disk.FS, dir string, header segmentHeader, now int64) (*writer, error) {
	path := numberedPath(dir, header.Base, segmentSuffix)
	file, err := fsys.Create(path)
	if err != nil {
		return nil, err
	}
	if _, err = file.WriteAt(seal(nil, &header), 0); err == nil {
		err = file.Sync()
	}
	if err == nil {
		err = fsys.SyncDir(dir)
	}
	if err != nil {
		file.Close()
		return nil, err
	}
	start := startOf(header.Base)
	w := &writer{
		file: file, salt: saltFor(header.Origin, header.Base), base: header.Base, opened: now,
		allocated: start.Byte, synced: start, flushed: start, next: header.Base,
	}
	w.yield = func(m weir.Message, err error) bool { return w.add(&m, err) }
	return w, nil
}

// keepCached is how much of a segment stays in the page cache, for readers that are
// keeping up. Without a limit a flood would push everything else out of memory.
const keepCached = 8 << 20

var zeros [256 << 10]byte

// allocate takes space for the next commit, and up to spare bytes ahead, in
// growing steps, so that free space need only be looked at once a step.
func (w *writer) allocate(commit, spare int64) error {
	const minStep, maxStep, maxZeroStep = 64 << 10, 8 << 20, 1 << 20
	step := min(max(w.allocated, minStep), maxStep, spare)
	// A sync over blocks that have been written has no metadata to update, and takes
	// half as long. Where commits are small that is worth writing everything twice.
	overwrite := max(commit, w.lastCommit) < smallCommit
	if overwrite {
		step = min(step, maxZeroStep)
	}
	if old := w.synced.Byte - keepCached; old > 0 {
		w.file.Uncache(old)
	}
	end := max(w.synced.Byte+commit, w.allocated+step)
	err := w.file.Allocate(w.allocated, end-w.allocated)
	// The page cache keeps the file in units of these writes. Units that suit the commits
	// are the quickest to write again and to sync.
	piece := int64(16 << 10)
	if commit > piece {
		piece = int64(len(zeros))
	}
	for at := w.allocated; overwrite && at < end && err == nil; at += piece {
		_, err = w.file.WriteAt(zeros[:min(piece, end-at)], at)
	}
	if err == nil {
		w.allocated = end
	}
	return err
}

// commit writes and syncs the appends, and gives each its offset. After an
// error the writer must not be used again: the kernel may have dropped the
// pages that it failed to write, and would report the next sync as a success.
func (w *writer) commit(appends []*pending, now int64) error {
	borrowed := writeBuffers.Get().(*[]byte)
	w.buf = (*borrowed)[:0]
	defer func() {
		if cap(w.buf) <= 8*flushAt {
			*borrowed = w.buf
		}
		w.buf = nil
		writeBuffers.Put(borrowed)
	}()

	for _, p := range appends {
		p.entry.Offset = w.next
		if err := w.write(p, now); err != nil {
			return err
		}
	}
	if err := w.flush(nil); err != nil {
		return err
	}
	if err := w.file.Sync(); err != nil {
		return err
	}
	w.synced, w.lastCommit = w.flushed, w.flushed.Byte-w.synced.Byte
	return nil
}

func (w *writer) write(p *pending, now int64) error {
	if p.entry.Stored == 0 {
		return nil
	}
	w.framing = framing{left: int(p.entry.Stored)}
	w.beginFrame(now)
	if p.keyed {
		w.frame.flags |= flagProducer
		w.buf = p.entry.appendTo(w.buf)
	}
	p.messages(w.yield)
	if w.err == nil && w.left > 0 {
		return errUnsteady
	}
	return w.err
}

func (w *writer) beginFrame(now int64) {
	w.frame, w.start = frame{offset: w.next, time: now}, len(w.buf)
	w.buf = slices.Grow(w.buf, frameHeaderSize)[:w.start+frameHeaderSize]
}

// add takes the next message of the append that is being written.
func (w *writer) add(m *weir.Message, err error) bool {
	if w.err != nil || err != nil || w.left == 0 {
		w.err = cmp.Or(w.err, err, errUnsteady)
		return false
	}
	// A reader holds a whole frame, so one that waits on a small message must not have a
	// large one behind it. At twice the target, framedSize has paid for the extra header.
	if w.frame.count > 0 && len(m.Body) >= 2*frameTarget {
		finishFrame(w.buf[w.start:], nil, w.frame, w.salt, w.flushed.Byte+int64(w.start))
		w.beginFrame(w.frame.time)
	}
	// A large body ends its frame, and is written from where it is.
	var large []byte
	w.buf = record.AppendPrefix(w.buf, m)
	if len(m.Body) < flushAt {
		w.buf = append(w.buf, m.Body...)
	} else {
		large = m.Body
	}
	w.next++
	w.frame.count++
	if w.left--; w.left == 0 {
		w.frame.flags |= flagLast
	} else if len(w.buf)+len(large)-w.start < frameHeaderSize+frameTarget {
		return true
	}
	finishFrame(w.buf[w.start:], large, w.frame, w.salt, w.flushed.Byte+int64(w.start))
	if len(w.buf)+len(large) >= flushAt {
		w.err = w.flush(large)
	}
	if w.left > 0 {
		w.beginFrame(w.frame.time)
	}
	return w.err == nil
}

// flush writes the buffer, and then more.
func (w *writer) flush(more []byte) error {
	for _, b := range [...][]byte{w.buf, more} {
		if len(b) == 0 {
			continue
		}
		if _, err := w.file.WriteAt(b, w.flushed.Byte); err != nil {
			return err
		}
		w.flushed = position{w.flushed.Byte + int64(len(b)), w.next}
	}
	w.buf = w.buf[:0]
	return nil
}

// close gives back what lies past the synced frames. Nothing depends on that
// succeeding: a segment ends where the next one begins.
func (w *writer) close() {
	_ = w.file.Truncate(w.synced.Byte)
	w.file.Close()
}
