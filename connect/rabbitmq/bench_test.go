//go:build unix

package rabbitmq_test

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/connect/rabbitmq"
	"github.com/weirflow/weir/deliver"
	. "github.com/weirflow/weir/internal/testenv"
)

// BenchmarkTrip fills a classic queue through a sink, and drains it through a source.
// Give it a -benchtime of 1x.
func BenchmarkTrip(b *testing.B) {
	NeedRabbitMQ(b)
	Equal(b, "starting RabbitMQ", startShared(), nil)
	for _, c := range []struct {
		name              string
		size, count, keys int
		anonymous         bool
	}{
		{"20B/1key", 20, 50_000, 1, false}, {"20B/every-key", 20, 50_000, 50_000, false},
		{"20B/anonymous", 20, 50_000, 1, true}, {"1MiB", 1 << 20, 50, 50, false},
	} {
		b.Run(c.name, func(b *testing.B) {
			queue, msgs, body := fmt.Sprint("bench-", names.Add(1)), make([]weir.Message, c.count), make([]byte, c.size)
			for i := range msgs {
				msgs[i] = (weir.Message{Key: fmt.Append(nil, i%c.keys), Body: body})
				if !c.anonymous {
					msgs[i].ID = weir.ID{Origin: weir.Origin{1}, Offset: uint64(i)}
				}
			}
			sink := Must(rabbitmq.NewSink(rabbitmq.SinkConfig{URL: shared.URL, Queue: queue}))
			defer sink.Close()
			Timed(b, "sink", c.count, func() {
				for part := range slices.Chunk(msgs, min(5000, 4<<20/c.size)) {
					Equal(b, "Write", sink.Write(b.Context(), part), nil)
				}
			})

			source := Must(rabbitmq.NewSource(rabbitmq.SourceConfig{URL: shared.URL, Queue: queue, Dir: b.TempDir()}))
			defer source.Close()
			var left sync.WaitGroup
			left.Add(c.count)
			defer Background(b, Must(deliver.Open(source, deliver.Handler(func(context.Context, weir.Message) error {
				left.Done()
				return nil
			}), deliver.Config{Order: deliver.ByKey})).Run)()
			Timed(b, "source", c.count, left.Wait)
		})
	}
}

// BenchmarkBesideABareClient sends 200-byte persistent messages with confirms through a
// classic queue, with and without a consumer. Give it a -benchtime of 1x.
func BenchmarkBesideABareClient(b *testing.B) {
	NeedRabbitMQ(b)
	Equal(b, "starting RabbitMQ", startShared(), nil)
	for round := range 3 {
		for _, way := range []string{"publish", "trip"} {
			b.Run(fmt.Sprint(way, round), func(b *testing.B) {
				bareTrip(b, "bare", way == "trip", amqp.Publishing{})
				id := weir.ID{Origin: weir.NewOrigin()}.String()
				bareTrip(b, "bare-with-id", way == "trip", amqp.Publishing{MessageId: id, Headers: amqp.Table{"weir-id": id}})
				weirTrip(b, way == "trip")
			})
		}
	}
}

const tripCount, tripBatch = 20_000, 1000

func bareChannel(b *testing.B) *amqp.Channel {
	conn := Must(amqp.Dial(shared.URL))
	b.Cleanup(func() { conn.Close() })
	return Must(conn.Channel())
}

// tripQueue also returns how to delete the queue, so that it costs later trips nothing.
func tripQueue(b *testing.B) (name string, remove func()) {
	ch := bareChannel(b)
	name = Must(ch.QueueDeclare(fmt.Sprint("bench-", names.Add(1)), true, false, false, false, nil)).Name
	return name, func() { Must(ch.QueueDelete(name, false, false, false)) }
}

// bareTrip never pauses for a confirm until the end.
func bareTrip(b *testing.B, name string, consume bool, p amqp.Publishing) {
	queue, remove := tripQueue(b)
	defer remove()
	out, in := bareChannel(b), bareChannel(b)
	Equal(b, "Confirm", out.Confirm(false), nil)
	p.DeliveryMode, p.Body = amqp.Persistent, make([]byte, 200)
	var consuming sync.WaitGroup
	if consume {
		Equal(b, "Qos", in.Qos(2048, 0, false), nil)
		deliveries := Must(in.Consume(queue, "", false, false, false, false, nil))
		consuming.Go(func() {
			for i := range tripCount {
				if d := <-deliveries; i%250 == 249 {
					Equal(b, "Ack", d.Ack(true), nil)
				}
			}
		})
	}
	Timed(b, name, tripCount, func() {
		confirms := make([]*amqp.DeferredConfirmation, tripCount)
		for i := range confirms {
			confirms[i] = Must(out.PublishWithDeferredConfirm("", queue, false, false, p))
		}
		Equal(b, "refused", slices.ContainsFunc(confirms, func(c *amqp.DeferredConfirmation) bool { return !c.Wait() }), false)
		consuming.Wait()
	})
}

// weirTrip makes one write at a time, as a delivery in order does.
func weirTrip(b *testing.B, consume bool) {
	queue, remove := tripQueue(b)
	defer remove()
	msgs, body := make([]weir.Message, tripCount), make([]byte, 200)
	for i := range msgs {
		msgs[i] = weir.Message{ID: weir.ID{Origin: weir.Origin{1}, Offset: uint64(i)}, Body: body}
	}
	sink := Must(rabbitmq.NewSink(rabbitmq.SinkConfig{URL: shared.URL, Queue: queue}))
	defer sink.Close()
	var left sync.WaitGroup
	if consume {
		source := Must(rabbitmq.NewSource(rabbitmq.SourceConfig{URL: shared.URL, Queue: queue, Dir: b.TempDir()}))
		defer source.Close()
		left.Add(tripCount)
		defer Background(b, Must(deliver.Open(source, weir.SinkFunc(func(_ context.Context, msgs []weir.Message) error {
			left.Add(-len(msgs))
			return nil
		}), deliver.Config{})).Run)()
	}
	Timed(b, "weir", tripCount, func() {
		for part := range slices.Chunk(msgs, tripBatch) {
			Equal(b, "Write", sink.Write(b.Context(), part), nil)
		}
		left.Wait()
	})
}
