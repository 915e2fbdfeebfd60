package journal

import (
	"fmt"
	"slices"
	"time"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/internal/disk"
)

// tidyEvery is the period of checkpoints, retention and looks at a full disk.
const tidyEvery = time.Second

// committer is the state that belongs to the goroutine of [Journal.run].
type committer struct {
	headCell  *cell[head]
	savedHead head
	producers producers
	writer    *writer    // nil until an append needs a segment
	waiting   []*pending // in order of arrival
	group     group
	company   company
	obsolete  []uint64 // segments that have left the journal but not yet the disk
	sampling  bool
	sampled   uint64
}

// A group is the appends that share one sync.
type group struct {
	appends []*pending
	callers int
	size    int64
	dropped uint64
	latest  map[producerID]*producerEntry
}

func (g *group) add(p *pending) {
	g.appends = append(g.appends, p)
	if !p.follows {
		g.callers++
	}
	g.size += p.size
	g.dropped += uint64(p.entry.Dropped)
	if p.keyed {
		if g.latest == nil {
			g.latest = map[producerID]*producerEntry{}
		}
		g.latest[p.entry.ID] = &p.entry
	}
}

func (g *group) reset() {
	clear(g.appends)
	clear(g.latest)
	*g = group{appends: g.appends[:0], latest: g.latest}
}

func (j *Journal) run() {
	defer close(j.stopped)
	ticker := time.NewTicker(tidyEvery)
	defer ticker.Stop()
	for resting := false; ; {
		select {
		case <-j.wake:
			if resting {
				ticker.Reset(tidyEvery)
				resting = false
			}
			j.awaitCompany()
		case <-ticker.C:
			j.tidy()
			if rest := j.rest(); resting || rest > tidyEvery {
				ticker.Reset(rest)
				resting = rest > tidyEvery
			}
		case <-j.closing:
			j.takeArrivals()
			for _, p := range j.waiting {
				p.answer(weir.Receipt{}, weir.ErrClosed)
			}
			return
		}
		j.takeArrivals()
		j.admitWaiting()
		if len(j.group.appends) > 0 {
			j.commitGroup()
			if len(j.waiting) > 0 {
				j.wake.Send()
			}
		}
	}
}

func (j *Journal) takeArrivals() {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.quorum = 0
	select {
	case <-j.quorate: // It came just too late.
	default:
	}
	j.waiting = append(j.waiting, j.arrivals...)
	j.arrivals = slices.Delete(j.arrivals, 0, len(j.arrivals))
}

// commitGroup makes the group durable, shows it to readers and answers it.
func (j *Journal) commitGroup() {
	g := &j.group
	defer g.reset()
	for _, p := range g.appends {
		p.entry.Offset = j.head.Synced.Offset
	}
	if g.size > 0 {
		began := time.Now()
		if err := j.writer.commit(g.appends, began.UnixNano()); err != nil {
			j.closeWriter()
			err = j.failed(err)
			for _, p := range g.appends {
				p.finish(weir.Receipt{}, err)
			}
			return
		}
		behind := j.publish(began.UnixNano())
		j.company.expect(g.callers+behind, g.size, began)
	}

	for _, e := range g.latest {
		j.producers.remember(*e)
	}
	var dropErr error
	if g.dropped > 0 {
		j.mu.Lock()
		j.head.Dropped += g.dropped
		j.mu.Unlock()
		// A drop has no frame to vouch for it.
		dropErr = j.checkpoint()
	} else {
		_ = j.headCell.note(j.head) // A stale head only makes recovery read further.
	}
	for _, p := range g.appends {
		if dropErr != nil && p.entry.Stored == 0 {
			p.finish(weir.Receipt{}, j.failed(dropErr))
		} else {
			p.finish(p.entry.receipt(), nil)
		}
	}
}

// publish moves the end of the log to what the writer has synced, and returns how
// many appends have arrived meanwhile.
func (j *Journal) publish(now int64) (behind int) {
	w := j.writer
	j.mu.Lock()
	defer j.mu.Unlock()
	if n := len(j.segments); n == 0 || j.segments[n-1].base != w.base {
		j.segments = append(j.segments, segment{base: w.base})
		j.head.beginAt(w.base)
	}
	tail := &j.segments[len(j.segments)-1]
	j.size += w.synced.Byte - tail.size
	tail.end, tail.size, tail.time = w.synced.Offset, w.synced.Byte, now
	j.head.Synced, j.head.Time = w.synced, now
	if len(j.producers.recent) == 0 && len(j.group.latest) == 0 {
		j.head.Checkpoint = w.synced
	}
	j.block(nil)
	j.changed.Raise()
	return len(j.arrivals)
}

// failed notes an I/O error for Stats, and returns it as an append's result.
func (j *Journal) failed(err error) error {
	if disk.IsFull(err) {
		j.setBlocked(ErrDiskFull)
		return weir.Busy(retryAfter, fmt.Errorf("%w: %w", ErrDiskFull, err))
	}
	j.setBlocked(err)
	return err
}

func (j *Journal) setBlocked(why error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.block(why)
}

// block is setBlocked for one who holds mu.
func (j *Journal) block(why error) {
	if why != nil && j.blocked == nil {
		j.pressure.Pause()
	} else if why == nil && j.blocked != nil {
		j.pressure.Resume()
	}
	j.blocked = why
}

// checkpoint leaves recovery with nothing to read.
func (j *Journal) checkpoint() error {
	if err := j.producers.checkpoint(); err != nil {
		return err
	}
	j.mu.Lock()
	j.head.Checkpoint = j.head.Synced
	j.mu.Unlock()
	return j.saveHead()
}

func (j *Journal) saveHead() error {
	if j.head == j.savedHead {
		return nil
	}
	if err := j.headCell.save(j.head); err != nil {
		return err
	}
	j.mirrorHead()
	return nil
}

// mirrorHead is for when the head has been saved. Were its other slot left behind, damage
// to this one would have damage to the last appends pass for a torn write.
func (j *Journal) mirrorHead() {
	j.savedHead = j.head
	_ = j.headCell.note(j.head) // The saved one is enough to go on with.
}

// openWriter starts a segment. Recovery reads only the newest segment, so the
// one before must be checkpointed first.
func (j *Journal) openWriter() (err error) {
	if err := j.checkpoint(); err != nil {
		return err
	}
	header := segmentHeader{Origin: j.origin, Base: j.head.Synced.Offset, Before: j.head.Time}
	j.writer, err = createWriter(j.fs, j.dir, header, time.Now().UnixNano())
	return err
}

func (j *Journal) closeWriter() {
	if j.writer != nil {
		j.writer.close()
		j.writer = nil
	}
}
