package deliver

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/weirflow/weir"
)

// Doubt is what keeps a migration or a changed API from turning a stream into
// dead letters. After a long run of rejections, further ones are not believed:
// the messages go to a quarantine lane, in order, and delivery goes on in rounds.
// A round tries the first quarantined message again, then later ones one by one.
//
// If the first goes through, the sink has been mended, and the quarantine is
// written before anything else. If later ones go through instead, the run was
// of bad messages, and what the sink rejects again is believed.
//
// A later message that goes through may only have found the sink mended. Unless in AnyOrder,
// the quarantined messages of its key are believed all the same: see [overtakers].
//
// A lane that is parked, or that could be held, keeps its rejected message instead.
type doubt struct {
	state doubtState
	line  line // quarantine lanes that are due
	// score rises with rejections and falls much faster with successes.
	score     int
	probes    int  // left in this round
	succeeded bool // the last answer was a success
	final     bool // the quarantine is being released as bad
	cause     error
}

type doubtState uint8

const (
	trusting doubtState = iota
	doubting
	releasing
)

const (
	probesPerRound = 1000
	// successWeight is how many rejections one success makes up for.
	successWeight = 20
)

// countProbe counts a write against the round. A later message is tried only just after a
// rejection, since one that fails in another way may have been stored.
func (d *Delivery) countProbe(w *write, v verdict, keyless bool) {
	switch q := &d.doubt; {
	case q.state != doubting || v.succeeded:
	case v.failure != nil && mayHaveEffect(v.failure):
		q.probes = 0
	case v.rejected && w.parts[0].lane.kind() == quarantineLane:
		q.probes = probesPerRound
	case keyless && d.cfg.Order != AnyOrder:
		// If the sink is mended during the round, all the quarantine is overtaken. So the
		// round gets only a tenth of the time between rounds.
		q.probes = max(q.probes-1-int(10*probesPerRound*time.Since(w.began)/d.cfg.Backoff.Max), 0)
	default:
		q.probes--
	}
}

func (q *doubt) lastCause() error { return cmp.Or(q.cause, errors.New("as in the last run")) }

// noteWritten notes that the sink has taken messages of a lane.
func (d *Delivery) noteWritten(l *lane, msgs []weir.Message) {
	q, end := &d.doubt, msgs[len(msgs)-1].Offset+1
	l.rejectedAt, l.believed = 0, false
	if l.partition.progress != nil {
		l.partition.progress.written = max(l.partition.progress.written, end)
	}
	q.score = max(q.score-successWeight*len(msgs), 0)
	if q.state != doubting {
		return
	}
	q.succeeded, q.probes = true, -1
	if l.kind() == quarantineLane {
		q.state, q.score, q.final = releasing, 0, false
	}
}

func (d *Delivery) chooseInDoubt() *line {
	q := &d.doubt
	if q.line.peek() != nil {
		return &q.line
	}
	later := firstOccupied(&d.lanes.ready, &d.lanes.suspect, &d.lanes.stuck)
	if later == nil {
		q.probes = 0 // What arrives later waits for the next round, so as not to overtake.
	}
	if q.probes > 0 || len(d.quarantines()) == 0 {
		return later
	}
	return nil
}

func (d *Delivery) quarantines() (lanes []*lane) {
	for _, p := range d.partitions {
		if l := p.lanes[string(quarantineLane)]; l != nil {
			lanes = append(lanes, l)
		}
	}
	return lanes
}

func (d *Delivery) noteRejected(l *lane) { l.rejectedAt = cmp.Or(l.rejectedAt, d.pace.successes+1) }

// reject acts on a rejection, and reports whether the message has left its lane.
// It was passed if the same write may have stored a later message of that lane, and
// must not then be kept, to be written one day over that one.
func (d *Delivery) reject(l *lane, m weir.Message, cause error, attempts int, passed bool) (gone bool) {
	q, quarantined := &d.doubt, l.kind() == quarantineLane
	q.cause = cause
	if !quarantined {
		q.succeeded = false
	}
	d.noteRejected(l)
	// A bad key's messages come in a run only because the good keys have gone ahead.
	overtaken := !quarantined && d.pace.successes >= l.rejectedAt && l.partition.progress != nil && m.Offset < l.partition.progress.written
	exempt := overtaken || passed && (quarantined || l.isParked()) || l.believed || d.cfg.RejectRun < 0 || d.cfg.AtMostOnce || quarantined && q.state == releasing && q.final
	if !exempt && q.score >= d.cfg.RejectRun && q.state != doubting {
		q.state, q.probes, q.succeeded = doubting, 0, false
	}
	if !exempt && (!quarantined || q.state != doubting) {
		q.score = min(q.score+1, d.cfg.RejectRun)
	}
	switch {
	case d.cfg.DeadLetters == nil && !d.cfg.AtMostOnce:
		d.stop(fmt.Errorf("deliver: the message at offset %d was %w; set Config.DeadLetters to go on past it", m.Offset, cause))
		return false
	case q.state != doubting, passed:
		d.giveUp(l, m, cause, attempts)
	case quarantined, l.isParked(), d.cfg.HoldKeys:
		return false
	default:
		// Parking it frees the window for later messages, and tells the next run of the doubt.
		quarantine := l.partition.lane([]byte{quarantineLane})
		d.extend(quarantine, []weir.Message{m})
		d.park(quarantine)
	}
	return true
}

// reviewDoubt moves on from what the last write showed.
func (d *Delivery) reviewDoubt() {
	switch q, later := &d.doubt, firstOccupied(&d.lanes.ready, &d.lanes.suspect); {
	case q.state != doubting || !q.succeeded:
	case q.probes < 0 && len(d.quarantines()) > 0:
		// Before more overtake it, see whether the sink has just been mended.
		q.probes = 0
		d.hurryQuarantines()
	case q.score == 0, later == nil, weir.IsRejected(later.peek().cause):
		// There is evidence enough, or no more to be had.
		d.believeRejections()
	}
}

// endRelease trusts the sink again once the quarantine is gone, however it went.
func (d *Delivery) endRelease() {
	if d.doubt.state == releasing && len(d.quarantines()) == 0 {
		d.doubt.state = trusting
	}
}

func (d *Delivery) believeRejections() {
	d.doubt.state, d.doubt.score, d.doubt.final = releasing, 0, true
	for l := range d.lanes.troubled {
		if weir.IsRejected(l.cause) {
			l.believed, l.due = true, time.Time{}
			d.place(l)
		}
	}
	d.hurryQuarantines()
}

func (d *Delivery) hurryQuarantines() {
	for _, l := range d.quarantines() {
		l.due = time.Time{}
		d.place(l)
	}
}
