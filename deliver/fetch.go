package deliver

import (
	"context"
	"io"
	"slices"
	"strconv"
	"time"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/internal/await"
)

// A window measures the messages that are in memory or not yet committed.
type window struct {
	limit, used weir.Size
	// settled is the part of used that the next commit frees.
	settled weir.Size
	// freed has the fetching job look again for room.
	freed await.Nudge
	loan
}

func newWindow(cfg Config) window {
	return window{limit: cfg.Window, freed: await.NewNudge(), loan: loan{pool: cfg.Pool, reserve: costOf(cfg.Reserve)}}
}

func (w *window) free(size weir.Size) {
	w.used = w.used.Sub(size)
	w.repay(w.used)
	w.freed.Send()
}

// room returns how much may be fetched, unless it is too little to be worth it.
func (w *window) room() (weir.Size, bool) {
	room, most := w.limit.Sub(w.used), third(w.limit)
	room = weir.Size{Count: min(room.Count, most.Count), Bytes: min(room.Bytes, most.Bytes)}
	return room, 2*room.Count > most.Count && 2*room.Bytes > most.Bytes
}

// fetchAll is the job that keeps the window full.
func (d *Delivery) fetchAll() {
	for ended, shared := false, false; !ended; {
		var run weir.Run
		retry := false
		ok := d.persist(d.running, fetching, func() (err error) {
			if retry {
				// A source that waits in place of failing is well again, and has nothing to give.
				defer time.AfterFunc(slowWrite, func() { d.noteFailure(fetching, nil) }).Stop()
			}
			retry = true
			run, err = d.fetch()
			// A broken connection's error may wrap io.EOF too.
			if ended = err == io.EOF; ended { //nolint:errorlint // See above.
				return nil
			}
			return err
		})
		if ok && !shared && run.Lease.Lessor != nil {
			d.share(run.Lease.Lessor)
			shared = true
		}
		if !ok || !d.pass(run) {
			return
		}
		d.expect(nil)
	}
	d.report(func() { d.exhausted = true })
}

// fetch must be called without mu.
func (d *Delivery) fetch() (weir.Run, error) {
	for {
		limit, err := d.awaitRoom()
		if err != nil {
			return weir.Run{}, err
		}
		if d.cfg.Pool == nil {
			return d.source.Fetch(d.running, limit)
		}
		// A seek may have passed the messages that the loan was for.
		ctx, cancel := context.WithTimeout(d.running, longestWait)
		run, err := d.source.Fetch(ctx, limit)
		gaveUp := err != nil && ctx.Err() != nil
		cancel()
		d.expect(run.Messages)
		if !gaveUp {
			return run, err
		}
	}
}

// awaitRoom returns how much to fetch. It must be called without mu.
func (d *Delivery) awaitRoom() (weir.Size, error) {
	for paused := (pause{}); d.running.Err() == nil; {
		room, ok := d.roomWithin(d.cfg.Window)
		if ok && d.cfg.Pool != nil {
			// An idle delivery must not sit on a loan.
			next, err := d.source.(weir.Reader).Wait(d.running)
			if err != nil {
				return room, err
			}
			if !d.borrow(room, next, paused) {
				if room, ok = d.roomWithin(d.cfg.Reserve); ok && !d.overdraw(next) {
					continue
				}
			}
		}
		if ok {
			return room, nil
		}
		paused = d.cfg.Pool.pause()
		_ = d.window.freed.Wait(d.running) // The loop's condition has it.
	}
	return weir.Size{}, d.running.Err()
}

// roomWithin must be called without mu.
func (d *Delivery) roomWithin(limit weir.Size) (weir.Size, bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.window.limit = limit
	room, ok := d.window.room()
	return room, ok && len(d.lanes.inherited) == 0
}

// pass hands a run's messages to the lanes as they come due.
func (d *Delivery) pass(run weir.Run) (ok bool) {
	if d.cfg.Identify != nil {
		for i := range run.Messages {
			d.cfg.Identify(&run.Messages[i])
		}
	}
	for msgs := run.Messages; len(msgs) > 0 && run.Lease.Held(); {
		n := len(msgs)
		if d.cfg.Delay > 0 {
			select {
			case <-time.After(time.Until(msgs[0].Time.Add(d.cfg.Delay))):
			case <-run.Lease.Revoked:
				return true
			case <-d.running.Done():
				return false
			}
			now := time.Now()
			if early := slices.IndexFunc(msgs, func(m weir.Message) bool { return m.Time.Add(d.cfg.Delay).After(now) }); early >= 0 {
				n = max(early, 1)
			}
		}
		due := msgs[:n:n]
		msgs = msgs[n:]
		if d.cfg.AtMostOnce {
			// A lease that was revoked meanwhile may or may not have taken the commit.
			if ok := d.commitInAdvance(run.Lease, due[n-1].Offset+1); !ok || !run.Lease.Held() {
				return ok
			}
		}
		if d.cfg.Order != InOrder {
			// These finish out of turn, and one that lags must not pin its neighbours' memory.
			for i := range due {
				detach(&due[i])
			}
		}
		d.report(func() { d.accept(run.Lease, due) })
	}
	return true
}

// detach gives a message's key and body memory of their own.
func detach(m *weir.Message) {
	own, body := append(append(make([]byte, 0, len(m.Key)+len(m.Body)), m.Key...), m.Body...), len(m.Key)
	if m.Key != nil {
		m.Key = own[:body:body]
	}
	if m.Body != nil {
		m.Body = own[body:]
	}
}

// accept puts messages at the back of their lanes.
func (d *Delivery) accept(lease weir.Lease, msgs []weir.Message) {
	if d.cfg.AtMostOnce {
		lease.Revoked = nil // They are committed, so nobody else will be given them.
	}
	if !lease.Held() {
		return
	}
	p := d.partitionFor(lease)
	if !d.cfg.AtMostOnce {
		p.progress.fetch(msgs)
	}
	d.window.used = d.window.used.Add(weir.SizeOf(msgs))

	if d.cfg.Order == InOrder {
		d.extend(p.lane([]byte{streamLane}), msgs)
		return
	}
	var id []byte
	lanes := make([]*lane, len(msgs))
	for i := range msgs {
		if d.cfg.Order == ByKey {
			id = append(append(id[:0], keyLane), msgs[i].Key...)
		} else {
			id = strconv.AppendUint(append(id[:0], singleLane), msgs[i].Offset, 10)
		}
		lanes[i] = p.lane(id)
		lanes[i].arriving++
	}
	for i, l := range lanes {
		if l.arriving > 1 && !l.isParked() {
			l.front = slices.Grow(l.front, l.arriving)
		}
		l.arriving = 0
		d.extend(l, msgs[i:i+1])
	}
}

func (d *Delivery) extend(l *lane, msgs []weir.Message) {
	if l.held {
		d.park(l)
	}
	switch idle := len(l.front) == 0; {
	case l.isParked():
		l.tail = append(l.tail, msgs...)
		d.stores.unsaved[l] = struct{}{}
	case idle && l.kind() == streamLane:
		l.front = msgs
		d.place(l)
	case l.kind() == streamLane:
		l.runs = append(l.runs, msgs)
	case idle:
		l.front = append(l.front, msgs...)
		d.place(l)
	default:
		l.front = append(l.front, msgs...)
	}
}
