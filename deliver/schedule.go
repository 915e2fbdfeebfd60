package deliver

import (
	"cmp"
	"container/heap"
	"slices"
	"time"
)

// A schedule holds the lanes that have something to write. An entry is valid
// only while its ticket is the lane's, so moving a lane needs no search.
type schedule struct {
	ready    line // have not failed
	suspect  line // have failed, but it is not known whose fault that was
	stuck    line
	hungry   line // parked, with nothing loaded
	sleeping sleepers
	troubled map[*lane]struct{} // have failed alone
	// inherited were parked under another order or key. Nothing is fetched until they are
	// done, since a new message could not tell which of them it must wait for.
	inherited map[*lane]struct{}
	tickets   uint64
}

func newSchedule() schedule {
	return schedule{troubled: map[*lane]struct{}{}, inherited: map[*lane]struct{}{}}
}

type entry struct {
	lane   *lane
	ticket uint64
}

func (e entry) valid() bool { return e.ticket == e.lane.ticket }

// A line is lanes in order of arrival.
type line struct {
	entries []entry
	next    int
}

func (q *line) push(e entry) {
	if q.next > len(q.entries)/2 {
		q.entries, q.next = slices.Delete(q.entries, 0, q.next), 0
	}
	q.entries = append(q.entries, e)
}

// peek returns the first lane, or nil. Changing its ticket takes it out.
func (q *line) peek() *lane {
	for ; q.next < len(q.entries); q.next++ {
		if e := q.entries[q.next]; e.valid() {
			return e.lane
		}
		q.entries[q.next] = entry{}
	}
	return nil
}

// promoteNewest puts first the lane whose next message was the last to be fetched.
func (q *line) promoteNewest() {
	first := &q.entries[q.next]
	for i := q.next + 1; i < len(q.entries); i++ {
		if e := &q.entries[i]; e.valid() && e.lane.front[0].Offset > first.lane.front[0].Offset {
			*first, *e = *e, *first
		}
	}
}

type sleeper struct {
	entry
	due time.Time
}

// sleepers is a heap. Those due together wake in the order that they fell asleep.
type sleepers struct{ all []sleeper }

func (s *sleepers) Len() int      { return len(s.all) }
func (s *sleepers) Swap(i, j int) { s.all[i], s.all[j] = s.all[j], s.all[i] }
func (s *sleepers) Push(x any)    { s.all = append(s.all, x.(sleeper)) }

func (s *sleepers) Less(i, j int) bool {
	return cmp.Or(s.all[i].due.Compare(s.all[j].due), cmp.Compare(s.all[i].ticket, s.all[j].ticket)) < 0
}

func (s *sleepers) Pop() any {
	last := s.all[len(s.all)-1]
	s.all = slices.Delete(s.all, len(s.all)-1, len(s.all))
	return last
}

// unschedule invalidates a lane's entry, and returns the next one that it may have.
func (s *schedule) unschedule(l *lane) entry {
	s.tickets++
	l.ticket = s.tickets
	return entry{l, l.ticket}
}

// place puts a lane where its state says that it belongs.
func (d *Delivery) place(l *lane) {
	s := &d.lanes
	d.buryOvertaken(l)
	switch e := s.unschedule(l); {
	case l.writing > 0, l.held:
	case len(l.front) == 0 && !l.isParked():
		d.retire(l)
	case len(l.front) == 0 && l.unfinished() == 0:
		// The store has yet to hear of it.
	case !l.skip && !l.due.IsZero() && l.due.After(time.Now()):
		heap.Push(&s.sleeping, sleeper{e, l.due})
	case len(l.front) == 0:
		s.hungry.push(e)
	case l.skip:
		d.skipFirst(l)
	case l.kind() == quarantineLane:
		d.doubt.line.push(e)
	case d.isStuck(l):
		s.stuck.push(e)
	case l.company > 0:
		s.suspect.push(e)
	default:
		s.ready.push(e)
	}
}

// retire forgets an empty lane, once the store has heard all about it.
func (d *Delivery) retire(l *lane) {
	if _, unmarked := d.stores.unmarked[l]; unmarked || l.partition.lanes[l.id] != l {
		return
	}
	delete(l.partition.lanes, l.id)
	if len(d.lanes.inherited) > 0 {
		delete(d.lanes.inherited, l)
		d.window.freed.Send()
	}
}

func (d *Delivery) wakeLanes(now time.Time) {
	for s := &d.lanes.sleeping; s.Len() > 0; {
		first := s.all[0]
		if first.valid() && first.due.After(now) {
			d.wakeAt(first.due)
			return
		}
		heap.Pop(s)
		if first.valid() {
			d.place(first.lane)
		}
	}
}
