package flowtest

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/weirflow/weir/flow"
)

func TestEveryRuleHasATestOrAReason(t *testing.T) {
	var want, got []string
	for section, count := range []int{11, 13, 17, 2} {
		for i := range count {
			want = append(want, fmt.Sprintf("%d.%d", section+1, i+1))
		}
	}
	for _, rule := range Rules() {
		if (rule.check == nil) != (rule.Unchecked == "") {
			got = append(got, rule.Number)
		}
	}
	if !slices.Equal(got, want) {
		t.Errorf("the rules are %v, want %v", got, want)
	}
}

// A model is a publisher and its subscription, written the other way from
// package flow: it signals from inside Request. It breaks the rules as flaw says.
type model struct {
	flaw       string
	subscriber flow.Subscriber[int64]
	left       int64
	err        error

	mu             sync.Mutex
	demand         int64
	emitting, over bool
}

type models struct {
	flaw string
	n    int64
	err  error
	all  []*model
}

func (p *models) Subscribe(s flow.Subscriber[int64]) {
	if s == nil && p.flaw == "takes nil" {
		return
	}
	m := &model{flaw: p.flaw, subscriber: s, left: p.n, err: p.err}
	if p.all = append(p.all, m); len(p.all) > 1 && p.flaw == "ignores a second subscriber" {
		return
	}
	s.OnSubscribe(m)
	m.emit()
}

func (m *model) Request(n int64) {
	m.mu.Lock()
	switch {
	case n <= 0 && m.flaw == "panics":
		m.mu.Unlock()
		panic("bad request")
	case n <= 0 && m.flaw != "takes bad requests":
		m.left, m.err = 0, flow.ErrBadRequest
	case n <= 0:
	case m.flaw == "oversends":
		m.demand += n + 1
	case m.flaw == "overflows":
		m.demand += n
	case m.flaw == "undersends":
		m.demand = 1
	default:
		m.demand += min(n, flow.Unbounded-m.demand)
	}
	m.mu.Unlock()
	m.emit()
}

func (m *model) emit() {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.emitting && m.flaw != "recurses" {
		return
	}
	m.emitting = true
	for !m.over && (m.left == 0 || m.demand > 0) {
		s, err, last := m.subscriber, m.err, m.left == 0
		if last {
			m.over = m.flaw != "ends again"
		} else {
			m.left--
			m.demand--
		}
		m.mu.Unlock()
		switch {
		case !last && m.flaw == "overlaps":
			go s.OnNext(0)
		case !last:
			s.OnNext(0)
		case m.flaw == "never ends":
		case err != nil:
			s.OnError(err)
		default:
			s.OnComplete()
		}
		m.mu.Lock()
		if last {
			break
		}
	}
	m.emitting = false
}

func (m *model) Cancel() {
	m.mu.Lock()
	defer m.mu.Unlock()
	switch m.flaw {
	case "panics":
		panic("cancelled")
	case "ignores Cancel":
	case "leaks":
		go func() { <-make(chan int) }()
	case "keeps the subscriber":
		m.over = true
	default:
		m.over, m.subscriber = true, nil
	}
}

func modelConfig(flaw string) PublisherConfig[int64] {
	return PublisherConfig[int64]{
		New:    func(n int64) flow.Publisher[int64] { return &models{flaw: flaw, n: n} },
		Failed: func() flow.Publisher[int64] { return &models{flaw: flaw, err: errUpstream} },
	}
}

// A reader is a subscriber that breaks the rules as flaw says.
type reader struct {
	flaw string
	flow.Subscription
}

func (r *reader) OnSubscribe(s flow.Subscription) {
	if r.Subscription != nil && r.flaw != "takes a second subscription" {
		s.Cancel()
		return
	}
	r.Subscription = s
	if r.flaw != "never requests" {
		s.Request(1)
	}
}

func (r *reader) OnNext(int64) {
	if r.flaw == "blocks" {
		<-make(chan int)
	}
	r.Request(1)
}

func (r *reader) OnError(err error) {
	if err == nil && r.flaw != "takes nil" {
		panic("nil error")
	}
	r.OnComplete()
}

func (r *reader) OnComplete() {
	switch r.flaw {
	case "cancels at the end":
		r.Cancel()
	case "requests later":
		time.AfterFunc(time.Second, func() { r.Request(1) })
	case "panics at the end":
		panic("the end")
	}
}

func readerConfig(flaw string) SubscriberConfig[int64] {
	return SubscriberConfig[int64]{
		New:  func() flow.Subscriber[int64] { return &reader{flaw: flaw} },
		Item: func(i int64) int64 { return i },
	}
}

func TestSoundImplementationsPass(t *testing.T) {
	TestPublisher(t, modelConfig(""))
	TestSubscriber(t, readerConfig(""))
}

func TestRealTime(t *testing.T) {
	cfg := modelConfig("")
	cfg.RealTime = 50 * time.Millisecond
	TestPublisher(t, cfg)
}

// A deaf processor passes on neither errors nor Cancel.
type deaf struct{ flow.Processor[int64, int64] }

func (d deaf) OnError(error)                   { d.OnComplete() }
func (d deaf) OnSubscribe(s flow.Subscription) { d.Processor.OnSubscribe(uncancellable{s}) }

type uncancellable struct{ flow.Subscription }

func (uncancellable) Cancel() {}

func TestFlawsAreCaught(t *testing.T) {
	caught := func(flaw string, s subject, numbers string) {
		for _, rule := range rules {
			if slices.Contains(strings.Fields(numbers), rule.Number) && rule.run(t, s) == nil {
				t.Errorf("rule %s passed an implementation that %s", rule.Number, flaw)
			}
		}
	}
	for flaw, numbers := range map[string]string{
		"oversends":                   "1.1 1.11",
		"undersends":                  "3.8",
		"never ends":                  "1.2 1.3 1.4 1.5 3.2 3.4",
		"ends again":                  "1.6 1.7",
		"ignores Cancel":              "1.8 3.6 3.12",
		"takes nil":                   "1.9",
		"ignores a second subscriber": "1.10",
		"overlaps":                    "1.3",
		"recurses":                    "3.3",
		"takes bad requests":          "3.9",
		"keeps the subscriber":        "3.13",
		"panics":                      "3.5 3.7 3.15 3.16",
		"overflows":                   "3.17",
		"leaks":                       "1.1",
	} {
		caught(flaw, modelConfig(flaw).subject(), numbers)
	}
	for flaw, numbers := range map[string]string{
		"never requests":              "2.1",
		"blocks":                      "2.2",
		"cancels at the end":          "2.3",
		"requests later":              "2.4",
		"takes a second subscription": "2.5",
		"panics at the end":           "2.9 2.10",
		"takes nil":                   "2.13",
	} {
		caught(flaw, readerConfig(flaw).subject(), numbers)
	}
	caught("is deaf", ProcessorConfig[int64, int64]{
		New: func() flow.Processor[int64, int64] {
			return deaf{flow.NewProcessor(func(p flow.Publisher[int64]) flow.Publisher[int64] { return p })}
		},
		Item: func(i int64) int64 { return i },
	}.subject(), "2.6 2.8 4.2")
}
