package flowtest

import (
	"errors"
	"sync"
	"time"
	"weak"

	"github.com/weirflow/weir/flow"
)

// A subject is what is being checked, with its item types erased so that each
// rule is written once. It has the fields that its kind's rules use.
type subject struct {
	realTime   time.Duration
	publisher  func(n int64) publisher
	failed     func() publisher
	subscriber func(t *trial) subscriber
	processor  func() (subscriber, publisher)
}

// A publisher subscribes a probe. A nil probe stands for a nil subscriber.
type publisher func(p *probe)

// A subscriber's items are made from their index.
type subscriber = flow.Subscriber[int64]

var errUpstream = errors.New("flowtest: an error from upstream")

func (cfg PublisherConfig[T]) subject() subject {
	s := subject{realTime: cfg.RealTime, publisher: func(n int64) publisher { return erasePublisher(cfg.New(n)) }}
	if cfg.Failed != nil {
		s.failed = func() publisher { return erasePublisher(cfg.Failed()) }
	}
	return s
}

func (cfg SubscriberConfig[T]) subject() subject {
	return subject{realTime: cfg.RealTime, subscriber: func(*trial) subscriber { return indexed[T]{cfg.New(), cfg.Item} }}
}

func (cfg ProcessorConfig[In, Out]) subject() subject {
	processor := func() (subscriber, publisher) {
		p := cfg.New()
		return indexed[In]{p, cfg.Item}, erasePublisher(p)
	}
	fedBy := func(upstream flow.Publisher[int64]) publisher {
		in, out := processor()
		var connect sync.Once
		return func(p *probe) {
			out(p)
			connect.Do(func() { upstream.Subscribe(in) })
		}
	}
	return subject{
		realTime:  cfg.RealTime,
		processor: processor,
		publisher: func(n int64) publisher { return fedBy(Count(n)) },
		failed:    func() publisher { return fedBy(flow.Fail[int64](errUpstream)) },
		subscriber: func(t *trial) subscriber {
			in, out := processor()
			t.subscribe(out, nil).Request(flow.Unbounded)
			return in
		},
	}
}

// Count returns a publisher of 0, 1, ... n-1: an input for the operator to be checked.
func Count(n int64) flow.Publisher[int64] {
	return flow.FromSeq(func(yield func(int64) bool) {
		for i := range n {
			if !yield(i) {
				return
			}
		}
	})
}

func erasePublisher[T any](target flow.Publisher[T]) publisher {
	return func(p *probe) {
		if p == nil {
			target.Subscribe(nil)
			return
		}
		s := &typedProbe[T]{p}
		ref := weak.Make(s)
		p.referenced = func() bool { return ref.Value() != nil }
		target.Subscribe(s)
	}
}

type typedProbe[T any] struct{ *probe }

func (p *typedProbe[T]) OnNext(T) { p.next() }

type indexed[T any] struct {
	flow.Subscriber[T]
	item func(int64) T
}

func (s indexed[T]) OnNext(i int64) { s.Subscriber.OnNext(s.item(i)) }
