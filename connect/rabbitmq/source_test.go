package rabbitmq_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/connect/rabbitmq"
	"github.com/weirflow/weir/deliver"
	. "github.com/weirflow/weir/internal/testenv"
)

func TestAMissingQueueIsDeclaredDurable(t *testing.T) {
	for kind, arguments := range map[rabbitmq.QueueType]amqp.Table{"": nil, rabbitmq.Quorum: {amqp.QueueTypeArg: "quorum"}} {
		t.Run(string(kind), func(t *testing.T) {
			f := parallel(t)
			f.connect(f.source(rabbitmq.SourceConfig{QueueType: kind}))
			f.take(f.name)       // The broker refuses this unless it exists.
			f.declare(arguments) // The broker refuses this unless it is the same.

			f.name += "-out"
			Write(t, f.sink(rabbitmq.SinkConfig{QueueType: kind}), Messages(0, "a"), "ok")
			f.declare(arguments)
			Equal(t, "queue", f.takeBodies(), []string{"a"})
		})
	}
}

func TestAnExistingQueueIsUsedAsItIs(t *testing.T) {
	f := parallel(t)
	f.with(func(ch *amqp.Channel) error {
		// Transient, and gone if it is ever without a consumer, as the prefetch grows.
		_, err := ch.QueueDeclare(f.name, false, true, false, false, amqp.Table{"x-max-priority": 3, "x-max-length": 5000})
		return err
	})
	Write(t, f.sink(rabbitmq.SinkConfig{QueueType: rabbitmq.Quorum}), Messages(0, numbers(0, 500)...), "ok")
	run := f.fetch(f.source(rabbitmq.SourceConfig{QueueType: rabbitmq.Quorum}), 500)
	SameList(t, "fetched", bodies(run.Messages), numbers(0, 500))
}

func TestOnlyWhatIsCommittedIsAcknowledged(t *testing.T) {
	eachType(t, func(f *fixture) {
		f.publish(numbers(0, 8)...)
		s := f.source(rabbitmq.SourceConfig{})
		run := f.fetch(s, 8)
		progress := weir.Progress{Lease: run.Lease, Next: run.Messages[2].Offset}
		progress.Beyond = []uint64{1<<run.Messages[4].Offset | 1<<run.Messages[7].Offset}
		Equal(f, "Commit", s.Commit(f.Context(), progress), nil)
		Equal(f, "Close", s.Close(), nil)

		f.awaitIdle(4)
		Equal(f, "left", f.takeBodies(), []string{"2", "3", "5", "6"})
		Equal(f, "lease held", run.Lease.Held(), false)
		_, err := s.Fetch(f.Context(), weir.Size{Count: 1})
		Equal(f, "Fetch", err, weir.ErrClosed)
	})
}

func TestWhatIsReturnedKeepsItsOrder(t *testing.T) {
	eachType(t, func(f *fixture) {
		f.publish(numbers(0, 40)...)
		s := f.source(rabbitmq.SourceConfig{})
		f.fetch(s, 40) // The prefetch grows on the way.
		Equal(f, "Close", s.Close(), nil)
		f.awaitIdle(40)
		SameList(f, "left", f.takeBodies(), numbers(0, 40))
	})
}

func TestPrefetchFollowsTheWindow(t *testing.T) {
	for _, c := range []struct {
		name        string
		size, fixed int
		window      weir.Size
		least, most int
	}{
		{name: "count", size: 10, window: weir.Size{Count: 90}, least: 90, most: 90},
		{name: "bytes", size: 10_000, window: weir.Size{Bytes: 600_000}, least: 59, most: 60},
		{name: "one is too large", size: 10_000, window: weir.Size{Count: 3, Bytes: 3}, least: 1, most: 3},
		{name: "fixed", size: 10, fixed: 7, least: 7, most: 7},
	} {
		t.Run(c.name, func(t *testing.T) {
			const published = 300
			f := parallel(t)
			f.declare(amqp.Table{amqp.QueueTypeArg: "quorum"})
			f.publish(slices.Repeat([]string{strings.Repeat("x", c.size)}, published)...)
			s := f.source(rabbitmq.SourceConfig{Prefetch: c.fixed})
			f.deliver(s, weir.SinkFunc(func(context.Context, []weir.Message) error { return weir.Busy(time.Hour, nil) }), deliver.Config{Window: c.window})
			Eventually(t, "the broker sends no more", func() bool {
				stats := s.Stats()
				return stats.Unacked >= c.least && stats.Unacked+stats.Backlog == published
			})
			// The first consumer's one comes on top.
			if stats := s.Stats(); stats.Prefetch < c.least || stats.Prefetch > c.most || stats.Unacked > c.most+1 {
				t.Errorf("want a prefetch from %d to %d: %+v", c.least, c.most, stats)
			}
		})
	}
}

func TestMessagesThatGrowDoNotFillMemory(t *testing.T) {
	eachType(t, func(f *fixture) {
		want := numbers(0, 200)
		for i := 100; i < len(want); i++ {
			want[i] += strings.Repeat(" ", 200<<10)
		}
		f.publish(want...)
		s := f.source(rabbitmq.SourceConfig{})
		var rows table
		stop := f.deliver(s, weir.SinkFunc(func(ctx context.Context, msgs []weir.Message) error {
			if s.Stats().HandBacks == 0 {
				return weir.Busy(0, nil)
			}
			return rows.Write(ctx, msgs)
		}), deliver.Config{Window: weir.Size{Bytes: 1 << 20}})

		got := bodies(rows.await(f, len(want)))
		stop()
		slices.Sort(got) // A quorum queue may change the order of what it has had back twice.
		slices.Sort(want)
		Equal(f, "all arrived", slices.Equal(got, want), true)
		Equal(f, "writes", rows.writes, len(want))
	})
}

func TestAStalledSinkHandsBackOnceAndRepeatsNothing(t *testing.T) {
	eachType(t, func(f *fixture) {
		f.publish(numbers(0, 10)...)
		// A prefetch that had to grow might not do so within Hold.
		s := f.source(rabbitmq.SourceConfig{Hold: 1500 * time.Millisecond, Prefetch: 20})
		run := f.fetch(s, 10)
		f.awaitIdle(10)
		Eventually(f, "the pause shows", func() bool { return s.Stats().HandBacks == 1 })
		Contains(f, s.Stats().Err.Error(), "held for too long")

		// Until all ten are done, it takes nothing.
		f.commit(s, run, 9)
		ctx, cancel := context.WithTimeout(f.Context(), 300*time.Millisecond)
		defer cancel()
		_, err := s.Fetch(ctx, weir.Size{Count: 10, Bytes: 1000})
		Equal(f, "Fetch", err, context.DeadlineExceeded)
		Equal(f, "connections", s.Stats().Connections, 1)
		Equal(f, "lease held", run.Lease.Held(), true)

		f.commit(s, run, 10)
		f.publish("next")
		Equal(f, "then", bodies(f.fetch(s, 1).Messages), []string{"next"})
	})
}

func TestTheDeliveryLimitDropsNothing(t *testing.T) {
	f := parallel(t)
	f.declare(amqp.Table{amqp.QueueTypeArg: "quorum", "x-delivery-limit": 20})
	f.publish("a", "a", "b")
	proxy := f.NewProxy(t)
	s := f.source(rabbitmq.SourceConfig{URL: proxy.URL})
	first := f.fetch(s, 3)
	for run := first; ; run = f.fetch(s, 3) {
		proxy.Cut()
		<-run.Lease.Revoked
		if s.Stats().Connections >= 25 {
			break
		}
	}
	var rows table
	f.deliver(s, &rows, deliver.Config{})
	for _, m := range first.Messages {
		Eventually(t, "each message arrives with its ID", func() bool { return slices.Contains(ids(rows.await(t, 3)), m.ID) })
	}
}

func TestAFailingMessageIsNotRequeued(t *testing.T) {
	f := parallel(t)
	f.declare(nil)
	f.publish("bad", "good")
	s := f.source(rabbitmq.SourceConfig{})
	var failures atomic.Int32
	f.deliver(s, deliver.Handler(func(_ context.Context, m weir.Message) error {
		if string(m.Body) == "bad" && failures.Add(1) < 5 {
			return errors.New("not yet")
		}
		return nil
	}), deliver.Config{Order: deliver.AnyOrder})
	f.awaitAcked(s, 2)
	Equal(t, "received", s.Stats().Received, 2)
}

func TestTopologyIsRestored(t *testing.T) {
	f := parallel(t)
	topics, matches := f.name+"-topics", f.name+"-matches"
	s := f.source(rabbitmq.SourceConfig{Bindings: []rabbitmq.Binding{
		{Exchange: topics, Key: "orders.*"},
		{Exchange: matches, ExchangeType: rabbitmq.Headers, Headers: map[string]string{"region": "eu"}},
	}})
	var rows table
	f.deliver(s, &rows, deliver.Config{})
	for round := range 2 {
		Eventually(t, "the source connects", func() bool { return s.Stats().Connections > uint64(round) })
		f.publishTo(topics, "users.new", amqp.Publishing{})
		f.publishTo(topics, "orders.new", amqp.Publishing{})
		f.publishTo(matches, "us", amqp.Publishing{Headers: amqp.Table{"region": "us"}})
		f.publishTo(matches, "eu", amqp.Publishing{Headers: amqp.Table{"region": "eu"}})
		keys := each(rows.await(t, 2*round+2), func(m weir.Message) string { return string(m.Key) })
		Equal(t, "keys", keys[2*round:], []string{"orders.new", "eu"})

		f.with(func(ch *amqp.Channel) error { return ch.ExchangeDelete(topics, false, false) })
		f.deleteQueue()
	}
}

func TestAStreamIsRefused(t *testing.T) {
	f := parallel(t)
	f.declare(amqp.Table{amqp.QueueTypeArg: "stream"})
	s := f.source(rabbitmq.SourceConfig{})
	f.connect(s)
	Write(t, f.sink(rabbitmq.SinkConfig{}), Messages(0, "a"), "ok")
	for range 2 {
		_, err := s.Fetch(f.Context(), weir.Size{Count: 1})
		Contains(t, fmt.Sprint(err), "is a stream")
	}

	// A message that only came from one is like any other.
	f.name += "-classic"
	f.declare(nil)
	f.publishTo("", f.name, amqp.Publishing{Headers: amqp.Table{"x-stream-offset": int64(7)}})
	Equal(t, "header", f.fetch(f.source(rabbitmq.SourceConfig{}), 1).Messages[0].Header("x-stream-offset"), "7")
}
