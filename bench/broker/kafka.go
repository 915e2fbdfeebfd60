package main

import (
	"context"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/bench/internal/measure"
	"github.com/weirflow/weir/connect/kafka"
	"github.com/weirflow/weir/deliver"
)

func (k *kafkaServer) keyedCase(quick bool) measure.Case {
	const handlerTime = 2 * time.Millisecond
	// The peer would take ten minutes over the longer topic, and is no faster for it.
	long, short := backlog{partitions: 1, each: 400_000}, backlog{partitions: 1, each: 1500}
	if quick {
		long.each, short.each = 100_000, 500
	}
	work := func() { time.Sleep(handlerTime) }
	return measure.Case{
		Name: "broker/kafka-keyed", Unit: "events/s", Target: 100,
		Weir:  k.trial(long, work, throughWeir(deliver.ByKey)),
		Peers: []measure.Peer{{Name: "franz-go, a worker a partition", Trial: k.trial(short, work, workerPerPartition)}},
	}
}

func (k *kafkaServer) rawCase(quick bool) measure.Case {
	b, nothing := backlog{partitions: 4, each: 1_000_000}, func() {}
	if quick {
		b.each = 250_000
	}
	return measure.Case{
		Name: "broker/kafka-raw", Unit: "events/s", Target: 0.8,
		Weir: k.trial(b, nothing, throughWeir(deliver.InOrder)),
		Peers: []measure.Peer{
			{Name: "franz-go poll loop", Trial: k.trial(b, nothing, pollLoop())},
			{Name: "franz-go poll loop, 8 MiB fetches", Trial: k.trial(b, nothing, pollLoop(kgo.FetchMaxPartitionBytes(8<<20)))},
		},
	}
}

// A consumer gives each record of a topic to handle until ctx ends, and commits.
type consumer func(ctx context.Context, from subscription, handle handler) error

type subscription struct{ broker, topic, group string }

type handler func(partition int32, key []byte, offset int64)

// trial times a new group from its first record until it has committed its last.
func (k *kafkaServer) trial(b backlog, work func(), consume consumer) measure.Trial {
	return func(ctx context.Context) (_ float64, err error) {
		defer func() {
			if err != nil {
				k.close() // The suite exits at once.
			}
		}()
		ctx, cancel := context.WithTimeout(ctx, 3*time.Minute)
		defer cancel()
		topic, err := k.topic(ctx, b)
		if err != nil {
			return 0, err
		}
		from := subscription{k.broker.Address, topic, rand.Text()}
		consuming, finish := context.WithCancel(ctx)
		defer finish()
		check := newOrderCheck(b, finish)
		if err := consume(consuming, from, func(partition int32, key []byte, offset int64) {
			work()
			check.see(partition, int(binary.BigEndian.Uint16(key)), offset)
		}); err != nil {
			return 0, err
		}
		took := time.Since(check.began)
		return float64(b.partitions*b.each) / took.Seconds(), errors.Join(check.result(), k.checkCommits(ctx, from, b))
	}
}

func throughWeir(order deliver.Order) consumer {
	return func(ctx context.Context, from subscription, handle handler) error {
		source, err := kafka.NewSource(kafka.SourceConfig{Cluster: kafka.Cluster{Brokers: []string{from.broker}}, Topic: from.topic, Group: from.group})
		if err != nil {
			return err
		}
		defer source.Close()
		delivery, err := deliver.Open(source, deliver.Handler(func(_ context.Context, m weir.Message) error {
			handle(m.ID.Partition, m.Key, int64(m.Offset))
			return nil
		}), deliver.Config{Order: order})
		if err != nil {
			return err
		}
		return delivery.Run(ctx)
	}
}

// poll runs franz-go's group consumer, which commits by itself every five seconds.
func poll(ctx context.Context, from subscription, each func(kgo.Fetches), options ...kgo.Opt) error {
	client, err := kgo.NewClient(append(options, kgo.SeedBrokers(from.broker), kgo.ConsumeTopics(from.topic), kgo.ConsumerGroup(from.group),
		kgo.FetchIsolationLevel(kgo.ReadCommitted()), kgo.FetchMaxWait(100*time.Millisecond))...)
	if err != nil {
		return err
	}
	defer client.Close()
	for ctx.Err() == nil {
		fetches := client.PollFetches(ctx)
		if err := fetches.Err(); err != nil {
			return err
		}
		each(fetches)
	}
	return client.CommitUncommittedOffsets(context.WithoutCancel(ctx))
}

func pollLoop(options ...kgo.Opt) consumer {
	return func(ctx context.Context, from subscription, handle handler) error {
		return poll(ctx, from, func(fetches kgo.Fetches) {
			fetches.EachRecord(func(r *kgo.Record) { handle(r.Partition, r.Key, r.Offset) })
		}, options...)
	}
}

func workerPerPartition(ctx context.Context, from subscription, handle handler) error {
	return poll(ctx, from, func(fetches kgo.Fetches) {
		var workers sync.WaitGroup
		fetches.EachPartition(func(p kgo.FetchTopicPartition) {
			workers.Go(func() { p.EachRecord(func(r *kgo.Record) { handle(r.Partition, r.Key, r.Offset) }) })
		})
		workers.Wait()
	})
}

func (k *kafkaServer) checkCommits(ctx context.Context, from subscription, b backlog) error {
	admin := k.broker.Admin()
	defer admin.Close()
	commits, err := admin.FetchOffsets(ctx, from.group)
	for partition := range int32(b.partitions) {
		if commit, _ := commits.Lookup(from.topic, partition); err == nil && commit.At != int64(b.each) {
			err = fmt.Errorf("partition %d is committed to %d of %d", partition, commit.At, b.each)
		}
	}
	return err
}
