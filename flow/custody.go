package flow

import (
	"context"
	"sync/atomic"
)

// A custody follows the deliveries that are fetched upstream of an operator, in
// its own subscription. The operator answers for those alone: one that came
// through a Multicast or a channel may be on its way to someone else too.
//
// A subscription's context travels upstream, so it is what tells a source whose
// custody its deliveries are in.
type custody struct {
	outer *custody     // That of the next operator downstream to have one.
	held  atomic.Int64 // Deliveries that are not done, and have not been passed on.
}

type custodyKey struct{}

func custodyOf(ctx context.Context) *custody {
	c, _ := ctx.Value(custodyKey{}).(*custody)
	return c
}

// withCustody returns a custody of whatever is opened with the returned context.
func withCustody(ctx context.Context) (context.Context, *custody) {
	c := &custody{outer: custodyOf(ctx)}
	return context.WithValue(ctx, custodyKey{}, c), c
}

// add changes the count of c, and of each custody downstream of it short of end.
func (c *custody) add(n int64, end *custody) {
	for ; c != end; c = c.outer {
		c.held.Add(n)
	}
}

// release passes d on, and reports whether it was in c's custody.
func (c *custody) release(d Delivery) bool {
	if d.debt == nil {
		return false
	}
	l := d.debt.account.ledger
	l.mu.Lock()
	defer l.mu.Unlock()
	for holder := d.debt.holder; holder != nil; holder = holder.outer {
		if holder == c {
			d.debt.moveTo(c.outer)
			return true
		}
	}
	return false
}

// asDelivery returns item if it is a Delivery. Asserting on its address keeps it off the heap.
func asDelivery[T any](item T) (Delivery, bool) {
	if d, ok := any(&item).(*Delivery); ok {
		return *d, true
	}
	return Delivery{}, false
}

// discarding is for an operator that drops items because its user chose to. It
// returns the context to open upstream with, and what to call for each such item.
func discarding[T any](ctx context.Context) (upstream context.Context, discard func(T) error) {
	ctx, c := withCustody(ctx)
	return ctx, func(item T) error {
		if d, ok := asDelivery(item); ok && c.release(d) {
			return d.Done(ctx)
		}
		return nil
	}
}
