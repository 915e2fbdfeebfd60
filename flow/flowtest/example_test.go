package flowtest_test

import (
	"fmt"
	"io"
	"testing"

	"github.com/weirflow/weir/flow"
	"github.com/weirflow/weir/flow/flowtest"
)

func myOperator(p flow.Publisher[int64]) flow.Publisher[int64] {
	return flow.Filter(p, func(n int64) bool { return n >= 0 })
}

func ExampleTestPublisher() {
	var t *testing.T // That of your test.

	flowtest.TestPublisher(t, flowtest.PublisherConfig[int64]{
		New:    func(n int64) flow.Publisher[int64] { return myOperator(flowtest.Count(n)) },
		Failed: func() flow.Publisher[int64] { return myOperator(flow.Fail[int64](io.ErrUnexpectedEOF)) },
	})
}

func ExampleRules() {
	for _, rule := range flowtest.Rules() {
		if rule.Unchecked != "" {
			fmt.Println(rule.Number, rule.Text)
		}
	}
	// Output:
	// 2.12 OnSubscribe is called at most once for a subscriber.
	// 3.1 Only its own subscriber uses a subscription.
	// 3.10 Request may call OnNext before it returns.
	// 3.11 Request may call OnComplete or OnError before it returns.
	// 3.14 Cancel may shut down a publisher that has no other subscriber.
}
