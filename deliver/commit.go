package deliver

import "github.com/weirflow/weir"

// startCommit commits the progress made since the last commit.
func (d *Delivery) startCommit() {
	if d.committing || d.window.settled.Count == 0 && !d.untold {
		return
	}
	settled := d.window.settled
	d.window.settled, d.untold = weir.Size{}, false
	var all []weir.Progress
	for _, p := range d.partitions {
		if p.progress != nil && (p.progress.changed || p.duplicates > 0) && !d.cfg.AtMostOnce {
			progress := p.progress.snapshot()
			d.noteOvertakers(p.progress)
			progress.Duplicates, p.duplicates = p.duplicates, 0
			all = append(all, progress)
		}
	}
	d.committing = true
	d.jobs.Go(func() {
		for _, progress := range all {
			if !d.commit(progress) {
				return
			}
		}
		d.report(func() {
			d.committing = false
			d.window.free(settled)
		})
	})
}

// commitInAdvance is how AtMostOnce commits. It must be called without mu.
func (d *Delivery) commitInAdvance(lease weir.Lease, next uint64) (ok bool) {
	progress := weir.Progress{Lease: lease, Next: next}
	d.mu.Lock()
	p := d.partition(lease.Partition)
	progress.Duplicates, p.duplicates = p.duplicates, 0
	d.mu.Unlock()
	return d.commit(progress)
}

// commit must be called without mu.
func (d *Delivery) commit(progress weir.Progress) (ok bool) {
	return d.persist(d.finishing, committing, func() error {
		if !progress.Lease.Held() {
			return nil
		}
		return d.source.Commit(d.finishing, progress)
	})
}
