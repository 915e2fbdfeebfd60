// Package flowtest checks an implementation of the flow interfaces against the
// 43 rules of Reactive Streams 1.0.4.
//
// [TestPublisher], [TestSubscriber] and [TestProcessor] run one subtest for each
// rule, named by its number. A rule that cannot be checked from outside, or has
// no meaning in Go, is logged with the reason; [Rules] lists them all.
//
// Each subtest runs in a [synctest] bubble. That makes "nothing more arrived" a
// fact rather than a guess, costs no real time, and turns a leaked goroutine
// into a failure. Make everything, channels included, inside the New function.
// An implementation that waits on the network or another process cannot run in
// a bubble, and sets RealTime.
package flowtest

import (
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weirflow/weir/flow"
)

// PublisherConfig describes the publisher to check.
type PublisherConfig[T any] struct {
	// New returns a publisher that sends its first subscriber exactly n items
	// and completes. n may be 0, or as large as [flow.Unbounded].
	New func(n int64) flow.Publisher[T]
	// Failed returns a publisher that fails before its first item. If it is nil,
	// failure is not checked.
	Failed func() flow.Publisher[T]
	// RealTime, if not zero, runs outside a bubble, and is how long to watch
	// for a signal that must not come. One that must is given 100 times as long.
	RealTime time.Duration
}

// SubscriberConfig describes the subscriber to check.
type SubscriberConfig[T any] struct {
	// New returns a subscriber that, once subscribed, requests some items by
	// itself, and has no goroutine left after a terminal signal.
	New func() flow.Subscriber[T]
	// Item returns the i'th item to send it.
	Item func(i int64) T
	// RealTime is as in [PublisherConfig].
	RealTime time.Duration
}

// ProcessorConfig describes the processor to check.
type ProcessorConfig[In, Out any] struct {
	// New returns a processor that publishes one item for each it receives.
	New func() flow.Processor[In, Out]
	// Item returns the i'th item to send it.
	Item func(i int64) In
	// RealTime is as in [PublisherConfig].
	RealTime time.Duration
}

// TestPublisher checks the rules for a publisher (1.x) and its subscriptions (3.x).
func TestPublisher[T any](t *testing.T, cfg PublisherConfig[T]) {
	t.Helper()
	if cfg.New == nil {
		t.Fatal("flowtest: PublisherConfig.New is nil")
	}
	runRules(t, cfg.subject(), "13")
}

// TestSubscriber checks the rules for a subscriber (2.x).
func TestSubscriber[T any](t *testing.T, cfg SubscriberConfig[T]) {
	t.Helper()
	if cfg.New == nil || cfg.Item == nil {
		t.Fatal("flowtest: SubscriberConfig needs both New and Item")
	}
	runRules(t, cfg.subject(), "2")
}

// TestProcessor checks all the rules: those for a publisher, for a subscriber,
// and for the two together (4.x).
func TestProcessor[In, Out any](t *testing.T, cfg ProcessorConfig[In, Out]) {
	t.Helper()
	if cfg.New == nil || cfg.Item == nil {
		t.Fatal("flowtest: ProcessorConfig needs both New and Item")
	}
	runRules(t, cfg.subject(), "1234")
}

// runRules runs the rules whose section numbers are in sections.
func runRules(t *testing.T, s subject, sections string) {
	for _, rule := range rules {
		if !strings.Contains(sections, rule.Number[:1]) {
			continue
		}
		t.Run(rule.Number, func(t *testing.T) {
			switch {
			case rule.check == nil:
				t.Logf("%s Not checked: %s", rule.Text, rule.Unchecked)
			case rule.processorOnly && s.processor == nil:
				t.Logf("%s Not checked: only a processor can be made to cancel from outside.", rule.Text)
			default:
				if err := rule.run(t, s); err != nil {
					t.Errorf("%s\n%v", rule.Text, err)
				}
			}
		})
	}
}

// run returns how s breaks the rule, or nil.
func (r Rule) run(t *testing.T, s subject) (err error) {
	if s.realTime > 0 {
		return newTrial(s).run(r.check)
	}
	defer func() {
		// A bubble panics if goroutines in it are blocked for good.
		if leak := recover(); leak != nil && err == nil {
			err = fmt.Errorf("goroutines were left behind: %v", leak)
		}
	}()
	synctest.Test(t, func(*testing.T) { err = newTrial(s).run(r.check) })
	return err
}
