package deliver

import (
	"cmp"
	"context"
	"fmt"
	"runtime/debug"
	"time"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/limit"
)

// A write is one call of the sink: the first messages of one or more lanes.
type write struct {
	msgs    []weir.Message
	parts   []part
	size    weir.Size
	permit  limit.Permit
	lessor  weir.Lessor
	cancel  context.CancelFunc
	began   time.Time
	epoch   int  // the pace's, when it began
	suspect bool // it has lanes that have failed before
	stuck   bool // it retries a stuck lane, and teaches the limiter nothing
}

type part struct {
	lane  *lane
	count int
	lease weir.Lease // zero if the lane is parked
	void  bool       // its lease was revoked
}

// startWrites starts as many writes as the pace allows.
func (d *Delivery) startWrites(now time.Time) {
	for d.pace.allows(len(d.writes)) {
		from, most, stuck := d.choose(now)
		if from == nil {
			return
		}
		if wait := d.pace.delay(now, min(most.Count, d.window.used.Count+d.stores.loaded.Count)); wait > 0 {
			d.wakeAt(now.Add(wait))
			return
		}
		var permit limit.Permit
		// A stuck lane may hang until its timeout, and must not do so with the only permit.
		if !stuck || len(d.writes) > 0 || d.pace.concurrency.Stats().Limit > 1 {
			var err error
			if permit, err = d.pace.concurrency.TryAcquire(); err != nil {
				return
			}
		}
		if d.pace.isDown() && d.pace.failures%2 == 1 {
			from.promoteNewest() // The oldest may be the start of a long run of stuck ones.
		}
		w := d.gather(from, most, now)
		w.permit, w.lessor, w.began, w.epoch, w.stuck = permit, d.lessor, now, d.pace.epoch, stuck
		d.pace.begin(w)
		var ctx context.Context
		ctx, w.cancel = context.WithTimeout(d.finishing, d.cfg.Timeout)
		d.writes[w] = struct{}{}
		d.jobs.Go(func() {
			err, held := errRevoked, w.leasesHold()
			if held {
				err = call(ctx, d.sink, w.msgs)
			}
			w.cancel()
			d.report(func() {
				if !held {
					d.revokeLapsed()
				}
				d.finish(w, err)
			})
		})
	}
}

// choose returns the line to take the next write from, if there should be one.
func (d *Delivery) choose(now time.Time) (from *line, most weir.Size, stuck bool) {
	s, one := &d.lanes, weir.Size{Count: 1}
	down := d.pace.isDown()
	switch {
	case len(d.writes) > 0 && (down || d.doubt.state != trusting):
		// A quarantine has messages of any key, so it too is written alone.
		return nil, one, false
	case d.doubt.state == doubting:
		return d.chooseInDoubt(), one, false
	case d.doubt.state == releasing && down:
		return firstOccupied(&d.doubt.line), one, false
	case d.doubt.state == releasing:
		return firstOccupied(&d.doubt.line), d.pace.batch, false
	case down:
		// The best probe is the smallest write of the least suspect lane.
		return firstOccupied(&s.ready, &s.suspect, &s.stuck), one, false
	}
	if len(s.troubled) == 0 {
		d.pace.mended = 0
	}
	if s.stuck.peek() != nil && d.pace.stuckWrites <= d.pace.mended {
		if !now.Before(d.pace.stuckDue) {
			return &s.stuck, d.pace.batch, true
		}
		d.wakeAt(d.pace.stuckDue)
	}
	// Narrowing comes first, since it frees the lanes that were only bystanders.
	return firstOccupied(&s.suspect, &s.ready), d.pace.batch, false
}

func firstOccupied(lines ...*line) *line {
	for _, q := range lines {
		if q.peek() != nil {
			return q
		}
	}
	return nil
}

// gather takes lanes off a line until a write is full.
func (d *Delivery) gather(from *line, most weir.Size, now time.Time) *write {
	first := from.peek()
	w := &write{suspect: first.failures > 0}
	company := cmp.Or(first.company, most.Count)
	for l := first; l != nil && len(w.parts) < company; l = from.peek() {
		// A parked lane may be slow, and should delay only its like.
		if l.company > 0 && l.company <= len(w.parts) || l.isParked() != first.isParked() {
			break
		}
		l.topUp(most.Count)
		take := min(len(l.front), cmp.Or(l.take, most.Count))
		if d.cfg.HoldKeys {
			take = 1
		}
		take = l.overtakers.before(l.front[:take])
		n := 0
		for ; n < take; n++ {
			size := w.size.Add(weir.Size{Count: 1, Bytes: l.front[n].Bytes()})
			if w.size.Count > 0 && !size.Within(most) {
				break
			}
			w.size = size
		}
		if n == 0 {
			break
		}
		l.writing, l.began, company = n, now, min(company, cmp.Or(l.company, company))
		d.lanes.unschedule(l)
		w.parts = append(w.parts, part{lane: l, count: n, lease: l.lease()})
	}

	if len(w.parts) == 1 {
		w.msgs = first.front[:w.size.Count:w.size.Count]
		return w
	}
	w.msgs = make([]weir.Message, 0, w.size.Count)
	for _, p := range w.parts {
		w.msgs = append(w.msgs, p.lane.front[:p.count]...)
	}
	return w
}

// call writes to a sink, for which a panic is one more way to fail.
func call(ctx context.Context, sink weir.Sink, msgs []weir.Message) (err error) {
	defer catch(&err)
	return sink.Write(ctx, msgs)
}

func catch(err *error) {
	if value := recover(); value != nil {
		*err = &PanicError{Value: fmt.Sprint(value), Stack: debug.Stack()}
	}
}

// A PanicError is the result of a write that panicked.
type PanicError struct {
	Value string
	Stack []byte
}

func (e *PanicError) Error() string { return "panic: " + e.Value }
