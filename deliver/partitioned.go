package deliver

import (
	"errors"
	"slices"
	"time"

	"github.com/weirflow/weir"
)

// Partitioned is what a source adds to [weir.Source] if it shares its partitions
// with other processes, through a server. A delivery finds it by a type assertion,
// so a wrapper of such a source must embed it.
//
// Such a source is committed to at most ten times a second, and for all its partitions
// at once: Commit is called concurrently. A crash can then repeat, besides the window,
// the work of the last fifth of a second.
type Partitioned interface {
	// Share is called once, before any Fetch. The source should keep any partition
	// from filling the window, unless that is zero. Writing reports whether the sink
	// is still at work on a partition, and must be called with no lock held.
	Share(window weir.Size, writing func(partition int32) bool)
	// Release says that so much of what was fetched under a lease is done.
	Release(lease weir.Lease, done weir.Size)
	// Expire revokes the leases whose time has run out. It is called just before each
	// write, since in a process that was frozen the write may come before any timer.
	Expire()
}

const commitEvery = 100 * time.Millisecond

var errRevoked = errors.New("the lease was revoked")

// share must be called without mu.
func (d *Delivery) share() {
	window := d.cfg.Window
	if d.cfg.AtMostOnce || d.cfg.ParkDir != "" && d.cfg.Order != InOrder {
		window = weir.Size{} // Parking makes the room, and it waits for the window to fill.
	}
	d.partitioned.Share(window, d.isWriting)
}

// isWriting must be called without mu.
func (d *Delivery) isWriting(number int32) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	for w := range d.writes {
		if slices.ContainsFunc(w.parts, func(p part) bool { return p.lane.partition.number == number }) {
			return true
		}
	}
	return false
}

// leasesHold reports whether a write may go ahead. It must be called without mu.
func (d *Delivery) leasesHold(w *write) bool {
	if d.partitioned != nil {
		d.partitioned.Expire()
	}
	for i := range w.parts {
		if !w.parts[i].lease.Held() {
			return false
		}
	}
	return true
}

// revokeLapsed acts on revocations without waiting for their own jobs to run.
func (d *Delivery) revokeLapsed() {
	for _, p := range d.partitions {
		if p.progress != nil && !p.progress.lease.Held() {
			d.revoke(p)
		}
	}
}

// commitIsDue spares a server the commits that would only make room. While they keep
// up, what is done leaves the window at once, and is committed with the next.
func (d *Delivery) commitIsDue(now time.Time) bool {
	if d.partitioned == nil || !now.Before(d.commitDue) || d.running.Err() != nil || d.exhausted {
		return true
	}
	if d.window.settled.Count > 0 {
		d.window.free(d.window.settled)
		d.window.settled, d.untold = weir.Size{}, true
	}
	d.wakeAt(d.commitDue)
	return false
}
