package deliver

import (
	"slices"
	"time"

	"github.com/weirflow/weir"
)

const (
	// maxParkedLanes bounds the memory that parking takes.
	maxParkedLanes = 20_000
	// saveEvery lets a parked lane's arrivals share a write to disk, unless the window is full.
	saveEvery = 100 * time.Millisecond
	// hungAfter is how long parking waits for a write, which will most likely empty its lanes.
	hungAfter = time.Second
	// saveEveryWhenFull keeps each write's end from searching every lane for one that fits.
	saveEveryWhenFull = time.Second
)

// stores is the work waiting for the dead letters and the parking store. One job
// does it at a time, letters first, so that the store never hears that a message
// is done before its letter is safe.
type stores struct {
	busy       bool
	full       bool               // the last attempt to park found no room, and none has been made since
	letters    []letter           // not yet known to be stored
	unsaved    map[*lane]struct{} // have messages to park
	unmarked   map[*lane]struct{} // have finished parked messages, or a change of held
	notes      notes
	unnoted    bool // the store has not been given the latest notes
	saveDue    time.Time
	savedEpoch int // the pace's, at the last save

	parked     weir.Size // in the store, or being given to it
	lanes      int       // that are parked
	lost       uint64    // records that repairs have given up
	duplicates uint64    // as in the notes last stored
	loaded     weir.Size // copies in the fronts of parked lanes
}

func newStores() stores {
	return stores{unsaved: map[*lane]struct{}{}, unmarked: map[*lane]struct{}{}}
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
	if d.running.Err() == nil || s.unnoted {
		changes = append(changes, d.saves(now)...)
	}
	if d.running.Err() == nil {
		changes = append(changes, d.loads()...)
	}
	letters, notes, duplicates := slices.Clip(s.letters), d.takeNotes(), s.notes.Duplicates
	if len(letters)+len(changes)+len(notes) == 0 {
		return
	}
	s.busy = true
	d.jobs.Go(func() {
		buried := d.bury(letters)
		ok := buried == len(letters) &&
			d.persist(d.finishing, storing, func() error { return d.parking.apply(d.finishing, changes, notes) }) &&
			d.persist(d.finishing, storing, func() error { return d.parking.compact(d.finishing) }) &&
			d.persist(d.finishing, storing, func() error { return d.parking.load(changes, d.cfg.fetchLimit()) })
		d.report(func() {
			d.counts.Dead += uint64(buried)
			s.letters = slices.Clone(s.letters[buried:])
			if ok {
				s.duplicates = duplicates
				d.stored(letters, changes)
			}
		})
	})
}

// takeNotes returns a record of the notes, if they have changed.
func (d *Delivery) takeNotes() (records []weir.Message) {
	s := &d.stores
	if s.unnoted && d.cfg.ParkDir != "" {
		clear(s.notes.Overtakers)
		for _, l := range d.quarantines() {
			s.notes.Overtakers[l.partition.number] = l.overtakers
		}
		records = append(records, packNotes(s.notes))
	}
	s.unnoted = false
	return records
}

// saves takes from the lanes what there is room to park.
func (d *Delivery) saves(now time.Time) (changes []change) {
	s := &d.stores
	s.full = s.full && len(s.unsaved) > 0
	if len(s.unsaved) == 0 || d.pace.isDown() && !d.mayLookFurther() {
		return nil
	}
	if _, room := d.window.room(); (room || s.full) && now.Before(s.saveDue) {
		d.wakeAt(s.saveDue)
		return nil
	}
	s.saveDue, s.savedEpoch, s.full = now.Add(saveEvery), d.pace.epoch, false
	for l := range s.unsaved {
		wasParked := l.isParked()
		if taken := d.shelve(l, now); len(taken) > 0 {
			kept := d.keep(l.partition, taken)
			if !wasParked {
				l.kept = slices.Clone(kept[:min(len(kept), len(l.front))])
			}
			changes = append(changes, change{lane: l, shelf: shelfOf(l), add: taken, kept: kept, progress: l.partition.progress})
		}
	}
	if s.full {
		s.saveDue = now.Add(saveEveryWhenFull)
	}
	return changes
}

// shelve takes as many of a lane's messages out of the window as the store has room for.
func (d *Delivery) shelve(l *lane, now time.Time) []weir.Message {
	s, waiting := &d.stores, l.inWindow()
	writing := 0 // of those waiting
	switch {
	case len(waiting) == 0:
		delete(s.unsaved, l)
		return nil
	case l.isParked():
		if l.unfinished() == 0 && !l.held {
			return nil // It has caught up, and is about to leave the store.
		}
	case s.lanes >= maxParkedLanes:
		s.full = true
		return nil
	case l.writing > 0 && now.Sub(l.began) < hungAfter:
		d.wakeAt(l.began.Add(hungAfter))
		return nil
	case l.writing > 0 && !s.loaded.Within(d.cfg.fetchLimit()):
		return nil
	default:
		writing = l.writing
	}

	n, parked := 0, s.parked
	for ; n < len(waiting); n++ {
		more := parked.Add(weir.SizeOf(waiting[n : n+1]))
		if parkedBytes(more) > d.cfg.ParkBytes {
			s.full = true
			break
		}
		parked = more
	}
	if n < max(writing, 1) {
		return nil
	}
	if n == len(waiting) {
		delete(s.unsaved, l)
	}
	if !l.isParked() {
		// A write may hang until its timeout, so what is in one stays as the loaded copy.
		l.front = slices.Clone(waiting[:writing])
		s.lanes, s.loaded = s.lanes+1, s.loaded.Add(weir.SizeOf(l.front))
		d.lanes.unschedule(l)
	}
	s.parked, l.shelved, l.tail = parked, l.shelved+n, slices.Clone(waiting[n:])
	return waiting[:n]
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
			l.front, l.kept, s.loaded = c.loaded, c.kept, s.loaded.Add(weir.SizeOf(c.loaded))
		}
		if c.finished.Count == 0 {
			continue
		}
		s.parked, l.finished, s.full = s.parked.Sub(c.finished), l.finished.Sub(c.finished), false
		l.shelved -= c.finished.Count
		if !l.isParked() {
			s.lanes--
			l.front, l.tail = l.tail, nil
			delete(s.unsaved, l)
			if l.held {
				d.park(l)
			}
		}
	}
	for _, c := range changes {
		d.place(c.lane)
	}
}

func shelfOf(l *lane) shelfID { return shelfID{l.partition.number, l.id} }
