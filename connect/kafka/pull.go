package kafka

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/internal/await"
)

// A broker holds a request until it has records for it, or for this long. The wait
// starts short, since a partition that was left out may soon need the connection.
const shortestPoll, longestPoll = 5 * time.Millisecond, 500 * time.Millisecond

// An ask is one partition of a request.
type ask struct {
	feed *feed
	from int64
}

// pull is the job that fetches the partitions that one broker leads.
func (s *Source) pull(broker int32) {
	poll, failures := shortestPoll, streak{patience: patience}
	for s.life.Err() == nil {
		s.mu.Lock()
		request, asks, all := s.plan(broker)
		if len(asks) == 0 {
			s.pullers[broker] = nil
			await.Unlocked(s.life, &s.mu, s.changed.Next())
			s.mu.Unlock()
			continue
		}
		s.mu.Unlock()

		poll = min(2*poll, longestPoll)
		if all {
			poll = longestPoll
		}
		request.MaxWaitMillis = int32(poll.Milliseconds())
		arrived, err := s.request(broker, request, asks)
		if arrived {
			poll = shortestPoll / 2
		}
		s.update(func() { s.pullers[broker] = failures.note(err) })
		if err != nil {
			s.review.Send() // The leader may have moved.
		}
		if err != nil && !arrived {
			pause(s.life, failures.delay(), nil)
		}
	}
}

// plan returns a request for those of a broker's partitions that have room, and
// reports whether that is all of them.
func (s *Source) plan(broker int32) (_ *kmsg.FetchRequest, _ map[int32]ask, all bool) {
	use := s.usage()
	// A message that overfills the delivery's window is not joined by the next, which may be as large.
	if use.fetched >= s.fetchBytes() || s.window.Bytes > 0 && use.held.Bytes > s.window.Bytes {
		return nil, nil, false
	}
	behind := 0
	for partition, f := range s.feeds {
		if s.ends[partition] > f.wanted {
			behind++
		}
	}
	share := max(s.fetchBytes()/max(behind, 1), 1)

	var hungry []*feed
	all = true
	for partition, f := range s.feeds {
		if s.topic.leaders[partition].broker != broker || f.fault != nil {
			continue
		}
		if _, allowed := s.allowance(f, use, weir.Size{}); allowed && f.fetched < share {
			hungry = append(hungry, f)
		} else {
			all = false
		}
	}
	// Only the first that has records is sent a batch that is larger than its share.
	slices.SortFunc(hungry, func(a, b *feed) int { return cmp.Compare(a.filled, b.filled) })

	topic, asks := kmsg.FetchRequestTopic{Topic: s.topic.name, TopicID: s.topic.id}, map[int32]ask{}
	for _, f := range hungry {
		p := kmsg.NewFetchRequestTopicPartition()
		p.Partition, p.FetchOffset, p.PartitionMaxBytes = f.lease.Partition, f.wanted, int32(share)
		p.CurrentLeaderEpoch = s.topic.leaders[p.Partition].epoch
		topic.Partitions, asks[p.Partition] = append(topic.Partitions, p), ask{f, f.wanted}
	}
	request := kmsg.NewPtrFetchRequest()
	request.Topics, request.MinBytes, request.MaxBytes = []kmsg.FetchRequestTopic{topic}, 1, int32(s.fetchBytes()/len(s.pullers))
	if !s.cfg.ReadUncommitted {
		request.IsolationLevel = 1
	}
	return request, asks, all
}

// request sends a fetch and files its answers. It must be called without mu.
func (s *Source) request(broker int32, request *kmsg.FetchRequest, asks map[int32]ask) (arrived bool, err error) {
	response, err := request.RequestWith(s.life, s.cluster.client.Broker(int(broker)))
	if err != nil {
		return false, err
	}
	err = kerr.ErrorForCode(response.ErrorCode)
	for _, topic := range response.Topics {
		shared := 0
		for _, answer := range topic.Partitions {
			shared += min(len(answer.RecordBatches), 1)
		}
		for _, answer := range topic.Partitions {
			if shared > 1 {
				answer.RecordBatches = bytes.Clone(answer.RecordBatches) // Or a stalled partition would pin the others' bytes.
			}
			if a, asked := asks[answer.Partition]; asked {
				arrived, err = arrived || len(answer.RecordBatches) > 0, cmp.Or(s.file(s.life, a, answer), err)
			}
		}
	}
	return arrived, err
}

// file gives a feed its part of a response.
func (s *Source) file(ctx context.Context, a ask, answer kmsg.FetchResponseTopicPartition) error {
	c, fault := split(answer.RecordBatches, answer.AbortedTransactions)
	if fault != nil {
		fault = unreadable(answer.Partition, max(a.from, c.next), fault)
	}
	switch err := kerr.ErrorForCode(answer.ErrorCode); {
	case errors.Is(err, kerr.OffsetOutOfRange):
		if fault = s.outOfRange(ctx, a); !errors.Is(fault, ErrPositionLost) {
			return fault
		}
	case err != nil:
		return fmt.Errorf("partition %d: %w", answer.Partition, err)
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	f := a.feed
	if f.wanted != a.from || f.fault != nil || !f.lease.Held() {
		return nil
	}
	f.fault = fault
	if c.next <= f.wanted {
		return nil
	}
	if f.fetched == 0 {
		f.loaded = time.Now()
	}
	s.turns++
	f.chunks, f.fetched, f.wanted, f.filled = append(f.chunks, c), f.fetched+c.bytes, c.next, s.turns
	s.ends[answer.Partition] = answer.LastStableOffset
	if s.cfg.ReadUncommitted {
		s.ends[answer.Partition] = answer.HighWatermark
	}
	return nil
}

// outOfRange says what became of an offset that a partition does not have. A buffer trims only
// what every reader has had, so one that was going back there as it went goes on after it.
func (s *Source) outOfRange(ctx context.Context, a ask) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	partition, offset := a.feed.lease.Partition, a.from
	_, has, err := s.cluster.retained(ctx, s.cfg.Topic, partition)
	var trimmed map[int32]int64
	if err == nil && s.consult != nil {
		_, trimmed, err = s.consult(ctx)
	}
	switch {
	case err != nil:
		return err
	case offset < has.from && has.from <= trimmed[partition]:
		s.update(func() {
			a.feed.wanted = max(a.feed.wanted, has.from)
			a.feed.advance(has.from, nil)
		})
		return nil
	case offset < has.from:
		return fmt.Errorf("%w: offsets %d to %d of partition %d were removed before they were read; seek to offset %d or later to go on without them",
			ErrPositionLost, offset, has.from-1, partition, has.from)
	}
	return fmt.Errorf("%w: the group is at offset %d of partition %d, which ended before that and now has offsets %d to %d; seek to one of them to go on",
		ErrPositionLost, offset, partition, has.from, has.to)
}
