package deliver

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/weirflow/weir"
)

// startCommit commits the progress made since the last commit.
func (d *Delivery) startCommit(now time.Time) {
	if d.window.settled.Count == 0 && !d.untold || !d.commitIsDue(now) || d.committing {
		return
	}
	settled := d.window.settled
	d.window.settled, d.untold = weir.Size{}, false
	var all []weir.Progress
	for _, p := range d.partitions {
		t := p.progress
		progress := weir.Progress{Lease: p.advanced.Lease}
		switch {
		case t == nil:
			continue
		case !d.cfg.AtMostOnce && (t.changed || len(t.duplicates) > 0):
			progress = t.snapshot()
			d.noteLag(t)
		case len(t.duplicates) == 0 || !progress.Lease.Held():
			continue
		}
		progress.Duplicates, t.duplicates = t.duplicates, nil
		all = append(all, progress)
	}
	d.committing, d.commitDue = true, now.Add(commitEvery)
	d.jobs.Go(func() {
		if !d.commitAll(all) {
			return
		}
		d.report(func() {
			d.committing = false
			d.window.free(settled)
			for _, progress := range all {
				d.forgetParked(progress)
			}
		})
	})
}

// commitAll must be called without mu.
func (d *Delivery) commitAll(all []weir.Progress) (ok bool) {
	var commits sync.WaitGroup
	var failed atomic.Bool
	for _, progress := range all {
		commit := func() { failed.CompareAndSwap(false, !d.commit(progress)) }
		if progress.Lease.Lessor != nil && len(all) > 1 {
			commits.Go(commit)
		} else if !failed.Load() {
			commit()
		}
	}
	commits.Wait()
	return !failed.Load()
}

// commitInAdvance is how AtMostOnce commits. It must be called without mu.
func (d *Delivery) commitInAdvance(lease weir.Lease, next uint64) (ok bool) {
	return d.commit(weir.Progress{Lease: lease, Next: next})
}

// commit must be called without mu.
func (d *Delivery) commit(progress weir.Progress) (ok bool) {
	if d.cfg.AtMostOnce {
		// The fetching job commits too, and a report of duplicates must not take that back.
		if d.advancing.Take(d.finishing) != nil {
			return false
		}
		defer d.advancing.Release()
		d.mu.Lock()
		if p := d.partition(progress.Lease.Partition); len(progress.Duplicates) == 0 {
			p.advanced = progress
		} else {
			progress.Lease, progress.Next = p.advanced.Lease, p.advanced.Next
		}
		d.mu.Unlock()
	}
	return d.persist(d.finishing, committing, func() error {
		if !progress.Lease.Held() {
			return nil
		}
		return d.source.Commit(d.finishing, progress)
	})
}
