package flow

import (
	"context"
	"io"
	"sync"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/internal/await"
)

// A Delivery is a run of messages that is not committed until it is done.
//
// Operators may filter or replace its Messages, and reorder deliveries. One that
// [Filter], [Sample] or a dropping [Buffer] discards is done, unless it reached
// them through a [Multicast], a channel or a Subscriber, and so may be shared.
//
// Whoever else drops a delivery, or a value that holds one, must call Done.
// Otherwise nothing after it in its partition is committed, and all of that is
// delivered again after a restart.
type Delivery struct {
	weir.Run
	debt *debt
}

// FromSource publishes the runs of src, each within limit, and completes at
// [io.EOF]. It commits nothing until [Delivery.Done] is called, and does not
// retry: the deliver package has the full path from a source to a sink. A run is
// published once, so a later subscription goes on from where the last stopped.
//
// Call it once for a source. Several subscribers share the runs between them.
func FromSource(src weir.Source, limit weir.Size) Publisher[Delivery] {
	if limit.Count <= 0 || limit.Bytes <= 0 {
		return invalid[Delivery]("FromSource: the limit is %+v: Count and Bytes must be positive", limit)
	}
	// One ledger serves every subscription, so that a second cannot commit past what the first left undone.
	l := &ledger{source: src, fetching: make(await.Turn, 1), committing: make(await.Turn, 1), accounts: map[int32]*account{}}
	return source(func(ctx context.Context, emit func(Delivery) error) error {
		for {
			d, err := l.fetch(ctx, limit)
			if err == io.EOF { //nolint:errorlint // A wrapped EOF is a broken connection, not the end.
				return nil
			}
			if err != nil {
				return err
			}
			if err := forward(ctx, emit, d); err != nil {
				return err
			}
		}
	})
}

// ToSink writes each delivery to sink and, once it is durable, marks it done.
// It skips a delivery whose lease has been revoked, and stops at the first error.
//
// For messages that have no source to tell, pass sink.Write to [ForEach].
func ToSink(ctx context.Context, p Publisher[Delivery], sink weir.Sink) error {
	return ForEach(ctx, p, func(ctx context.Context, d Delivery) error {
		if !d.Lease.Held() {
			return nil
		}
		if len(d.Messages) > 0 {
			if err := sink.Write(ctx, d.Messages); err != nil {
				return err
			}
		}
		return d.Done(ctx)
	})
}

// Done says that every message of the delivery has been handled, and commits as
// far as its partition's deliveries are done without a gap. If it fails, it may
// be called again.
func (d Delivery) Done(ctx context.Context) error {
	if d.debt == nil {
		return nil
	}
	a := d.debt.account
	// Held across the commit, so that an older position cannot land after a newer one.
	if err := a.ledger.committing.Take(ctx); err != nil {
		return err
	}
	defer a.ledger.committing.Release()
	a.ledger.settle(d.debt)
	if !a.uncommitted {
		return nil
	}
	err := a.ledger.source.Commit(ctx, weir.Progress{Lease: a.lease, Next: a.next})
	a.uncommitted = err != nil
	return err
}

// A ledger turns deliveries done in any order into commits in order.
type ledger struct {
	source               weir.Source
	fetching, committing await.Turn

	mu       sync.Mutex // Covers accounts, and the debts in them.
	accounts map[int32]*account
}

// An account is the progress under one lease.
type account struct {
	ledger *ledger
	lease  weir.Lease
	newest *debt

	// Covered by ledger.committing.
	next        uint64
	uncommitted bool
}

// A debt is a run that has been fetched. Debts point only to newer ones, so
// those behind a discarded delivery are garbage rather than a leak.
type debt struct {
	account *account
	end     uint64
	newer   *debt
	holder  *custody // The furthest upstream of those that hold it.
	done    bool
	due     bool // Every older debt is done.
}

// moveTo takes d out of each custody upstream of holder, or of all if that is nil.
func (d *debt) moveTo(holder *custody) {
	d.holder.add(-1, holder)
	d.holder = holder
}

func (l *ledger) fetch(ctx context.Context, limit weir.Size) (Delivery, error) {
	if err := l.fetching.Take(ctx); err != nil {
		return Delivery{}, err
	}
	defer l.fetching.Release()
	run, err := l.source.Fetch(ctx, limit)
	if err != nil || len(run.Messages) == 0 {
		return Delivery{Run: run}, err
	}

	l.mu.Lock()
	defer l.mu.Unlock()
	a := l.accounts[run.Lease.Partition]
	if a == nil || a.lease != run.Lease {
		a = &account{ledger: l, lease: run.Lease}
		l.accounts[run.Lease.Partition] = a
	}
	d := &debt{account: a, end: run.Messages[len(run.Messages)-1].Offset + 1, due: a.newest == nil, holder: custodyOf(ctx)}
	d.holder.add(1, nil)
	if !d.due {
		a.newest.newer = d
	}
	a.newest = d
	return Delivery{Run: run, debt: d}, nil
}

// settle marks d done, and advances its account over the debts that this clears.
func (l *ledger) settle(d *debt) {
	l.mu.Lock()
	defer l.mu.Unlock()
	d.done = true
	d.moveTo(nil)
	for a := d.account; d.due && d.done; {
		a.next, a.uncommitted = d.end, true
		newer := d.newer
		d.due, d.newer = false, nil
		if newer == nil {
			a.newest = nil
			return
		}
		newer.due = true
		d = newer
	}
}
