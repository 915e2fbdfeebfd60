package flowtest

import (
	"fmt"
	"runtime"
	"runtime/debug"
	"strings"

	"github.com/weirflow/weir/flow"
)

// A probe is the subscriber that a check drives. Whichever rule is being
// checked, it reports signals that are out of order, overlapping or unasked for.
type probe struct {
	*trial
	// onSubscribe, if not nil, runs inside OnSubscribe.
	onSubscribe func()
	// onItem, if not nil, runs inside OnNext with the number of items so far.
	onItem func(p *probe, items int64)
	// referenced reports whether anything holds the subscriber that was passed to Subscribe.
	referenced func() bool

	subscription     flow.Subscription
	requested, items int64
	signals          int // In progress.
	completed        bool
	failure          error
}

// subscribe returns a new probe once it has had OnSubscribe.
func (t *trial) subscribe(to publisher, onItem func(p *probe, items int64)) *probe {
	p := &probe{trial: t, onItem: onItem}
	t.cleanups = append(t.cleanups, p.Cancel)
	t.promptly("Subscribe", func() { to(p) })
	t.await("OnSubscribe", func() bool { return p.subscription != nil && p.signals == 0 })
	return p
}

// signal checks that a signal is in its place, and runs record under the lock
// and then during outside it.
func (p *probe) signal(name string, record, during func()) {
	var broken bool
	p.update(func() {
		switch first := name == "OnSubscribe"; {
		case p.signals > 0 && timesOnStack("(*probe).signal(") == 1:
			p.violation("%s began while another goroutine was in a signal (rule 1.3)", name)
		case p.signals == maxRecursion:
			p.violation("%s is nested in %d other signals (rule 3.3)", name, maxRecursion)
		case first && p.subscription != nil:
			p.violation("OnSubscribe came twice (rule 2.12)")
		case !first && p.subscription == nil:
			p.violation("%s came before OnSubscribe (rule 1.9)", name)
		case p.terminated():
			p.violation("%s came after a terminal signal (rule 1.7)", name)
		}
		p.signals++
		record()
		broken = p.err != nil
	})
	if !broken {
		during()
	}
	p.update(func() { p.signals-- })
}

// maxRecursion is the depth of Request and OnNext that is taken to have no bound.
const maxRecursion = 32

// timesOnStack counts the calling goroutine's frames of a method. That tells a
// call made from inside another from one that merely overlaps it.
func timesOnStack(method string) int { return strings.Count(string(debug.Stack()), method) }

func (p *probe) terminated() bool { return p.completed || p.failure != nil }

func (p *probe) OnSubscribe(s flow.Subscription) {
	p.signal("OnSubscribe", func() { p.subscription = s }, func() {
		if p.onSubscribe != nil {
			p.onSubscribe()
		}
	})
}

func (p *probe) OnComplete() { p.signal("OnComplete", func() { p.completed = true }, runtime.Gosched) }

func (p *probe) OnError(err error) {
	p.signal("OnError", func() {
		p.failure = err
		if err == nil {
			p.violation("OnError came with a nil error (rule 2.13)")
		}
	}, runtime.Gosched)
}

func (p *probe) next() {
	var items int64
	p.signal("OnNext", func() {
		p.items++
		if items = p.items; items > p.requested {
			p.violation("item %d came when %d were requested (rule 1.1)", items, p.requested)
		}
	}, func() {
		runtime.Gosched() // Gives an overlapping signal its chance.
		if p.onItem != nil {
			p.onItem(p, items)
		}
	})
}

func (p *probe) Request(n int64) {
	var s flow.Subscription
	p.update(func() {
		s = p.subscription
		p.requested += min(max(n, 0), flow.Unbounded-p.requested)
	})
	s.Request(n)
}

func (p *probe) Cancel() {
	var s flow.Subscription
	p.update(func() { s = p.subscription })
	if s != nil {
		s.Cancel()
	}
}

// expectItems waits until there have been n items in all.
func (p *probe) expectItems(n int64) {
	p.await(fmt.Sprintf("item %d", n), func() bool { return p.items >= n && p.signals == 0 })
}

// expectCompletion waits for OnComplete after exactly n items.
func (p *probe) expectCompletion(n int64) {
	p.await("OnComplete", p.terminated)
	p.require(fmt.Sprintf("wanted %d items and then OnComplete", n), func() bool {
		if p.failure != nil {
			p.violation("OnError came instead of OnComplete: %w", p.failure)
		}
		return p.items == n
	})
}

func (p *probe) expectFailure() {
	p.await("OnError", p.terminated)
	p.require("OnComplete came instead of OnError", func() bool { return p.failure != nil })
}

// expectSilence runs fn and checks that no signal follows.
func (p *probe) expectSilence(when string, fn func()) {
	var items int64
	var terminated bool
	p.update(func() { items, terminated = p.items, p.terminated() })
	fn()
	p.settle()
	p.require("a signal came "+when, func() bool { return p.items == items && p.terminated() == terminated })
}
