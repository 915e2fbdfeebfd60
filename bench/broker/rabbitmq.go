package main

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/bench/internal/measure"
	"github.com/weirflow/weir/connect/rabbitmq"
	"github.com/weirflow/weir/deliver"
	"github.com/weirflow/weir/internal/testenv"
)

// A rabbitServer is started by the first trial that needs it.
type rabbitServer struct{ broker *testenv.Rabbit }

func (r *rabbitServer) close() {
	if r.broker != nil {
		r.broker.Close()
	}
}

func (r *rabbitServer) drainCase(quick bool) measure.Case {
	events := 100_000
	if quick {
		events = 20_000
	}
	return measure.Case{
		Name: "broker/rabbitmq", Unit: "events/s", Target: 2,
		Weir: r.trial(events, drainThroughWeir),
		Peers: []measure.Peer{
			{Name: "amqp091-go, prefetch 32", Trial: r.trial(events, ackEvery(1, 32))},
			{Name: "amqp091-go, prefetch 2048, an ack for 256", Trial: r.trial(events, ackEvery(256, 2048)), Baseline: true},
		},
	}
}

// A drainer gives each message of a queue to handle until ctx ends, and acknowledges them.
type drainer func(ctx context.Context, url, queue string, handle func(body []byte)) error

// trial fills a new quorum queue, and times a consumer from before it connects
// until it has acknowledged everything and closed.
func (r *rabbitServer) trial(events int, drain drainer) measure.Trial {
	return func(ctx context.Context) (_ float64, err error) {
		if r.broker == nil {
			if r.broker, err = testenv.StartRabbitMQ(); err != nil {
				return 0, err
			}
		}
		defer func() {
			if err != nil {
				r.close() // The suite exits at once.
			}
		}()
		ctx, cancel := context.WithTimeout(ctx, 3*time.Minute)
		defer cancel()
		queue := rand.Text()
		if err := fillQueue(ctx, r.broker.URL, queue, events); err != nil {
			return 0, err
		}

		draining, finish := context.WithCancel(ctx)
		defer finish()
		var disorder error
		next, began := 0, time.Now()
		err = drain(draining, r.broker.URL, queue, func(body []byte) {
			if n := int(binary.BigEndian.Uint32(body)); n != next && disorder == nil {
				disorder = fmt.Errorf("got event %d, want %d", n, next)
			}
			if next++; next == events {
				finish()
			}
		})
		took := time.Since(began)
		return float64(events) / took.Seconds(), cmp.Or(err, ctx.Err(), disorder, deleteDrained(r.broker.URL, queue))
	}
}

// fillQueue publishes numbered events of 200 bytes. They have no ID, as those of
// most publishers do not, which is the more work for Weir's source.
func fillQueue(ctx context.Context, url, queue string, events int) error {
	sink, err := rabbitmq.NewSink(rabbitmq.SinkConfig{URL: url, Queue: queue, QueueType: rabbitmq.Quorum})
	if err != nil {
		return err
	}
	defer sink.Close()
	for n := 0; n < events && err == nil; {
		batch := make([]weir.Message, min(5000, events-n))
		for i := range batch {
			batch[i].Body = make([]byte, 200)
			binary.BigEndian.PutUint32(batch[i].Body, uint32(n))
			n++
		}
		err = sink.Write(ctx, batch)
	}
	return err
}

func deleteDrained(url, queue string) error {
	return onChannel(url, func(ch *amqp.Channel) error {
		left, err := ch.QueueDelete(queue, false, false, false)
		if left > 0 {
			return fmt.Errorf("%d events were not acknowledged", left)
		}
		return err
	})
}

func onChannel(url string, use func(*amqp.Channel) error) error {
	conn, err := amqp.Dial(url)
	if err != nil {
		return err
	}
	defer conn.Close()
	ch, err := conn.Channel()
	if err != nil {
		return err
	}
	return errors.Join(use(ch), ch.Close())
}

func drainThroughWeir(ctx context.Context, url, queue string, handle func([]byte)) error {
	source, err := rabbitmq.NewSource(rabbitmq.SourceConfig{URL: url, Queue: queue})
	if err != nil {
		return err
	}
	defer source.Close()
	delivery, err := deliver.Open(source, deliver.Handler(func(_ context.Context, m weir.Message) error {
		handle(m.Body)
		return nil
	}), deliver.Config{})
	if err != nil {
		return err
	}
	return delivery.Run(ctx)
}

// ackEvery is the bare client, with one acknowledgement for so many messages.
func ackEvery(messages uint64, prefetch int) drainer {
	return func(ctx context.Context, url, queue string, handle func([]byte)) error {
		return onChannel(url, func(ch *amqp.Channel) error {
			if err := ch.Qos(prefetch, 0, false); err != nil {
				return err
			}
			deliveries, err := ch.Consume(queue, "", false, false, false, false, nil)
			if err != nil {
				return err
			}
			for d := range deliveries {
				handle(d.Body)
				last := ctx.Err() != nil
				if last || d.DeliveryTag%messages == 0 {
					err = d.Ack(messages > 1)
				}
				if last || err != nil {
					break
				}
			}
			return err
		})
	}
}
