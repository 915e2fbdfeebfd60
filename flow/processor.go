package flow

import (
	"context"
	"sync/atomic"
)

// NewProcessor makes a [Processor] of a chain of operators, for code that wants
// a Subscriber at one end and a Publisher at the other. It takes one publisher
// and one subscriber, in either order. An error from upstream does not wait
// behind items for which there is no demand (rule 4.2).
func NewProcessor[In, Out any](chain func(Publisher[In]) Publisher[Out]) Processor[In, Out] {
	p := &processor[In, Out]{inlet: newInlet[In]()}
	p.out = chain(stage[In](func(ctx context.Context) feed[In] {
		if p.opened.Swap(true) {
			return open(ctx, invalid[In]("a processor's input can be subscribed to only once: share it with a Multicast"))
		}
		return p.open(ctx)
	}))
	return p
}

type processor[In, Out any] struct {
	*inlet[In]
	opened atomic.Bool
	out    Publisher[Out]
}

func (p *processor[In, Out]) Subscribe(subscriber Subscriber[Out]) {
	sub := newSubscription(p.failed, subscriber)
	serve(sub, subscriber, open(sub.ctx, p.out), func() {
		if !p.opened.Swap(true) {
			p.close() // The chain ended without reading its input.
		}
	})
}
