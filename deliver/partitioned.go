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
// Such a source is committed to at most ten times a second, unless the window needs
// the room, and for all its partitions at once: Commit is called concurrently.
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

// commitIsDue spares a server the commits that nothing is waiting for.
func (d *Delivery) commitIsDue(now time.Time) bool {
	if d.partitioned == nil || !now.Before(d.commitDue) || d.running.Err() != nil || d.exhausted {
		return true
	}
	most, after := d.cfg.fetchLimit(), d.window
	after.used = after.used.Sub(after.settled)
	_, hasRoom := d.window.room(most)
	if _, wouldHave := after.room(most); wouldHave && !hasRoom || d.window.settled.Count >= most.Count || d.window.settled.Bytes >= most.Bytes {
		return true
	}
	d.wakeAt(d.commitDue)
	return false
}
