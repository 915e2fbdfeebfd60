package deliver

import (
	"slices"
	"time"

	"github.com/weirflow/weir"
)

// The first byte of a lane's id says what its messages have in common.
const (
	streamLane     = 's' // a partition
	keyLane        = 'k' // the key that follows
	singleLane     = 'o' // nothing: it is the one message at the offset that follows
	quarantineLane = 'q' // they were rejected while rejections were in doubt
)

var laneKinds = [...]byte{InOrder: streamLane, ByKey: keyLane, AnyOrder: singleLane}

// A lane is messages that must be written in order. It is in at most one write.
//
// While a lane is parked its oldest messages are in the parking store: front is
// a copy of the first of them, and tail is on its way there. Otherwise front is
// all of it.
type lane struct {
	id          string
	partition   *partition
	front, tail []weir.Message
	// runs follow front in a stream lane, which is never parked. They stay as they
	// were fetched, so that a backlog goes to the sink without being copied.
	runs [][]weir.Message
	// shelved counts the messages that the store has or is being given, and
	// finished those of them that it has not yet been told are done.
	shelved  int
	finished weir.Size
	kept     []uint64 // the offsets in front that the store is the keeper of

	ticket  uint64    // of its one valid entry in the schedule
	began   time.Time // its latest write
	writing int       // how many of its first messages are in a write
	held    bool      // behind a dead letter
	skip    bool      // an operator has given up on its first message

	// The most lanes that it may share a write with, counting itself, and the most
	// messages that it may put in. Zero is no limit.
	company, take int
	// rejectedAt is one more than the sink's count of successes when the lane was
	// first in a rejected write, or zero if it has succeeded since.
	rejectedAt uint64
	believed   bool       // its rejections were in doubt, and until it succeeds no longer are
	overtakers overtakers // of a quarantine
	arriving   int        // of the run that is being accepted
	trouble
}

// trouble is what has gone wrong with a lane's first message.
type trouble struct {
	attempts int // writes that it was in
	failures int // of those, how many failed other than by rejection
	alone    int // of those, how many had no other lane to blame
	busy     int // of the failures, how many were requests to slow down
	cause    error
	due      time.Time
	// successes is the sink's count at the first failure. If it has risen since,
	// the sink is working and the fault is the lane's.
	successes uint64
	first     *Blocker // as of the first failure
}

func (l *lane) kind() byte     { return l.id[0] }
func (l *lane) isParked() bool { return l.shelved > 0 }

// lease returns what its first messages may be written under. The source was told
// that parked ones are done, so they need none.
func (l *lane) lease() weir.Lease {
	if l.isParked() || l.partition.progress == nil {
		return weir.Lease{}
	}
	return l.partition.progress.lease
}

// inWindow returns those of its messages that the store does not have.
func (l *lane) inWindow() []weir.Message {
	if l.isParked() {
		return l.tail
	}
	if len(l.runs) > 0 {
		return append(slices.Clip(l.front), slices.Concat(l.runs...)...)
	}
	return l.front
}

// topUp joins runs to the front until it would make a good part of a batch.
func (l *lane) topUp(batch int) {
	for len(l.runs) > 0 && (len(l.front) <= batch/2 || len(l.front)+len(l.runs[0]) <= batch) {
		l.front = append(l.front, l.takeRun()...)
	}
}

func (l *lane) takeRun() (run []weir.Message) {
	if len(l.runs) > 0 {
		run, l.runs[0], l.runs = l.runs[0], nil, l.runs[1:]
	}
	return run
}

func (l *lane) dropFirst(n int) {
	if n == len(l.front) {
		l.front = l.takeRun()
		return
	}
	clear(l.front[:n])
	l.front = l.front[n:]
}

// unfinished returns how many of its messages in the store are still to be written.
func (l *lane) unfinished() int { return l.shelved - l.finished.Count }

// A partition is the lanes of one of the source's partitions. It outlives a lease
// for as long as it has parked messages.
type partition struct {
	number   int32
	lanes    map[string]*lane
	progress *tracker      // nil while there is no lease
	advanced weir.Progress // the latest commit under AtMostOnce
}

func (p *partition) lane(id []byte) *lane {
	l := p.lanes[string(id)]
	if l == nil {
		l = &lane{id: string(id), partition: p}
		p.lanes[l.id] = l
	}
	return l
}

func (d *Delivery) partition(number int32) *partition {
	p := d.partitions[number]
	if p == nil {
		p = &partition{number: number, lanes: map[string]*lane{}}
		d.partitions[number] = p
	}
	return p
}

func (d *Delivery) partitionFor(lease weir.Lease) *partition {
	if d.cfg.AtMostOnce {
		// What is committed must be written whatever becomes of its lease, as after a seek.
		lease.Furthest = 0
	}
	p := d.partition(lease.Partition)
	if p.progress != nil && p.progress.lease == lease {
		return p
	}
	d.revoke(p)
	progress := &tracker{lease: lease}
	p.progress = progress
	if lease.Revoked != nil {
		d.jobs.Go(func() {
			select {
			case <-lease.Revoked:
				d.report(func() {
					if p.progress == progress {
						d.revoke(p)
					}
				})
			case <-d.running.Done():
			}
		})
	}
	return p
}

// revoke drops what was fetched under a partition's lease. What is parked stays,
// since the source was told that it is done.
func (d *Delivery) revoke(p *partition) {
	if p.progress == nil {
		return
	}
	p.progress = nil
	for w := range d.writes {
		for i := range w.parts {
			if part := &w.parts[i]; part.lane.partition == p && !part.lane.isParked() {
				part.void = true
				w.cancel()
			}
		}
	}
	for _, l := range p.lanes {
		d.window.free(weir.SizeOf(l.inWindow()))
		l.tail = nil
		if !l.isParked() {
			l.front, l.runs, l.take = nil, nil, 0
			d.forgive(l)
		}
		d.place(l)
	}
}

// forgive clears a lane's record, as when its first message is settled.
func (d *Delivery) forgive(l *lane) {
	if l.attempts > 0 {
		delete(d.lanes.troubled, l)
		l.trouble = trouble{}
	}
	l.company, l.skip = 0, false
}

// isStuck reports whether a lane fails on its own while the sink works for others.
func (d *Delivery) isStuck(l *lane) bool { return l.alone > 1 && d.pace.successes > l.successes }
