package rabbitmq_test

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"log"
	"os"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"go.uber.org/goleak"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/connect/rabbitmq"
	"github.com/weirflow/weir/deliver"
	. "github.com/weirflow/weir/internal/testenv"
	"github.com/weirflow/weir/limit"
)

const maxMessageSize = 2 << 20

// The tests share a broker. Those that kill or block it are the ones that are not parallel.
var (
	shared      *Rabbit
	startShared = sync.OnceValue(func() (err error) {
		shared, err = StartRabbitMQ("max_message_size=" + strconv.Itoa(maxMessageSize))
		return err
	})
	names atomic.Int32
)

func TestMain(m *testing.M) {
	_ = flag.Set("test.parallel", "4") // They mostly wait. The command line, parsed later, overrides this.
	goleak.VerifyTestMain(m, goleak.IgnoreAnyFunction("github.com/weirflow/weir/internal/testenv.(*Daemon).Start.func1"),
		goleak.Cleanup(func(code int) {
			if shared != nil {
				if err := shared.Close(); err != nil {
					log.Fatal(err)
				}
			}
			os.Exit(code)
		}))
}

// A fixture is a name that is new to the broker, and a plain client's view of it.
type fixture struct {
	*testing.T
	*Rabbit
	name string
	conn *amqp.Connection
}

func parallel(t *testing.T) *fixture {
	t.Parallel()
	return alone(t)
}

func alone(t *testing.T) *fixture {
	NeedRabbitMQ(t)
	if err := startShared(); err != nil {
		t.Fatal(err)
	}
	f := &fixture{T: t, Rabbit: shared, name: fmt.Sprint("test-", names.Add(1))}
	t.Cleanup(func() {
		if f.conn != nil {
			f.conn.Close()
		}
	})
	return f
}

// eachType runs a test on a classic and on a quorum queue.
func eachType(t *testing.T, test func(f *fixture)) {
	t.Parallel()
	for _, kind := range []string{"classic", "quorum"} {
		t.Run(kind, func(t *testing.T) {
			f := parallel(t)
			f.declare(amqp.Table{amqp.QueueTypeArg: kind})
			test(f)
		})
	}
}

func (f *fixture) with(calls func(ch *amqp.Channel) error) {
	f.Helper()
	if f.conn == nil || f.conn.IsClosed() {
		f.conn = Must(amqp.Dial(f.URL))
	}
	ch := Must(f.conn.Channel())
	defer ch.Close()
	if err := calls(ch); err != nil {
		f.Fatal(err)
	}
}

func (f *fixture) declare(arguments amqp.Table) {
	f.Helper()
	f.with(func(ch *amqp.Channel) error {
		_, err := ch.QueueDeclare(f.name, true, false, false, false, arguments)
		return err
	})
}

func (f *fixture) deleteQueue() {
	f.with(func(ch *amqp.Channel) error {
		_, err := ch.QueueDelete(f.name, false, false, false)
		return err
	})
}

func (f *fixture) publishTo(exchange, key string, msgs ...amqp.Publishing) {
	f.Helper()
	f.with(func(ch *amqp.Channel) error {
		var confirms []*amqp.DeferredConfirmation
		err := ch.Confirm(false)
		for _, m := range msgs {
			m.DeliveryMode = amqp.Persistent
			confirms = append(confirms, Must(ch.PublishWithDeferredConfirm(exchange, key, false, false, m)))
		}
		for _, confirm := range confirms {
			Equal(f, "confirmed", confirm.Wait(), true)
		}
		return err
	})
}

// publish sends messages that have nothing but their bodies.
func (f *fixture) publish(bodies ...string) {
	f.Helper()
	var msgs []amqp.Publishing
	for _, body := range bodies {
		msgs = append(msgs, amqp.Publishing{Body: []byte(body)})
	}
	f.publishTo("", f.name, msgs...)
}

// take empties a queue.
func (f *fixture) take(queue string) (got []amqp.Delivery) {
	f.Helper()
	f.with(func(ch *amqp.Channel) error {
		for {
			d, ok, err := ch.Get(queue, true)
			if !ok {
				return err
			}
			got = append(got, d)
		}
	})
	return got
}

func (f *fixture) takeBodies() (got []string) {
	for _, d := range f.take(f.name) {
		got = append(got, string(d.Body))
	}
	return got
}

// awaitIdle waits until the queue has no consumer and so many messages.
func (f *fixture) awaitIdle(messages int) {
	f.Helper()
	f.with(func(ch *amqp.Channel) error {
		Eventually(f, fmt.Sprint("the queue has no consumer, and holds ", messages), func() bool {
			q := Must(ch.QueueDeclarePassive(f.name, true, false, false, false, nil))
			return q.Consumers == 0 && q.Messages == messages
		})
		return nil
	})
}

func (f *fixture) source(cfg rabbitmq.SourceConfig) *rabbitmq.Source {
	cfg.URL, cfg.Queue = cmp.Or(cfg.URL, f.URL), cmp.Or(cfg.Queue, f.name)
	s := Must(rabbitmq.NewSource(cfg))
	f.Cleanup(func() { Equal(f, "Close", s.Close(), nil) })
	return s
}

func (f *fixture) sink(cfg rabbitmq.SinkConfig) *rabbitmq.Sink {
	cfg.URL = cmp.Or(cfg.URL, f.URL)
	if cfg.Exchange == "" {
		cfg.Queue = cmp.Or(cfg.Queue, f.name)
	}
	s := Must(rabbitmq.NewSink(cfg))
	f.Cleanup(func() { Equal(f, "Close", s.Close(), nil) })
	return s
}

// fetch returns n messages of one lease, and passes over failures.
func (f *fixture) fetch(s *rabbitmq.Source, n int) (all weir.Run) {
	f.Helper()
	ctx, cancel := context.WithTimeout(f.Context(), time.Minute)
	defer cancel()
	for len(all.Messages) < n {
		run, err := s.Fetch(ctx, weir.Size{Count: n - len(all.Messages), Bytes: 1 << 20})
		switch {
		case ctx.Err() != nil:
			f.Fatalf("fetched %d of %d: %+v", len(all.Messages), n, s.Stats())
		case err == nil && run.Lease == all.Lease:
			all.Messages = append(all.Messages, run.Messages...)
		case err == nil:
			all = run
		}
	}
	return all
}

// connect has a source declare its queue, which must be empty.
func (f *fixture) connect(s *rabbitmq.Source) {
	ctx, cancel := context.WithCancel(f.Context())
	var fetching sync.WaitGroup
	fetching.Go(func() { _, _ = s.Fetch(ctx, weir.Size{Count: 100, Bytes: 1 << 20}) })
	Eventually(f, "the source connects", func() bool { return s.Stats().Connected })
	cancel()
	fetching.Wait()
}

// commit marks the first n of a run as done.
func (f *fixture) commit(s *rabbitmq.Source, run weir.Run, n int) {
	Equal(f, "Commit", s.Commit(f.Context(), weir.Progress{Lease: run.Lease, Next: run.Messages[n-1].Offset + 1}), nil)
}

func (f *fixture) awaitAcked(s *rabbitmq.Source, n int) {
	f.Helper()
	Eventually(f, fmt.Sprint(n, " are acknowledged"), func() bool { return s.Stats().Acked >= uint64(n) })
}

// deliver runs a delivery until stop is called or the test ends.
func (f *fixture) deliver(source weir.Source, sink weir.Sink, cfg deliver.Config) (stop func()) {
	cfg.Backoff = limit.Backoff{Initial: 10 * time.Millisecond, Max: 200 * time.Millisecond}
	return Background(f, Must(deliver.Open(source, sink, cfg)).Run)
}

// A table is a sink that has one effect for each ID, as a SQL sink does.
type table struct {
	mu     sync.Mutex
	seen   map[weir.ID]bool
	rows   []weir.Message
	writes int
}

func (t *table) Write(_ context.Context, msgs []weir.Message) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.seen == nil {
		t.seen = map[weir.ID]bool{}
	}
	for _, m := range msgs {
		t.writes++
		if !t.seen[m.ID] {
			t.seen[m.ID], t.rows = true, append(t.rows, m)
		}
	}
	return nil
}

func (t *table) count() int {
	t.mu.Lock()
	defer t.mu.Unlock()
	return len(t.rows)
}

func (t *table) await(tb testing.TB, n int) []weir.Message {
	tb.Helper()
	Eventually(tb, fmt.Sprint("the table has ", n, " rows"), func() bool { return t.count() >= n })
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.Clone(t.rows)
}

func each[T any](msgs []weir.Message, part func(weir.Message) T) (parts []T) {
	for _, m := range msgs {
		parts = append(parts, part(m))
	}
	return parts
}

func bodies(msgs []weir.Message) []string {
	return each(msgs, func(m weir.Message) string { return string(m.Body) })
}

func ids(msgs []weir.Message) []weir.ID {
	return each(msgs, func(m weir.Message) weir.ID { return m.ID })
}

func numbers(from, to int) (texts []string) {
	for n := from; n < to; n++ {
		texts = append(texts, strconv.Itoa(n))
	}
	return texts
}
