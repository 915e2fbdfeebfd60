package flowtest

import (
	"errors"
	"runtime"

	"github.com/weirflow/weir/flow"
)

// A puppet is the publisher and subscription that a check drives. Whichever rule
// is being checked, it reports calls that overlap or ask for nothing.
type puppet struct {
	*trial
	subscriber subscriber

	requested, sent int64
	calls           int
	calling         bool
	cancelled       bool
	finished        bool
}

// attach subscribes s to a new puppet.
func (t *trial) attach(s subscriber) *puppet {
	p := &puppet{trial: t, subscriber: s}
	t.cleanups = append(t.cleanups, func() { p.finish(nil) })
	t.promptly("OnSubscribe", func() { s.OnSubscribe(p) })
	return p
}

// demanding returns a puppet whose subscriber has requested something.
func (t *trial) demanding() *puppet {
	p := t.attach(t.subscriber(t))
	t.await("Request", func() bool { return p.requested > 0 })
	return p
}

func (p *puppet) call(name string, record func()) {
	p.update(func() {
		switch {
		case p.calling:
			p.violation("%s overlapped another call on the subscription (rule 2.7)", name)
		case p.finished && timesOnStack("(*puppet).finish(") > 0:
			p.violation("%s was called from a terminal signal (rule 2.3)", name)
		}
		p.calling = true
		p.calls++
		record()
	})
	runtime.Gosched() // Gives an overlapping call its chance.
	p.update(func() { p.calling = false })
}

func (p *puppet) Request(n int64) {
	p.call("Request", func() {
		if n <= 0 {
			p.violation("Request(%d) is not positive (rule 3.9)", n)
		}
		p.requested += min(n, flow.Unbounded-p.requested)
	})
}

func (p *puppet) Cancel() { p.call("Cancel", func() { p.cancelled = true }) }

// send sends up to n items, for as long as demand for them comes.
func (p *puppet) send(n int64) {
	wanted := func() (ok bool) {
		p.update(func() { ok = p.sent < p.requested })
		return ok
	}
	for range n {
		if !wanted() {
			p.settle()
			if !wanted() {
				return
			}
		}
		p.promptly("OnNext", func() { p.subscriber.OnNext(p.sent) })
		p.sent++
	}
}

// finish sends the terminal signal for err, if none has been sent.
func (p *puppet) finish(err error) {
	var again bool
	p.update(func() { again, p.finished = p.finished, true })
	if again {
		return
	}
	if err != nil {
		p.subscriber.OnError(err)
	} else {
		p.subscriber.OnComplete()
	}
}

func requestsItems(t *trial) { t.demanding() }

func acceptsAStream(t *trial) { t.demanding().send(long) }

func leavesAnEndedSubscriptionAlone(t *trial) {
	for _, err := range []error{nil, errUpstream} {
		p := t.demanding()
		p.send(1)
		t.settle()
		var calls int
		t.update(func() { calls = p.calls })
		p.finish(err)
		t.settle()
		t.require("the subscription was used after a terminal signal", func() bool { return p.calls == calls })
	}
}

func cancelsASecondSubscription(t *trial) {
	first := t.demanding()
	second := &puppet{trial: t}
	first.subscriber.OnSubscribe(second)
	t.await("Cancel on the second subscription", func() bool { return second.cancelled })
	t.require("the second subscription was used", func() bool { return second.requested == 0 })
}

// endsWith returns the check that a subscriber takes the terminal signal for
// err, both at once and after it has requested.
func endsWith(err error) func(*trial) {
	return func(t *trial) {
		t.attach(t.subscriber(t)).finish(err)
		t.demanding().finish(err)
	}
}

func panicsOnNil(t *trial) {
	s := t.subscriber(t)
	t.mustPanic("OnSubscribe(nil)", func() { s.OnSubscribe(nil) })
	t.attach(s)
	p := t.demanding()
	t.mustPanic("OnError(nil)", func() { p.subscriber.OnError(nil) })
}

// cancelledDownstream returns the upstream of a processor whose subscriber has come and gone.
func cancelledDownstream(t *trial) *puppet {
	in, out := t.processor()
	down := t.subscribe(out, nil)
	up := t.attach(in)
	down.Request(5)
	t.await("Request", func() bool { return up.requested > 0 })
	down.Cancel()
	t.await("Cancel upstream", func() bool { return up.cancelled })
	return up
}

func cancelsWhatItNoLongerNeeds(t *trial) { cancelledDownstream(t) }

func acceptsItemsAfterCancel(t *trial) { cancelledDownstream(t).send(long) }

func joinsBothSides(t *trial) {
	in, out := t.processor()
	up := t.attach(in) // Upstream first: every other check subscribes downstream first.
	down := t.subscribe(out, nil)
	down.Request(4)
	up.send(3)
	up.finish(nil)
	down.expectCompletion(3)
}

func passesErrorsOnAtOnce(t *trial) {
	in, out := t.processor()
	down := t.subscribe(out, nil)
	up := t.attach(in)
	down.Request(1)
	up.send(3)
	down.expectItems(1)
	up.finish(errUpstream)
	down.expectFailure()
	t.require("the error is not the one from upstream", func() bool { return errors.Is(down.failure, errUpstream) })
}
