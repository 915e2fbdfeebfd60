package main

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/weirflow/weir/bench/internal/measure"
	"github.com/weirflow/weir/flow"
)

// A fanout is one producer publishing to asynchronous subscribers, each with a
// buffer of 256, which request so many at a time.
type fanout struct {
	items, request int64
	subscribers    int
}

func fanoutCase[T item](name string, target float64, w fanout) measure.Case {
	return measure.Case{
		Name: name, Unit: "ns/item", LowerIsBetter: true, Target: target,
		Weir: func(ctx context.Context) (float64, error) { return multicast[T](ctx, w) },
		Peers: append(w.javaPeers(sizeOf[T]()), measure.Peer{
			Name: "a channel a subscriber, no demand", Baseline: true,
			Trial: func(context.Context) (float64, error) { return channels[T](w) },
		}),
	}
}

type checker[T item] struct {
	tally
	subscription  flow.Subscription
	request, left int64
	err           error
	_             [64]byte // Subscribers do not share a cache line.
}

func (c *checker[T]) OnSubscribe(s flow.Subscription) {
	c.subscription, c.left = s, c.request
	s.Request(c.request)
}

func (c *checker[T]) OnNext(v T) {
	c.add(v[0])
	if c.left--; c.left == 0 {
		c.left = c.request
		c.subscription.Request(c.request)
	}
}

func (c *checker[T]) OnError(err error) { c.err = err }
func (c *checker[T]) OnComplete()       {}

func multicast[T item](ctx context.Context, w fanout) (float64, error) {
	start := time.Now()
	m, err := flow.NewMulticast[T](flow.MulticastConfig{})
	if err != nil {
		return 0, err
	}
	checkers := make([]checker[T], w.subscribers)
	for i := range checkers {
		checkers[i].request = w.request
		m.Subscribe(&checkers[i])
	}
	for i := range w.items {
		if err := m.Submit(ctx, itemAt[T](i)); err != nil {
			return 0, err
		}
	}
	m.Close()
	if err := m.Wait(ctx); err != nil {
		return 0, err
	}
	each := nanosecondsEach(start, w.items)
	for i := range checkers {
		err = errors.Join(err, checkers[i].err, checkers[i].check(w.items))
	}
	return each, err
}

func channels[T item](w fanout) (float64, error) {
	start := time.Now()
	var wg sync.WaitGroup
	outs := make([]chan T, w.subscribers)
	errs := make([]error, w.subscribers)
	for i := range outs {
		outs[i] = make(chan T, 256)
		wg.Go(func() {
			var t tally
			for v := range outs[i] {
				t.add(v[0])
			}
			errs[i] = t.check(w.items)
		})
	}
	for i := range w.items {
		for _, out := range outs {
			out <- itemAt[T](i)
		}
	}
	for _, out := range outs {
		close(out)
	}
	wg.Wait()
	return nanosecondsEach(start, w.items), errors.Join(errs...)
}
