package rabbitmq_test

import (
	"context"
	"log"
	"os"
	"time"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/connect/rabbitmq"
	"github.com/weirflow/weir/deliver"
)

func bill(context.Context, weir.Message) error { return nil }

func ExampleSource() {
	ctx, url := context.Background(), os.Getenv("AMQP_URL")

	source, err := rabbitmq.NewSource(rabbitmq.SourceConfig{
		URL:      url,
		Queue:    "billing",
		Bindings: []rabbitmq.Binding{{Exchange: "shop", Key: "orders.#"}},
	})
	if err != nil {
		log.Panic(err)
	}
	defer source.Close()

	delivery, err := deliver.Open(source, deliver.Handler(bill), deliver.Config{})
	if err != nil {
		log.Panic(err)
	}
	if err := delivery.Run(ctx); err != nil {
		log.Panic(err)
	}
}

func ExampleSource_Retry() {
	ctx, url := context.Background(), os.Getenv("AMQP_URL")
	source, err := rabbitmq.NewSource(rabbitmq.SourceConfig{URL: url, Queue: "billing"})
	if err != nil {
		log.Panic(err)
	}
	defer source.Close()

	dead, err := rabbitmq.NewSink(rabbitmq.SinkConfig{URL: url, Queue: "billing.dead"})
	if err != nil {
		log.Panic(err)
	}
	defer dead.Close()

	handle, err := source.Retry(bill, 10*time.Second, time.Minute, time.Hour)
	if err != nil {
		log.Panic(err)
	}
	delivery, err := deliver.Open(source, handle, deliver.Config{Order: deliver.AnyOrder, DeadLetters: dead.DeadLetters()})
	if err != nil {
		log.Panic(err)
	}
	if err := delivery.Run(ctx); err != nil {
		log.Panic(err)
	}
}

func ExampleSink_delay() {
	ctx, url := context.Background(), os.Getenv("AMQP_URL")

	reminders, err := rabbitmq.NewSink(rabbitmq.SinkConfig{
		URL:   url,
		Queue: "reminders",
		Delay: func(m *weir.Message) time.Duration { return time.Until(m.Time.Add(24 * time.Hour)) },
	})
	if err != nil {
		log.Panic(err)
	}
	defer reminders.Close()

	if err := reminders.Write(ctx, []weir.Message{{Time: time.Now(), Body: []byte(`{"cart":7}`)}}); err != nil {
		log.Panic(err)
	}
}
