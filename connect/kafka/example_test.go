package kafka_test

import (
	"bytes"
	"context"
	"crypto/tls"
	"log"
	"os"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/connect/kafka"
	"github.com/weirflow/weir/deliver"
)

func bill(context.Context, weir.Message) error { return nil }

func ExampleSource() {
	ctx := context.Background()

	cluster := kafka.Cluster{Brokers: []string{"127.0.0.1:9092"}}
	source, err := kafka.NewSource(kafka.SourceConfig{Cluster: cluster, Topic: "orders", Group: "billing"})
	if err != nil {
		log.Panic(err)
	}
	defer source.Close()
	dead, err := kafka.NewSink(kafka.SinkConfig{Cluster: cluster, Topic: "orders.dead"})
	if err != nil {
		log.Panic(err)
	}
	defer dead.Close()

	delivery, err := deliver.Open(source, deliver.Handler(bill), deliver.Config{Order: deliver.ByKey, DeadLetters: dead.DeadLetters()})
	if err != nil {
		log.Panic(err)
	}
	if err := delivery.Run(ctx); err != nil {
		log.Panic(err)
	}
}

func ExampleCluster() {
	cluster := kafka.Cluster{
		Brokers: []string{"127.0.0.1:9093"},
		TLS:     &tls.Config{},
		SASL:    kafka.SASL{Mechanism: "SCRAM-SHA-512", User: "billing", Password: os.Getenv("KAFKA_PASSWORD")},
	}
	sink, err := kafka.NewSink(kafka.SinkConfig{Cluster: cluster, Topic: "invoices"})
	if err != nil {
		log.Panic(err)
	}
	defer sink.Close()
}

func ExampleQueue() {
	ctx, cluster := context.Background(), kafka.Cluster{Brokers: []string{"127.0.0.1:9092"}}

	dead, err := kafka.NewSink(kafka.SinkConfig{Cluster: cluster, Topic: "jobs.dead"})
	if err != nil {
		log.Panic(err)
	}
	defer dead.Close()

	queue, err := kafka.NewQueue(kafka.QueueConfig{Cluster: cluster, Topic: "jobs", Group: "workers", DeadLetters: dead.DeadLetters()})
	if err != nil {
		log.Panic(err)
	}
	defer queue.Close()
	delivery, err := deliver.Open(queue, deliver.Handler(bill), deliver.Config{Order: deliver.AnyOrder, DeadLetters: dead.DeadLetters()})
	if err != nil {
		log.Panic(err)
	}
	if err := delivery.Run(ctx); err != nil {
		log.Panic(err)
	}
}

func ExamplePipe() {
	ctx, cluster := context.Background(), kafka.Cluster{Brokers: []string{"127.0.0.1:9092"}}

	pipe, err := kafka.NewPipe(kafka.PipeConfig{
		From: kafka.SourceConfig{Cluster: cluster, Topic: "words", Group: "shouting"},
		To:   "loud-words",
		Transform: func(_ context.Context, m weir.Message) ([]weir.Message, error) {
			m.Body = bytes.ToUpper(m.Body)
			return []weir.Message{m}, nil
		},
	})
	if err != nil {
		log.Panic(err)
	}
	if err := pipe.Run(ctx); err != nil {
		log.Panic(err)
	}
}
