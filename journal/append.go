package journal

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"sync/atomic"
	"time"

	"github.com/weirflow/weir"
)

// retryAfter is the hint in the journal's busy errors.
const retryAfter = time.Second

var errBehind = errors.New("earlier appends are still being written")

// pending is an append on its way to the disk.
type pending struct {
	messages iter.Seq2[weir.Message, error]
	keyed    bool          // it has a producer
	entry    producerEntry // its counts and offset are used with or without one
	size     int64         // at most this much on disk
	held     bool          // it has had to wait for room
	follows  bool          // another of the same call
	gauge    *gauge        // that measured it, until it arrives

	// The committer takes claimed to use messages, and Append takes it to give
	// up. Whoever loses leaves the other alone.
	claimed atomic.Bool
	done    chan struct{}
	receipt weir.Receipt
	err     error
}

// Append stores batch whole or not at all, and returns once it is synced.
//
// When there is no room it does as [Config.Overflow] says; if that is to wait
// and ctx ends first, it returns a [weir.BusyError] and has stored nothing. Once
// writing has begun Append waits for the result, whatever becomes of ctx.
func (j *Journal) Append(ctx context.Context, batch weir.Batch) (weir.Receipt, error) {
	if batch.Messages == nil {
		batch.Messages = weir.BatchOf().Messages
	}
	if batch.Scope != "" {
		return j.appendEach(ctx, batch)
	}
	p, err := j.prepare(batch)
	if err != nil {
		return weir.Receipt{}, err
	}
	j.submit(ctx, p)
	return p.receipt, p.err
}

// appendEach stores a batch's messages as appends of their own, which share syncs. One is
// stored after an earlier one has failed only if that was by an I/O error.
func (j *Journal) appendEach(ctx context.Context, batch weir.Batch) (receipt weir.Receipt, _ error) {
	each, err := batch.Split()
	all := make([]*pending, 0, len(each))
	for i, one := range each {
		var p *pending
		if p, err = j.prepare(one); err != nil {
			break
		}
		p.follows, all = i > 0, append(all, p)
	}
	j.submit(ctx, all...)
	for _, p := range all {
		if p.err != nil && !errors.Is(p.err, weir.ErrConflict) {
			return receipt, p.err
		}
		receipt.Stored, receipt.Dropped = receipt.Stored+1-p.receipt.Dropped, receipt.Dropped+p.receipt.Dropped
	}
	return receipt, err
}

func (j *Journal) prepare(batch weir.Batch) (*pending, error) {
	p := &pending{messages: batch.Messages, keyed: batch.Producer != "", done: make(chan struct{})}
	if p.keyed {
		p.entry = producerEntry{ID: producerIDOf(batch.Producer), Sequence: batch.Sequence}
	}
	p.gauge = gauges.Get().(*gauge)
	if err := p.gauge.measure(p); err != nil {
		return nil, err
	}
	p.entry.Digest = p.gauge.hash.Sum64() ^ batch.Fingerprint
	if p.size+segmentHeaderSize > j.cfg.MaxBytes {
		return nil, fmt.Errorf("%w: the batch takes %d bytes and the buffer holds %d", weir.ErrTooLarge, p.size, j.cfg.MaxBytes)
	}
	return p, nil
}

// submit hands appends to the committer, and returns once each has its result.
func (j *Journal) submit(ctx context.Context, appends ...*pending) {
	j.mu.Lock()
	for _, p := range appends {
		j.arrive(p)
	}
	j.mu.Unlock()

	// The last gives up first, so that none overtakes one that has given up.
	for _, p := range slices.Backward(appends) {
		select {
		case <-p.done:
		case <-ctx.Done():
			if p.claim() {
				p.finish(weir.Receipt{}, j.gaveUp(context.Cause(ctx)))
				j.wake.Send() // Those behind it may fit.
			}
			<-p.done
		}
	}
}

// arrive needs mu.
func (j *Journal) arrive(p *pending) {
	if j.closed {
		p.answer(weir.Receipt{}, weir.ErrClosed)
		return
	}
	j.arrivals = append(j.arrivals, p)
	j.sizes.Add(&p.gauge.sizes)
	gauges.Put(p.gauge)
	if j.quorum == 0 {
		j.wake.Send()
	} else if len(j.arrivals) == j.quorum {
		j.quorate <- struct{}{}
	}
}

func (j *Journal) gaveUp(cause error) error {
	j.mu.Lock()
	defer j.mu.Unlock()
	// Senders read this, so the context's error is wrapped without its text.
	return weir.Busy(retryAfter, fmt.Errorf("%w%.0w", cmp.Or(j.blocked, errBehind), cause))
}

// thin keeps one message in every sampleEvery, counting on from seen.
func (p *pending) thin(seen uint64) error {
	all, total := p.messages, p.entry.Stored
	p.messages = func(yield func(weir.Message, error) bool) {
		n := seen
		for m, err := range all {
			if (err != nil || n%sampleEvery == 0) && !yield(m, err) {
				return
			}
			n++
		}
	}
	g := gauges.Get().(*gauge)
	defer gauges.Put(g)
	err := g.measure(p)
	p.entry.Dropped = total - p.entry.Stored
	return err
}

func (p *pending) dropAll() {
	p.entry.Stored, p.entry.Dropped, p.size = 0, p.entry.Stored+p.entry.Dropped, 0
}

func (p *pending) claim() bool { return p.claimed.CompareAndSwap(false, true) }

// finish answers an append that has been claimed.
func (p *pending) finish(receipt weir.Receipt, err error) {
	p.receipt, p.err = receipt, err
	close(p.done)
}

// answer finishes an append unless its caller has given up.
func (p *pending) answer(receipt weir.Receipt, err error) {
	if p.claim() {
		p.finish(receipt, err)
	}
}
