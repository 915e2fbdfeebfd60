package deliver

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"time"

	"github.com/weirflow/weir"
)

// A State sums up how a delivery is doing.
type State string

// The states, from best to worst.
const (
	OK State = "ok"
	// Busy means that some messages are waiting on the sink: it has asked for a
	// pause, a write is taking long, or a key is stuck or held.
	Busy State = "busy"
	// Down means that nothing is getting through.
	Down State = "down"
)

// slowWrite is how long a write runs before the state says so.
const slowWrite = 2 * time.Second

// Counts are of messages, but for Retries, and start at zero with each delivery.
type Counts struct {
	Delivered, Duplicates, Dead uint64
	// Lost were given up on under AtMostOnce, with no dead letters to go to.
	Lost uint64
	// Retries counts the attempts that failed.
	Retries uint64
}

// Stats is a snapshot of a delivery.
type Stats struct {
	State State
	// Cause is why the state is not OK.
	Cause error
	Counts
	// InFlight is what has been fetched and not yet committed.
	InFlight weir.Size
	// Parked is what waits in the parking store.
	Parked weir.Size
	// ParkedLost is the most messages that [journal.Repair] can have cost that store in
	// all its life. The source was told that they are done.
	ParkedLost uint64
	// ParkedDuplicates counts those among the messages that the store has had in all its
	// life. The source is told of the others, and no message is in both counts, or in one twice.
	ParkedDuplicates uint64
	// Blocker is nil unless some message is failing on its own. An outage has one too,
	// so BlockerSuspected says whether the fault may be the message's.
	Blocker          *Blocker
	BlockerSuspected bool
	// StuckKeys fail while others succeed, and HeldKeys wait behind dead letters.
	StuckKeys, HeldKeys int
	// Concurrency and Batch are the limits that have been found.
	Concurrency, Batch int
	// Rate is the most messages a second that it will write, or zero if it has no limit.
	Rate float64
	// WriteSeconds has every call of the sink that has ended, well or not.
	WriteSeconds weir.Histogram
}

// An activity is something other than a write that can fail.
type activity int

const (
	burying activity = iota
	storing
	fetching
	committing
	activities
)

var activityNames = [activities]string{"store a dead letter", "park messages", "fetch", "commit"}

// noteFailure must be called without mu. A nil err ends the failure.
func (d *Delivery) noteFailure(doing activity, err error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.failing[doing] = nil
	if err != nil {
		d.counts.Retries++
		d.failing[doing] = fmt.Errorf("%s: %w", activityNames[doing], err)
	}
}

// Stats returns a snapshot.
func (d *Delivery) Stats() Stats {
	d.mu.Lock()
	defer d.mu.Unlock()
	s := Stats{
		State: OK, Counts: d.counts, InFlight: d.window.used, Parked: d.stores.parked,
		ParkedLost: d.stores.lost, ParkedDuplicates: d.stores.duplicates,
		Blocker: blockerOf(d.oldestTroubled()), Concurrency: d.pace.concurrency.Stats().Limit, Batch: d.pace.batch.Count,
		Rate: d.pace.rateLimit(), WriteSeconds: d.pace.seconds,
	}
	// Each finding overrides those before it, unless it is the milder.
	find := func(state State, cause error) {
		if state == Down || s.State != Down {
			s.State, s.Cause = state, cause
		}
	}
	judge := func(err error) {
		if _, busy := weir.RetryAfter(err); busy {
			find(Busy, err)
		} else if err != nil {
			find(Down, err)
		}
	}

	var (
		firstHeld string
		failing   int  // lanes
		moving    bool // some lane has nothing against it, and so will make room
	)
	for l := range d.allLanes {
		switch {
		case l.held:
			s.HeldKeys, firstHeld = s.HeldKeys+1, min(cmp.Or(firstHeld, l.id), l.id)
		case !d.isStuck(l):
			moving = moving || len(l.front)+l.unfinished() > 0
		case l.kind() != quarantineLane:
			s.StuckKeys++
		}
		if l.failures > 0 {
			failing++
		}
	}
	if s.Blocker != nil {
		s.BlockerSuspected = s.StuckKeys > 0 && !d.pace.isDown() || failing == 1 && mayBeTheMessage(s.Blocker.Cause)
	}
	if s.HeldKeys > 0 {
		find(Busy, fmt.Errorf("keys held behind dead letters: %d, such as %q", s.HeldKeys, firstHeld[1:]))
	}
	for w := range d.writes {
		if took := time.Since(w.began); took >= slowWrite {
			find(Busy, fmt.Errorf("a write has taken %v so far", took.Round(time.Second)))
		}
	}
	if s.StuckKeys > 0 {
		find(Busy, s.Blocker.Cause)
	}
	if d.stores.full && d.windowIsFull() && !moving && s.Cause != nil {
		find(Down, fmt.Errorf("the store of parked messages is full: %w", s.Cause))
	}
	if s.HeldKeys == 0 || !d.onlyHeldRemain() {
		judge(d.pace.cause)
	}
	if d.doubt.state == doubting {
		find(Down, fmt.Errorf("nearly every message is being rejected, so they are kept until some get through: %w", d.doubt.lastCause()))
	}
	for _, err := range d.failing {
		judge(err)
	}
	return s
}

// mayBeTheMessage is false where the sink asked for a pause, or never saw the message.
func mayBeTheMessage(err error) bool {
	_, busy := weir.RetryAfter(err)
	_, file := errors.AsType[*fs.PathError](err)
	op, network := errors.AsType[*net.OpError](err)
	return !busy && !file && (!network || op.Op != "dial")
}
