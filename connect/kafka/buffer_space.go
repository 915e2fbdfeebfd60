package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/internal/await"
)

// samples is how many batches a backlog's size is first estimated from. Each later one
// takes the place of a part of them.
const samples = 16

// A keeper does for a buffer's topic what Kafka's retention cannot, since that knows
// nothing of readers: it deletes only what they all have, and it bounds the rest.
type keeper struct {
	*Buffer
	log  *Letters
	turn await.Turn // guards the rest
	book book

	// settled is the ledger as it was last saved for the time's sake, and when.
	settled   string
	settledAt time.Time
	// offsetBytes is what an offset of the backlog takes on a broker, on average.
	offsetBytes float64
	sampled     int
}

// An extent is the offsets that a topic has.
type extent struct {
	layout
	starts, ends map[int32]int64
}

// keepSpace is the keeper's job.
func (k *keeper) keepSpace() {
	for alive := true; alive; alive = pause(k.life, reviewEvery, nil) {
		err := k.describe(k.alone(k.life, k.review))
		k.update(func() { k.stats.Err = err })
	}
}

func (k *keeper) alone(ctx context.Context, work func(context.Context) error) error {
	if err := k.turn.Take(ctx); err != nil {
		return err
	}
	defer k.turn.Release()
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	return work(ctx)
}

func (k *keeper) review(ctx context.Context) error {
	topic, err := k.follow(ctx)
	if errors.Is(err, kerr.UnknownTopicOrPartition) && topic.name == "" {
		// It takes an append that fails to have the topic made again.
		k.update(func() { k.stats.BacklogBytes, k.full = 0, nil })
	}
	if err != nil {
		return err
	}
	err = k.report(ctx, topic)
	if time.Since(k.settledAt) >= min(k.cfg.Retain/4, time.Minute) {
		err = cmp.Or(err, k.settle(ctx, topic))
	}
	return err
}

// follow brings the book up to date. It saves at once what others could not work out for
// themselves later: a new reader, from where one has gone back, and a ledger that was lost.
func (k *keeper) follow(ctx context.Context) (topic extent, err error) {
	for l := &k.book; ; {
		if err := l.load(ctx); err != nil {
			return topic, err
		}
		if topic.layout, err = describeTopic(ctx, k.cluster.client, k.cfg.Topic); err != nil {
			return topic, err
		}
		if topic.starts, topic.ends, err = k.cluster.locateRetained(ctx, topic.layout, Earliest()); err != nil {
			return topic, err
		}
		if l.Topic != topic.mark() {
			l.begin(topic.mark())
		}
		wentBack, err := k.find(ctx, topic, slices.Collect(maps.Keys(l.Readers)))
		if err != nil {
			return topic, err
		}

		var newcomers []string
		k.update(func() { newcomers = slices.Collect(maps.Keys(k.readers)) })
		newcomers = slices.DeleteFunc(newcomers, func(name string) bool { _, known := l.Readers[name]; return known })
		if len(newcomers) == 0 && !wentBack && (l.Follows >= 0 || len(l.Readers) == 0) {
			return topic, nil
		}
		if _, err := k.find(ctx, topic, newcomers); err != nil {
			return topic, err
		}
		if won, err := l.save(ctx); won || err != nil {
			return topic, err
		}
	}
}

// find puts in the book where some readers are, and reports whether any has gone back.
func (k *keeper) find(ctx context.Context, topic extent, readers []string) (wentBack bool, _ error) {
	views := map[string]survey{}
	for _, name := range readers {
		view, err := k.cluster.survey(ctx, topic.layout, k.cfg.group(name))
		if err != nil {
			return false, err
		}
		views[name] = view
	}
	for name, view := range views {
		last := k.book.positions(name)
		for partition, start := range topic.starts {
			at, _, begun := view.resolve(partition, last)
			if begun = begun && at.topic == view.topic; !begun {
				at.next = start
			}
			wentBack = k.book.move(name, partition, at, begun, topic.ends[partition]) || wentBack
		}
	}
	k.book.advance(topic.starts, topic.ends)
	return wentBack, nil
}

// settle saves where the readers are, and deletes what they have read and is not recent.
func (k *keeper) settle(ctx context.Context, topic extent) error {
	l, before := &k.book, map[int32]int64{}
	// The log is read whole, so if it cannot be trimmed it must not grow.
	if l.Follows > 0 {
		if err := k.log.deleteBefore(ctx, l.Follows); err != nil {
			return err
		}
	}
	if k.trims.Load() {
		recent, err := k.cluster.locate(ctx, topic.layout, AtTime(time.Now().Add(-k.cfg.Retain)))
		if err != nil {
			return err
		}
		for partition, offset := range recent {
			if offset = min(offset, l.Read[partition]); offset > topic.starts[partition] {
				before[partition], l.Trimmed[partition] = offset, max(offset, l.Trimmed[partition])
			}
		}
	}
	state := fmt.Sprint(l.Readers)
	if state == k.settled && len(before) == 0 {
		k.settledAt = time.Now()
		return nil
	}
	if won, err := l.save(ctx); !won || err != nil {
		return err
	}
	if len(before) > 0 {
		if err := k.cluster.deleteBefore(ctx, topic.name, before); err != nil {
			return err
		}
	}
	k.settled, k.settledAt = state, time.Now()
	return nil
}

// report measures the backlog, and the readers that this process has not opened.
func (k *keeper) report(ctx context.Context, topic extent) error {
	from := map[int32]int64{}
	for partition := range topic.starts {
		from[partition] = min(k.book.Read[partition]+k.book.Spared[partition], topic.ends[partition])
	}
	bytes, err := k.weigh(ctx, topic.layout, from, topic.ends)
	if err != nil {
		return fmt.Errorf("measuring the backlog: %w", err)
	}
	others, slowest, worst := map[string]ReaderStats{}, "any that is to come", uint64(0)
	for name, places := range k.book.Readers {
		var reader ReaderStats
		for partition, end := range topic.ends {
			reader.Lag += uint64(max(end-max(places[partition].Next, topic.starts[partition]), 0))
		}
		if reader.Lag > worst {
			slowest, worst = name, reader.Lag
		}
		var opened bool
		k.update(func() { opened = k.readers[name] })
		if !opened {
			groups, groupErr := kadm.NewClient(k.cluster.client).DescribeGroups(ctx, k.cfg.group(name))
			reader.Members, err = len(groups[k.cfg.group(name)].Members), cmp.Or(err, groupErr)
			others[name] = reader
		}
	}
	k.update(func() {
		k.stats.BacklogBytes, k.stats.Others, k.full = bytes, others, nil
		if bytes >= k.cfg.MaxBytes {
			k.full = fmt.Errorf("%w: topic %s has about %d bytes unread, and the reader furthest behind is %s", weir.ErrFull, topic.name, bytes, slowest)
		}
	})
	return err
}

// weigh estimates the bytes between two offsets of each partition, from the batches at
// offsets picked at random. Kafka tells a partition's size only to the cluster's
// administrators, and then counts what has been read.
func (k *keeper) weigh(ctx context.Context, topic layout, from, to map[int32]int64) (int64, error) {
	var offsets int64
	for partition := range from {
		offsets += to[partition] - from[partition]
	}
	for first := true; offsets > 0 && (first || k.sampled < samples); first = false {
		pick := rand.Int64N(offsets)
		for partition := range from {
			if pick -= to[partition] - from[partition]; pick < 0 {
				bytes, err := k.bytesAt(ctx, topic, partition, to[partition]+pick)
				if err != nil {
					return 0, err
				}
				k.sampled = min(k.sampled+1, samples)
				k.offsetBytes += (bytes - k.offsetBytes) / float64(k.sampled)
				break
			}
		}
	}
	return int64(float64(offsets) * k.offsetBytes), nil
}

// bytesAt returns an offset's share of the batch that it is in.
func (k *keeper) bytesAt(ctx context.Context, topic layout, partition int32, offset int64) (float64, error) {
	// A broker sends the first batch whole, however little is asked for.
	ask := kmsg.NewFetchRequestTopicPartition()
	ask.Partition, ask.FetchOffset, ask.PartitionMaxBytes = partition, offset, 1
	request := kmsg.NewPtrFetchRequest()
	request.Topics = []kmsg.FetchRequestTopic{{Topic: topic.name, TopicID: topic.id, Partitions: []kmsg.FetchRequestTopicPartition{ask}}}
	response, err := request.RequestWith(ctx, k.cluster.client.Broker(int(topic.leaders[partition].broker)))
	if err != nil {
		return 0, err
	}
	if len(response.Topics) != 1 || len(response.Topics[0].Partitions) != 1 {
		return 0, cmp.Or[error](kerr.ErrorForCode(response.ErrorCode), kerr.UnknownTopicOrPartition)
	}
	answer := response.Topics[0].Partitions[0]
	var batch kmsg.RecordBatch
	if err := cmp.Or(kerr.ErrorForCode(answer.ErrorCode), batch.ReadFrom(answer.RecordBatches)); err != nil {
		return 0, err
	}
	return float64(lengthEnd+batch.Length) / float64(max(batch.LastOffsetDelta+1, 1)), nil
}
