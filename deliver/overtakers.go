package deliver

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/weirflow/weir"
)

// overtakers has, by the hash of each key that has gone past a quarantine, the offset that
// it has reached. What it left there is given up on: to write that now would put an old
// value over a newer one.
type overtakers map[uint64]uint64

// before returns how many of msgs come before the first that has been overtaken.
func (o overtakers) before(msgs []weir.Message) int {
	if len(o) > 0 {
		if i := slices.IndexFunc(msgs, func(m weir.Message) bool { return m.Offset < o[xxhash.Sum64(m.Key)] }); i >= 0 {
			return i
		}
	}
	return len(msgs)
}

// mayHaveEffect reports whether the sink may have stored a message with that outcome.
func mayHaveEffect(outcome error) bool {
	_, busy := weir.RetryAfter(outcome)
	return !busy && !weir.IsRejected(outcome) && !slices.ContainsFunc(
		[]error{weir.ErrDuplicate, weir.ErrNotTried, weir.ErrTooLarge, errRevoked}, func(err error) bool { return errors.Is(outcome, err) })
}

// noteOvertakers looks at a write that has ended, with an outcome for each message or err for all.
func (d *Delivery) noteOvertakers(w *write, outcomes weir.Outcomes, err error) {
	if d.doubt.state == trusting || d.cfg.Order == AnyOrder {
		return
	}
	at := 0
	for _, p := range w.parts {
		quarantine := p.lane.partition.lanes[string(quarantineLane)]
		for i := at; i < at+p.count && quarantine != nil && quarantine != p.lane; i++ {
			if outcomes != nil {
				err = outcomes[i]
			}
			if mayHaveEffect(err) {
				d.overtake(quarantine, &w.msgs[i])
			}
		}
		at += p.count
	}
}

func (d *Delivery) overtake(quarantine *lane, by *weir.Message) {
	if quarantine.overtakers == nil {
		quarantine.overtakers = overtakers{}
	}
	key := xxhash.Sum64(by.Key)
	quarantine.overtakers[key] = max(quarantine.overtakers[key], by.Offset+1)
	// The next run must know, and must not fetch what was kept as if it were new.
	d.stores.unnoted, d.stores.saveDue = true, time.Time{}
	d.place(quarantine)
}

// buryOvertaken gives up on a lane's first messages for as long as they have been overtaken.
func (d *Delivery) buryOvertaken(l *lane) {
	for l.writing == 0 && len(l.front) > 0 && l.overtakers.before(l.front[:1]) == 0 {
		cause := fmt.Errorf("a later message of its key has gone past it, after a run of rejections such as: %w", d.doubt.lastCause())
		d.giveUp(l, l.front[0], cause, max(l.attempts, 1))
		l.dropFirst(1)
		d.forgive(l)
	}
}
