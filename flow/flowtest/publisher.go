package flowtest

import (
	"runtime"
	"sync"

	"github.com/weirflow/weir/flow"
)

// long is more items than the buffers of most publishers hold.
const long = 600

func sendsOnlyWhatIsRequested(t *trial) {
	p := t.subscribe(t.publisher(long), nil)
	p.expectSilence("before any request", func() {})
	var total int64
	for _, n := range []int64{1, 2, 300} {
		total += n
		p.Request(n)
		p.expectItems(total)
		t.settle()
	}
}

// endsAfter returns the check that streams of these lengths complete under a greater demand.
func endsAfter(lengths ...int64) func(*trial) {
	return func(t *trial) {
		for _, n := range lengths {
			p := t.subscribe(t.publisher(n), nil)
			p.Request(n + 1)
			p.expectCompletion(n)
		}
	}
}

func signalsSerially(t *trial) {
	p := t.subscribe(t.publisher(long), nil)
	var requesters sync.WaitGroup
	var serial sync.Mutex // Rule 2.7 is the subscriber's side of the bargain.
	for range 4 {
		requesters.Go(func() {
			for range long/4 + 1 {
				serial.Lock()
				p.Request(1)
				serial.Unlock()
			}
		})
	}
	p.expectCompletion(long)
	requesters.Wait()
}

func signalsFailure(t *trial) {
	if t.failed != nil {
		t.subscribe(t.failed(), nil).expectFailure()
	}
}

// afterTheEnd returns the check that fn draws no signal from a terminated subscription.
func afterTheEnd(fn func(*probe)) func(*trial) {
	return func(t *trial) {
		p := t.subscribe(t.publisher(2), nil)
		p.Request(3)
		p.expectCompletion(2)
		p.expectSilence("after OnComplete", func() { fn(p) })
		if t.failed != nil {
			p := t.subscribe(t.failed(), nil)
			p.expectFailure()
			p.expectSilence("after OnError", func() { fn(p) })
		}
	}
}

// afterCancel returns the check that fn draws no signal from a cancelled subscription.
func afterCancel(fn func(*probe)) func(*trial) {
	return func(t *trial) {
		p := t.subscribe(t.publisher(long), nil)
		p.Request(1)
		p.expectItems(1)
		p.expectSilence("after Cancel", func() {
			p.Cancel()
			fn(p)
		})
	}
}

func requestWellAndBadly(p *probe) {
	p.Request(5)
	p.Request(-1)
}

func stopsAfterCancel(t *trial) {
	p := t.subscribe(t.publisher(flow.Unbounded), func(p *probe, items int64) {
		if items == 3 {
			p.Cancel()
		}
	})
	p.Request(4 * long)
	p.expectItems(3)
	t.settle()
	t.require("all the demand was met despite Cancel", func() bool { return p.items < 4*long })
	p.expectSilence("long after Cancel", func() {})
}

func subscribesFirst(t *trial) {
	target := t.publisher(1)
	t.mustPanic("Subscribe(nil)", func() { target(nil) })
	t.subscribe(target, nil)
	signalsFailure(t)
}

func servesOrRefusesASecondSubscriber(t *trial) {
	shared := t.publisher(3)
	both := []*probe{t.subscribe(shared, nil), t.subscribe(shared, nil)}
	for _, p := range both {
		p.Request(4)
	}
	for _, p := range both {
		t.await("a terminal signal to each subscriber", p.terminated)
	}
}

func keepsDemandApart(t *trial) {
	shared := t.publisher(long)
	first := t.subscribe(shared, nil)
	first.Request(1)
	first.expectItems(1)
	second := t.subscribe(shared, nil)
	first.expectSilence("because another subscriber requested", func() { second.Request(5) })
	second.Cancel()
	first.Request(1)
	first.expectItems(2)
}

func allowsRequestInsideSignals(t *trial) {
	target := t.publisher(long)
	p := t.subscribe(func(p *probe) {
		p.onSubscribe = func() { p.Request(1) }
		target(p)
	}, func(p *probe, _ int64) { p.Request(1) })
	p.expectCompletion(long)
}

func requestReturns(t *trial) {
	p := t.subscribe(t.publisher(long), nil)
	t.promptly("Request", func() { p.Request(1) })
	t.promptly("a second Request", func() { p.Request(2 * long) })
	p.expectCompletion(long)
}

func cancelReturnsDuringASignal(t *trial) {
	release := make(chan struct{})
	defer close(release)
	p := t.subscribe(t.publisher(long), func(*probe, int64) { <-release })
	go t.mustNotPanic(func() { p.Request(1) })
	t.await("item 1", func() bool { return p.items == 1 })
	t.promptly("Cancel from several goroutines", func() {
		var cancellers sync.WaitGroup
		for range 4 {
			cancellers.Go(func() { t.mustNotPanic(p.Cancel) })
		}
		cancellers.Wait()
	})
}

func addsUpDemand(t *trial) {
	p := t.subscribe(t.publisher(long), nil)
	for _, n := range []int64{1, 2, 3, 4} {
		p.Request(n)
	}
	p.expectItems(10)
}

func refusesBadRequests(t *trial) {
	for _, n := range []int64{0, -1, -flow.Unbounded - 1} {
		p := t.subscribe(t.publisher(long), nil)
		p.Request(n)
		p.expectFailure()
	}
}

func forgetsTheSubscriber(t *trial) {
	target := t.publisher(long)
	p := t.subscribe(target, nil)
	p.Request(1)
	p.expectItems(1)
	p.Cancel()
	// A goroutine that has just ended may take more than one cycle to be let go.
	for tries := 0; tries < 10 && p.referenced(); tries++ {
		t.settle()
		runtime.GC()
	}
	t.require("the subscriber is still referenced after Cancel", func() bool { return !p.referenced() })
	runtime.KeepAlive(target)
}

func cancelNeverPanics(t *trial) {
	t.subscribe(t.publisher(long), nil).Cancel()
	afterTheEnd((*probe).Cancel)(t)
}

func requestNeverPanics(t *trial) {
	p := t.subscribe(t.publisher(3), nil)
	for _, n := range []int64{1, flow.Unbounded, 0, -1, 1} {
		p.Request(n)
	}
}

func saturatesDemand(t *trial) {
	for _, requests := range [][]int64{
		{flow.Unbounded},
		{flow.Unbounded / 2, flow.Unbounded / 2, 1},
		{flow.Unbounded, flow.Unbounded},
	} {
		// Requested from OnNext, so that the stream cannot finish before the sum overflows.
		p := t.subscribe(t.publisher(10), func(p *probe, items int64) {
			if items == 1 {
				for _, n := range requests {
					p.Request(n)
				}
			}
		})
		p.Request(1)
		p.expectCompletion(10)
	}
}
