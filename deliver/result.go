package deliver

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/weirflow/weir"
)

// finish acts on the result of a write.
func (d *Delivery) finish(w *write, err error) {
	delete(d.writes, w)
	outcomes, err := interpret(err, len(w.msgs))
	abandoned := d.finishing.Err() != nil || errors.Is(err, errRevoked) || err != nil && slices.ContainsFunc(w.parts, func(p part) bool { return p.void })
	if errors.Is(err, weir.ErrClosed) {
		d.stop(err)
		abandoned = true
	}

	d.noteOvertakers(w, outcomes, err)
	v, keyless := verdict{err: err}, len(w.msgs[0].Key) == 0
	at := 0
	for _, p := range w.parts {
		p.lane.writing = 0
		switch {
		case p.void:
		case err == nil:
			d.succeed(p)
			v.succeeded = true
		case outcomes != nil:
			d.sortOut(p.lane, outcomes[at:at+p.count], abandoned, &v)
		case !abandoned:
			d.narrow(p, len(w.parts), &v)
		}
		at += p.count
	}
	if abandoned {
		v = verdict{}
	}
	d.countProbe(w, v, keyless)
	d.pace.end(w, v, len(d.writes))
	if v.failure != nil {
		d.counts.Retries++
	}
	for _, p := range w.parts {
		d.considerParking(p.lane)
		d.place(p.lane)
	}
	d.reviewDoubt()
}

// interpret returns a write's outcome for each message, if it has one, and its
// result as a whole.
func interpret(err error, count int) (weir.Outcomes, error) {
	outcomes, each := errors.AsType[weir.Outcomes](err)
	if each && len(outcomes) != count {
		outcomes, err = nil, fmt.Errorf("the sink gave %d outcomes for %d messages", len(outcomes), count)
	} else if each && count == 1 {
		outcomes, err = nil, outcomes[0]
	}
	tried := func(outcome error) bool { return !errors.Is(outcome, weir.ErrNotTried) }
	if outcomes != nil && !slices.ContainsFunc(outcomes, tried) || outcomes == nil && !tried(err) {
		outcomes, err = nil, errors.New("the sink tried none of the messages") // It must not be asked again at once.
	}
	switch {
	case count > 1 || err == nil:
		return outcomes, err
	case errors.Is(err, weir.ErrTooLarge) && !weir.IsRejected(err):
		return weir.Outcomes{weir.Reject(err)}, err
	}
	return weir.Outcomes{err}, err
}

// A verdict is what a write showed about the sink.
type verdict struct {
	err error // as the sink returned it
	// succeeded is set if any message was written, and rejected if any was turned down.
	succeeded, rejected bool
	// failure is an error that says nothing against the messages. It is excused
	// if only lanes that are known to be stuck had it.
	failure error
	excused bool
	due     time.Time // for all the lanes that failed together
}

func (d *Delivery) succeed(p part) {
	l := p.lane
	d.counts.Delivered += uint64(p.count)
	d.noteWritten(l, l.front[:p.count])
	d.settle(l, l.front[:p.count])
	l.dropFirst(p.count)
	d.forgive(l)
	if l.take *= 2; l.take >= d.cfg.Batch.Count {
		l.take = 0
	}
}

// settle accounts for messages that a lane is done with.
func (d *Delivery) settle(l *lane, msgs []weir.Message) {
	if !l.isParked() {
		d.markDone(l.partition.progress, msgs)
		return
	}
	size := weir.SizeOf(msgs)
	l.finished = l.finished.Add(size)
	d.stores.loaded = d.stores.loaded.Sub(size)
	d.stores.unmarked[l] = struct{}{}
}

// markDone makes fetched messages part of the next commit.
func (d *Delivery) markDone(progress *tracker, msgs []weir.Message) {
	for i := range msgs {
		progress.finish(msgs[i].Offset)
	}
	size := weir.SizeOf(msgs)
	d.window.settled = d.window.settled.Add(size)
	if d.lessor != nil {
		d.lessor.Release(progress.lease, size)
	}
}

// sortOut acts on the outcome of each of a lane's first messages.
func (d *Delivery) sortOut(l *lane, outcomes weir.Outcomes, abandoned bool, v *verdict) {
	var (
		kept     []weir.Message
		failure  error
		attempts = l.attempts + 1
		excused  = l.busy
		taken    = lastTaken(outcomes)
	)
	for i, outcome := range outcomes {
		m := l.front[i : i+1]
		_, busy := weir.RetryAfter(outcome)
		switch duplicate := errors.Is(outcome, weir.ErrDuplicate); {
		case len(kept) > 0 && l.isParked():
			// The store knows only how many of a lane's messages are done, not which.
			kept = append(kept, m[0])
		case outcome == nil, duplicate:
			if duplicate {
				d.countDuplicate(l, m[0].Offset)
			} else {
				d.counts.Delivered++
			}
			d.noteWritten(l, m)
			d.settle(l, m)
			v.succeeded = true
		case abandoned, errors.Is(outcome, weir.ErrNotTried):
			kept = append(kept, m[0])
		case weir.IsRejected(outcome):
			v.rejected = true
			if !d.reject(l, m[0], outcome, attempts, i < taken) {
				kept, failure = append(kept, m[0]), cmp.Or(failure, outcome)
			}
		case !busy && (d.cfg.AtMostOnce || len(kept) == 0 && d.cfg.MaxAttempts > 0 && attempts-excused >= d.cfg.MaxAttempts):
			v.blame(outcome, false)
			d.giveUp(l, m[0], outcome, attempts)
		default:
			kept = append(kept, m[0])
			if failure == nil || longerWait(outcome, failure) {
				failure = outcome
			}
		}
		if len(kept) == 0 {
			attempts, excused = 1, 0
		}
	}

	settled := len(outcomes) - len(kept)
	copy(l.front[settled:], kept)
	l.dropFirst(settled)
	if settled > 0 {
		d.forgive(l)
		l.take = min(2*l.take, len(outcomes)*2)
	}
	if failure != nil {
		l.company, l.take = 1, 1
		d.fail(l, failure, true, v)
	}
}

// lastTaken returns the place of the last message that the sink may have stored, or -1.
func lastTaken(outcomes weir.Outcomes) int {
	for i, outcome := range slices.Backward(outcomes) {
		if mayHaveEffect(outcome) {
			return i
		}
	}
	return -1
}

func longerWait(a, b error) bool {
	first, _ := weir.RetryAfter(a)
	second, _ := weir.RetryAfter(b)
	return first > second
}

// narrow acts on a failure of a whole write of several messages. Halving finds
// one culprit among n in about log(n) rounds, and keeps each lane's order.
func (d *Delivery) narrow(p part, lanes int, v *verdict) {
	l := p.lane
	_, busy := weir.RetryAfter(v.err)
	switch refused := weir.IsRejected(v.err); {
	case refused:
		v.rejected = true
		l.attempts++
		d.noteRejected(l)
	case errors.Is(v.err, weir.ErrTooLarge):
		return // The pace makes the next batch smaller.
	case d.cfg.AtMostOnce && !busy:
		d.sortOut(l, slices.Repeat(weir.Outcomes{v.err}, p.count), false, v)
		return
	case lanes > 1 && timedOut(v.err):
		// Each round of halving would cost the bystanders another timeout.
		d.fail(l, v.err, false, v)
		l.company = 1
		return
	default:
		d.fail(l, v.err, lanes == 1, v)
		// Most failures pass, so the first retry is the same write again.
		if l.failures == 1 {
			l.company, l.take = lanes, p.count
			return
		}
		if lanes > 1 && !busy {
			l.due = time.Time{} // If the sink is down, the pace will say so.
		}
	}
	l.company = (lanes + 1) / 2
	if lanes == 1 {
		l.take = (p.count + 1) / 2
	}
}

// fail records a failure against a lane, and has it back off.
func (d *Delivery) fail(l *lane, err error, alone bool, v *verdict) {
	now := time.Now()
	if l.failures == 0 {
		l.successes = d.pace.successes
		l.first = &Blocker{ID: l.front[0].ID, Offset: l.front[0].Offset, Key: bytes.Clone(l.front[0].Key), Since: now}
	}
	l.attempts++
	l.failures++
	l.cause = err
	if _, busy := weir.RetryAfter(err); busy {
		l.busy++
	}
	if alone {
		l.alone++
		d.lanes.troubled[l] = struct{}{}
		l.due = now.Add(d.cfg.Backoff.Delay(l.alone, err))
	} else {
		if v.due.IsZero() {
			v.due = now.Add(d.cfg.Backoff.Delay(1, err))
		}
		l.due = v.due
	}
	if !weir.IsRejected(err) {
		v.blame(err, d.isStuck(l))
	}
}

func (v *verdict) blame(err error, excused bool) {
	v.excused = excused && (v.failure == nil || v.excused)
	if v.failure == nil || longerWait(err, v.failure) {
		v.failure = err
	}
}

func timedOut(err error) bool { return errors.Is(err, context.DeadlineExceeded) }
