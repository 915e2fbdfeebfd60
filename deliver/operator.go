package deliver

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/weirflow/weir"
)

// A Blocker is the message that has been failing for longest, with all that must
// come after it waiting behind it.
type Blocker struct {
	ID       weir.ID
	Offset   uint64
	Key      []byte
	Attempts int
	Since    time.Time
	Cause    error
}

func (d *Delivery) oldestTroubled() (oldest *lane) {
	for l := range d.lanes.troubled {
		if oldest == nil || cmp.Or(l.first.Since.Compare(oldest.first.Since), cmp.Compare(l.first.Offset, oldest.first.Offset)) < 0 {
			oldest = l
		}
	}
	return oldest
}

func blockerOf(l *lane) *Blocker {
	if l == nil {
		return nil
	}
	b := *l.first
	b.Attempts, b.Cause = l.attempts, l.cause
	return &b
}

// Skip makes a dead letter of [Stats.Blocker], unless a write that it is in
// succeeds first. If a run of rejections is being treated as an outage, it has
// them all believed.
func (d *Delivery) Skip() (blocker *Blocker, err error) {
	if d.cfg.DeadLetters == nil {
		return nil, errors.New("deliver: Skip needs Config.DeadLetters")
	}
	d.update(func() {
		l := d.oldestTroubled()
		blocker = blockerOf(l)
		switch {
		case l == nil:
			err = errors.New("no message is blocking delivery")
		case weir.IsRejected(l.cause) && d.doubt.state == doubting:
			d.believeRejections()
		default:
			l.skip = true
			d.place(l)
		}
	})
	return blocker, err
}

func (d *Delivery) skipFirst(l *lane) {
	d.giveUp(l, l.front[0], fmt.Errorf("skipped after: %w", l.cause), l.attempts)
	l.dropFirst(1)
	d.forgive(l)
	d.pace.failures, d.pace.cause = 0, nil // The sink deserves a fresh hearing.
	d.considerParking(l)
	d.place(l)
}
