package flow_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"slices"
	"strings"
	"time"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/flow"
	"github.com/weirflow/weir/limit"
	"github.com/weirflow/weir/queue"
)

var ctx = context.Background()

func lookUp(_ context.Context, id int) (string, error) { return fmt.Sprint("user", id), nil }

func show[T any](_ context.Context, item T) error {
	_, err := fmt.Println(item)
	return err
}

func Example() {
	save := show[[]string]

	ids := flow.FromSlice([]int{1, 2, 3, 4, 5})
	users := flow.ParallelMap(ids, flow.ParallelConfig{Workers: 8}, lookUp)
	batches := flow.Batch(users, flow.BatchConfig[string]{Count: 2, Linger: time.Minute})
	if err := flow.ForEach(ctx, batches, save); err != nil {
		log.Fatal(err)
	}
	// Output:
	// [user1 user2]
	// [user3 user4]
	// [user5]
}

// One subscriber must see every price. The other only wants the newest, and holds nobody back.
func ExampleMulticast() {
	var recorded, shown int
	record := func(context.Context, int) error { recorded++; return nil }
	display := func(_ context.Context, price int) error { shown = price; return nil }

	prices, err := flow.NewMulticast[int](flow.MulticastConfig{})
	if err != nil {
		log.Fatal(err)
	}
	newest := flow.Buffer(prices, queue.Config[int]{Capacity: 1, Overflow: queue.DropOldest})
	waitForLedger := flow.Consume(ctx, prices, record)
	waitForScreen := flow.Consume(ctx, newest, display)

	for price := range 1000 {
		if err := prices.Submit(ctx, price); err != nil {
			log.Fatal(err)
		}
	}
	prices.Close()
	if err := errors.Join(waitForLedger(), waitForScreen()); err != nil {
		log.Fatal(err)
	}
	fmt.Println(recorded, shown)
	// Output: 1000 999
}

// A printer asks for one item at a time, up to its quota.
type printer struct {
	quota        int
	subscription flow.Subscription
}

func (p *printer) OnSubscribe(s flow.Subscription) {
	p.subscription = s
	p.askForMore()
}

func (p *printer) OnNext(item string) {
	fmt.Println(item)
	p.askForMore()
}

func (p *printer) askForMore() {
	if p.quota--; p.quota >= 0 {
		p.subscription.Request(1)
	}
}

func (p *printer) OnError(err error) { fmt.Println("failed:", err) }
func (p *printer) OnComplete()       { fmt.Println("complete") }

func ExampleSubscriber() {
	words, err := flow.NewMulticast[string](flow.MulticastConfig{})
	if err != nil {
		log.Fatal(err)
	}
	words.Subscribe(&printer{quota: 10})
	err = words.Submit(ctx, "hello")
	words.Close()
	fmt.Println(errors.Join(err, words.Wait(ctx)))
	// Output:
	// hello
	// complete
	// <nil>
}

func ExampleMulticast_Offer() {
	words, err := flow.NewMulticast[string](flow.MulticastConfig{Buffer: 2})
	if err != nil {
		log.Fatal(err)
	}
	words.Subscribe(&printer{quota: 0})
	for _, word := range []string{"one", "two", "three"} {
		_, err := words.Offer(ctx, word, time.Millisecond, func(_ flow.Subscriber[string], word string) (retry bool) {
			fmt.Println("dropped", word)
			return false
		})
		if err != nil {
			log.Fatal(err)
		}
	}
	fmt.Println("lag", words.Stats().MaxLag)
	words.CloseWithError(errors.New("too slow"))
	fmt.Println(words.Wait(ctx))
	// Output:
	// dropped three
	// lag 2
	// failed: too slow
	// <nil>
}

func ExampleMap() {
	odd := flow.Filter(flow.FromSlice([]int{1, 2, 3, 4, 5}), func(n int) bool { return n%2 == 1 })
	fmt.Println(flow.Collect(ctx, flow.Map(flow.Take(odd, 2), lookUp)))
	// Output: [user1 user3] <nil>
}

func ExampleFlatMap() {
	lines := flow.FromSeq(strings.Lines("to be\nor not\n"))
	words := flow.FlatMap(lines, 1, func(line string) flow.Publisher[string] { return flow.FromSeq(strings.FieldsSeq(line)) })
	fmt.Println(flow.Collect(ctx, words))
	// Output: [to be or not] <nil>
}

func ExampleMerge() {
	fmt.Println(flow.ForEach(ctx, flow.Merge(flow.FromSlice([]int{1, 2}), flow.FromSlice([]int{3})), show))
	// Unordered output:
	// 1
	// 2
	// 3
	// <nil>
}

func ExampleZip() {
	fmt.Println(flow.Collect(ctx, flow.Zip(flow.FromSlice([]string{"a", "b", "c"}), flow.FromSlice([]int{1, 3}), strings.Repeat)))
	// Output: [a bbb] <nil>
}

func ExampleSample() {
	progress := flow.FromSlice([]int{10, 50, 100})
	fmt.Println(flow.Collect(ctx, flow.Sample(progress, time.Hour)))
	// Output: [100] <nil>
}

func ExampleThrottle() {
	bytesPerSecond, err := limit.NewRate(limit.RateConfig{PerSecond: 1 << 20})
	if err != nil {
		log.Fatal(err)
	}
	paced := flow.Throttle(flow.FromSlice([]string{"ab", "cde"}), bytesPerSecond, func(s string) int { return len(s) })
	fmt.Println(flow.Collect(ctx, paced))
	// Output: [ab cde] <nil>
}

func ExampleRetry() {
	attempts := 0
	connect := flow.FromSeq2(func(yield func(string, error) bool) {
		if attempts++; attempts == 1 {
			yield("", errors.New("connection refused"))
		} else {
			yield("welcome", nil)
		}
	})
	fmt.Println(flow.Collect(ctx, flow.Retry(connect, limit.Retry{})))
	// Output: [welcome] <nil>
}

func ExampleTimeout() {
	silent := make(chan int)
	fmt.Println(flow.Collect(ctx, flow.Timeout(flow.FromChan(silent), time.Millisecond)))
	// Output: [] flow: timed out waiting for an item after 1ms
}

func ExampleFromCallback() {
	// Stands for any API that calls back until it is told to stop.
	watch := func(onEvent func(string)) (stop func()) {
		onEvent("created")
		onEvent("modified")
		return func() {}
	}

	cfg := queue.Config[string]{Capacity: 1000, Overflow: queue.DropOldest}
	events := flow.FromCallback(cfg, func(ctx context.Context, push func(string) error) error {
		stop := watch(func(event string) { _ = push(event) })
		defer stop()
		<-ctx.Done()
		return nil
	})
	fmt.Println(flow.Collect(ctx, flow.Take(events, 2)))
	// Output: [created modified] <nil>
}

func ExampleToSeq2() {
	for user, err := range flow.ToSeq2(ctx, flow.Map(flow.FromSlice([]int{1, 2}), lookUp)) {
		fmt.Println(user, err)
	}
	// Output:
	// user1 <nil>
	// user2 <nil>
}

func ExampleToSeq() {
	items, err := flow.ToSeq(ctx, flow.FromSlice([]int{3, 1, 2}))
	sorted := slices.Sorted(items)
	fmt.Println(sorted, err())
	// Output: [1 2 3] <nil>
}

func ExampleToChan() {
	items, wait := flow.ToChan(ctx, flow.FromSlice([]int{1, 2}))
	for item := range items {
		fmt.Println(item)
	}
	fmt.Println(wait())
	// Output:
	// 1
	// 2
	// <nil>
}

func ExampleToSink() {
	source := &memorySource{length: 3, end: io.EOF}
	unwanted := func(m weir.Message) bool { return m.Offset == 1 }
	sink := weir.SinkFunc(func(_ context.Context, msgs []weir.Message) error {
		for _, m := range msgs {
			fmt.Printf("%s\n", m.Body)
		}
		return nil
	})

	runs := flow.FromSource(source, weir.Size{Count: 500, Bytes: 1 << 20})
	kept := flow.Map(runs, func(_ context.Context, d flow.Delivery) (flow.Delivery, error) {
		d.Messages = slices.DeleteFunc(d.Messages, unwanted)
		return d, nil
	})
	if err := flow.ToSink(ctx, kept, sink); err != nil {
		log.Fatal(err)
	}
	fmt.Println("committed", source.commits)
	// Output:
	// event 0
	// event 2
	// committed [3]
}

func ExampleToSource() {
	source, err := flow.ToSource(flow.FromSlice([]weir.Message{{Body: []byte("hello")}}), queue.Config[weir.Message]{})
	if err != nil {
		log.Fatal(err)
	}
	defer source.Close()
	run, err := source.Fetch(ctx, weir.Size{Count: 10, Bytes: 1 << 20})
	fmt.Printf("%s %v\n", run.Messages[0].Body, err)
	// Output: hello <nil>
}

func ExampleNewProcessor() {
	users := flow.NewProcessor(func(ids flow.Publisher[int]) flow.Publisher[string] { return flow.Map(ids, lookUp) })
	flow.FromSlice([]int{1, 2}).Subscribe(users)
	fmt.Println(flow.Collect(ctx, users))
	// Output: [user1 user2] <nil>
}
