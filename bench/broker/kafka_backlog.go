package main

import (
	"context"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weirflow/weir/internal/testenv"
)

const kafkaKeys = 1000

// A kafkaServer is one broker for all trials, started by the first.
type kafkaServer struct {
	broker *testenv.Broker
	topics map[backlog]string
}

// A backlog is a topic of 200-byte events. The key of each is its offset modulo kafkaKeys.
type backlog struct{ partitions, each int }

func (k *kafkaServer) close() {
	if k.broker != nil {
		k.broker.Close()
	}
}

func (k *kafkaServer) start() (err error) {
	if k.broker == nil {
		k.topics = map[backlog]string{}
		k.broker, err = testenv.StartKafka()
	}
	return err
}

// topic returns the name of a backlog, which it writes the first time.
func (k *kafkaServer) topic(ctx context.Context, b backlog) (name string, err error) {
	if err := k.start(); err != nil {
		return "", err
	}
	if name, written := k.topics[b]; written {
		return name, nil
	}
	name = fmt.Sprintf("events-%d-%d", b.partitions, b.each)
	k.topics[b] = name
	if err := k.broker.CreateTopic(name, b.partitions); err != nil {
		return "", err
	}
	client, err := kgo.NewClient(kgo.SeedBrokers(k.broker.Address), kgo.DefaultProduceTopic(name), kgo.RecordPartitioner(kgo.ManualPartitioner()))
	if err != nil {
		return "", err
	}
	defer client.Close()
	random, records := rand.New(rand.NewPCG(1, 2)), []*kgo.Record{}
	for offset := range b.each {
		for partition := range int32(b.partitions) {
			body := fmt.Appendf(make([]byte, 0, 200), `{"id":"%016x%016x","customer":%4d,"total":%6d,"status":"paid","note":"%-103s"}`,
				random.Uint64(), random.Uint64(), offset%kafkaKeys, random.IntN(1e6), "leave the parcel with a neighbour if nobody answers the door")
			records = append(records, &kgo.Record{Partition: partition, Key: binary.BigEndian.AppendUint16(nil, uint16(offset%kafkaKeys)), Value: body})
		}
		if len(records) >= 4000 || offset == b.each-1 {
			if err := client.ProduceSync(ctx, records...).FirstErr(); err != nil {
				return "", err
			}
			records = records[:0]
		}
	}
	return name, nil
}

// An orderCheck sees that each key's records come in order, once, and all of them.
// It takes no lock, which is safe only if no key is in two handlers at once.
type orderCheck struct {
	backlog
	first    sync.Once
	began    time.Time
	rounds   [][kafkaKeys]int64
	finished atomic.Int64 // keys
	wrong    atomic.Int64
	finish   func()
}

func newOrderCheck(b backlog, finish func()) *orderCheck {
	return &orderCheck{backlog: b, rounds: make([][kafkaKeys]int64, b.partitions), finish: finish}
}

func (c *orderCheck) see(partition int32, key int, offset int64) {
	c.first.Do(func() { c.began = time.Now() })
	round := &c.rounds[partition][key]
	if offset != *round*kafkaKeys+int64(key) {
		c.wrong.Add(1)
	}
	*round++
	if offset+kafkaKeys >= int64(c.each) && c.finished.Add(1) == c.keys() {
		c.finish()
	}
}

func (c *orderCheck) keys() int64 { return int64(c.partitions * min(c.each, kafkaKeys)) }

func (c *orderCheck) result() error {
	if wrong, unfinished := c.wrong.Load(), c.keys()-c.finished.Load(); wrong > 0 || unfinished != 0 {
		return fmt.Errorf("%d records came out of turn, and %d keys did not reach their end", wrong, unfinished)
	}
	return nil
}
