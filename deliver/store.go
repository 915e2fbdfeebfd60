package deliver

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/weirflow/weir"
)

const (
	// maxParkedLanes bounds the memory that parking takes.
	maxParkedLanes = 20_000
	// saveEvery lets a parked lane's arrivals share a write to disk, unless the window is full.
	saveEvery = 100 * time.Millisecond
)

// stores is the work waiting for the dead letters and the parking store. One job
// does it at a time, letters first, so that the store never hears that a message
// is done before its letter is safe.
type stores struct {
	busy       bool
	full       bool // the last attempt to park found no room
	letters    []letter
	unsaved    map[*lane]struct{} // have messages to park
	unmarked   map[*lane]struct{} // have finished parked messages, or a change of held
	saveDue    time.Time
	savedEpoch int // the pace's, at the last save

	parked weir.Size // in the store, or being given to it
	lanes  int       // that are parked
	loaded weir.Size // copies in the fronts of parked lanes
}

func newStores() stores {
	return stores{unsaved: map[*lane]struct{}{}, unmarked: map[*lane]struct{}{}}
}

type letter struct {
	DeadLetter
	progress *tracker // nil if the message was parked
}

// giveUp makes a message a dead letter, or with nowhere to put it, which only
// AtMostOnce allows, a loss. The caller takes it out of the lane.
func (d *Delivery) giveUp(l *lane, m weir.Message, cause error, attempts int) {
	if d.cfg.DeadLetters == nil {
		d.counts.Lost++
		d.settle(l, []weir.Message{m})
		return
	}
	next := letter{DeadLetter{Message: m, Sink: d.cfg.Name, Error: cause.Error(), Attempts: attempts}, l.partition.progress}
	if l.isParked() {
		next.progress = nil
		d.settle(l, []weir.Message{m})
	}
	d.stores.letters = append(d.stores.letters, next)
	if d.cfg.HoldKeys && l.id[0] == keyLane {
		d.hold(l, true)
	}
}

func (d *Delivery) hold(l *lane, held bool) {
	l.held = held
	d.stores.unmarked[l] = struct{}{}
}

// considerParking is called when a lane comes out of a write.
func (d *Delivery) considerParking(l *lane) {
	if l.held || l.alone > 2 && d.isStuck(l) {
		d.park(l)
	}
	// Keeping a copy spares a read at each retry, but must leave room for others to load.
	if l.isParked() && (l.held || l.alone > 0) && len(l.front) > 0 {
		keep := 1
		if double := d.stores.loaded.Add(d.stores.loaded); l.held || len(l.front) == 1 && !double.Within(d.cfg.fetchLimit()) {
			keep = 0
		}
		d.stores.loaded = d.stores.loaded.Sub(weir.SizeOf(l.front[keep:]))
		l.front = slices.Clone(l.front[:keep])
	}
}

func (d *Delivery) park(l *lane) {
	if d.cfg.ParkDir != "" && !d.cfg.AtMostOnce && l.id[0] != streamLane && !l.isParked() {
		d.stores.unsaved[l] = struct{}{}
	}
}

// relievePressure parks the lanes that have filled the window, when that is all
// that keeps other messages from being tried.
func (d *Delivery) relievePressure() {
	if d.cfg.ParkDir == "" || d.stores.busy || !d.windowIsFull() {
		return
	}
	if d.pace.isDown() {
		// Or is it? The whole window may be of stuck keys, with good ones behind.
		if d.mayLookFurther() {
			for l := range d.allLanes {
				d.park(l)
			}
		}
		return
	}
	for l := range d.lanes.troubled {
		if l.id[0] == quarantineLane {
			d.park(l)
		}
	}
	if d.lanes.ready.peek() != nil || d.pace.cause != nil || d.doubt.state != trusting {
		return
	}
	for _, p := range d.partitions {
		// Slow lanes show in how many messages have overtaken them.
		if p.progress == nil || p.progress.overtakers < d.window.used.Count {
			continue
		}
		for _, l := range p.lanes {
			if 2*len(l.front)*len(p.lanes) > d.window.used.Count {
				d.park(l)
			}
		}
		p.progress.overtakers = 0
	}
}

// mayLookFurther lets a sink that seems to be down have a window parked for each
// probe, so that a real outage does not have the whole backlog copied.
func (d *Delivery) mayLookFurther() bool {
	const patience = 2 * downAfter
	return d.pace.failures > patience && d.pace.epoch != d.stores.savedEpoch
}

func (d *Delivery) windowIsFull() bool {
	_, room := d.window.room(d.cfg.fetchLimit())
	return !room && d.window.settled.Count == 0 && !d.committing
}

// startStoring starts the store job, if there is work for it.
func (d *Delivery) startStoring(now time.Time) {
	s := &d.stores
	if s.busy {
		return
	}
	var changes []change
	for l := range s.unmarked {
		changes = append(changes, change{lane: l, shelf: shelfOf(l), marks: true, finished: l.finished, held: l.held})
	}
	clear(s.unmarked)
	if d.running.Err() == nil {
		changes = append(changes, d.saves(now)...)
		changes = append(changes, d.loads()...)
	}
	letters := s.letters
	if len(letters) == 0 && len(changes) == 0 {
		return
	}
	s.letters, s.busy = nil, true
	d.jobs.Go(func() {
		ok := d.bury(letters) &&
			d.persist(d.finishing, storing, func() error { return d.parking.apply(d.finishing, changes) }) &&
			d.persist(d.finishing, storing, func() error { return d.parking.load(changes, d.cfg.fetchLimit()) })
		if ok {
			d.report(func() { d.stored(letters, changes) })
		}
	})
}

// saves takes from the lanes what there is room to park.
func (d *Delivery) saves(now time.Time) (changes []change) {
	s := &d.stores
	if s.full = s.full && len(s.unsaved) > 0; len(s.unsaved) == 0 || d.pace.isDown() && !d.mayLookFurther() {
		return nil
	}
	if _, room := d.window.room(d.cfg.fetchLimit()); room && now.Before(s.saveDue) {
		d.wakeAt(s.saveDue)
		return nil
	}
	s.saveDue, s.savedEpoch = now.Add(saveEvery), d.pace.epoch
	s.full = false
	for l := range s.unsaved {
		waiting := l.tail
		if !l.isParked() {
			if l.writing {
				continue
			}
			if s.lanes >= maxParkedLanes {
				s.full = true
				continue
			}
			waiting = l.front
		}
		n := 0
		for ; n < len(waiting); n++ {
			size := s.parked.Add(weir.SizeOf(waiting[n : n+1]))
			if parkedBytes(size) > d.cfg.ParkBytes {
				s.full = true
				break
			}
			s.parked = size
		}
		if n == len(waiting) {
			delete(s.unsaved, l)
		}
		if n == 0 {
			continue
		}
		if !l.isParked() {
			s.lanes++
			l.front = nil
			d.lanes.unschedule(l)
		}
		l.shelved, l.tail = l.shelved+n, slices.Clone(waiting[n:])
		changes = append(changes, change{lane: l, shelf: shelfOf(l), add: waiting[:n], progress: l.partition.progress})
	}
	return changes
}

// loads asks for the next messages of the parked lanes that are due.
func (d *Delivery) loads() (changes []change) {
	limit := d.cfg.fetchLimit()
	var hungry []*lane
	if d.doubt.state != trusting {
		// Other lanes may be holding all the room while they wait for these.
		hungry = slices.DeleteFunc(d.quarantines(), func(l *lane) bool { return len(l.front) > 0 || l.unfinished() == 0 })
	}
	for _, l := range hungry {
		d.lanes.unschedule(l)
	}
	for l := d.lanes.hungry.peek(); l != nil && len(hungry) < limit.Count && d.stores.loaded.Within(limit); l = d.lanes.hungry.peek() {
		hungry = append(hungry, l)
		d.lanes.unschedule(l)
	}
	for _, l := range hungry {
		want := l.unfinished()
		if l.alone > 0 {
			want = 1
		}
		changes = append(changes, change{lane: l, shelf: shelfOf(l), want: want})
	}
	return changes
}

// stored acts on the end of a store job.
func (d *Delivery) stored(letters []letter, changes []change) {
	s := &d.stores
	s.busy = false
	d.counts.Dead += uint64(len(letters))
	for _, l := range letters {
		if l.progress != nil {
			d.markDone(l.progress, []weir.Message{l.Message})
		}
	}
	for _, c := range changes {
		l := c.lane
		if len(c.add) > 0 {
			d.markDone(c.progress, c.add)
		}
		if len(c.loaded) > 0 {
			l.front, s.loaded = c.loaded, s.loaded.Add(weir.SizeOf(c.loaded))
		}
		if c.finished.Count == 0 {
			continue
		}
		s.parked, l.finished = s.parked.Sub(c.finished), l.finished.Sub(c.finished)
		if l.shelved -= c.finished.Count; !l.isParked() {
			s.lanes--
			l.front, l.tail = l.tail, nil
			if delete(s.unsaved, l); l.held {
				d.park(l)
			}
		}
	}
	for _, c := range changes {
		if c.lane.partition.lanes[c.lane.id] == c.lane {
			d.place(c.lane)
		}
	}
	d.reviewDoubt()
}

// restoreParked makes lanes of what an earlier run left in the store.
func (d *Delivery) restoreParked() {
	byAge := func(a, b shelfID) int { return cmp.Compare(d.parking.shelves[a].From, d.parking.shelves[b].From) }
	for _, id := range slices.SortedFunc(maps.Keys(d.parking.shelves), byAge) {
		shelf, l := d.parking.shelves[id], d.partition(id.partition).lane([]byte(id.lane))
		l.shelved, l.held = int(shelf.Count), shelf.Held && d.cfg.HoldKeys
		if d.stores.parked = d.stores.parked.Add(shelf.size()); l.isParked() {
			d.stores.lanes++
		}
		if l.id[0] == quarantineLane {
			d.doubt.state, d.doubt.score = doubting, max(d.cfg.RejectRun, 0)
		}
		d.place(l)
	}
}

func shelfOf(l *lane) shelfID { return shelfID{l.partition.number, l.id} }
