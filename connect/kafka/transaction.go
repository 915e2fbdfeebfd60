package kafka

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirflow/weir"
)

var errTakenBack = errors.New("a partition was taken back")

// transact writes the output of items and moves the group past them, or does neither.
// Once begun it goes on after ctx ends, since an open transaction holds up readers.
func (p *Pipe) transact(ctx context.Context, items []item) (err error) {
	if ctx.Err() != nil {
		return ctx.Err()
	}
	var output, letters []weir.Message
	next := map[weir.Lease]int64{}
	for i := range items {
		it := &items[i]
		next[it.lease] = int64(it.input.Offset) + 1
		if it.dead {
			letters = append(letters, it.output...)
		} else {
			output = append(output, it.output...)
		}
	}

	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), p.timeout())
	defer cancel()
	if len(output)+len(letters) == 0 {
		for lease, offset := range next {
			err = cmp.Or(err, p.source.Commit(ctx, weir.Progress{Lease: lease, Next: uint64(offset)}))
		}
	} else if err = p.attempt(ctx, output, letters, next); err != nil {
		p.abort()
	}
	if err == nil {
		p.source.update(func() {
			s := &p.stats
			s.Read, s.Written, s.Dead, s.Err = s.Read+uint64(len(items)), s.Written+uint64(len(output)), s.Dead+uint64(len(letters)), nil
		})
	}
	return err
}

func (p *Pipe) attempt(ctx context.Context, output, letters []weir.Message, next map[weir.Lease]int64) error {
	if err := p.connect(ctx); err != nil {
		return err
	}
	client := p.client
	defer context.AfterFunc(ctx, client.Close)()
	if err := client.BeginTransaction(); err != nil {
		return err
	}
	outcomes := slices.Concat(produce(ctx, client, p.cfg.To, output), produce(ctx, client, p.cfg.DeadLetters, letters))
	if i := slices.IndexFunc(outcomes, weir.IsRejected); i >= 0 {
		return outcomes[i]
	} else if err := cmp.Or(outcomes...); err != nil {
		return cmp.Or(ctx.Err(), err)
	}
	return p.source.commitIn(ctx, client, p.id, next)
}

// abort ends a transaction in whatever state, by starting a producer under the same id.
func (p *Pipe) abort() {
	p.disconnect()
	ctx, cancel := context.WithTimeout(context.Background(), p.timeout()/2)
	defer cancel()
	if p.connect(ctx) != nil {
		p.disconnect() // The transaction then times out.
	}
}

// rewind has every partition start again from what the group has committed. It must
// be called without mu.
func (s *Source) rewind() {
	s.update(s.revokeAll)
	s.review.Send()
}

// commitIn adds progress to a producer's transaction, and commits that.
func (s *Source) commitIn(ctx context.Context, producer *kgo.Client, id string, next map[weir.Lease]int64) error {
	// A plain commit of the old progress, coming after this one, would win.
	if err := s.offsets.Take(ctx); err != nil {
		return err
	}
	defer s.offsets.Release()

	s.mu.Lock()
	s.revokeIfExpired()
	as, member := s.member.credentials()
	offsets, positions := kmsg.TxnOffsetCommitRequestTopic{Topic: s.topic.name, TopicID: s.topic.id}, map[*feed]position{}
	for lease, offset := range next {
		if f := s.feedOf(lease); f != nil {
			at := f.progress.advance(offset, nil)
			positions[f] = at
			offsets.Partitions = append(offsets.Partitions, kmsg.TxnOffsetCommitRequestTopicPartition{
				Partition: lease.Partition, Offset: at.next, LeaderEpoch: -1, Metadata: new(at.metadata(s.metadataLimit)),
			})
		}
	}
	s.mu.Unlock()
	if !member || len(positions) < len(next) {
		return errTakenBack
	}

	err := sendOffsets(ctx, producer, &kmsg.TxnOffsetCommitRequest{
		TransactionalID: id, Group: s.cfg.Group, MemberID: as.member, Generation: as.generation, Topics: []kmsg.TxnOffsetCommitRequestTopic{offsets},
	})
	if err == nil {
		err = producer.EndTransaction(ctx, kgo.TryCommit)
	}
	s.update(func() {
		if err != nil {
			s.revokeAll() // It may have been committed all the same, which only Kafka knows.
			return
		}
		for f, at := range positions {
			f.progress, f.saved, s.known[f.lease.Partition] = at, true, at
		}
	})
	return err
}

func sendOffsets(ctx context.Context, producer *kgo.Client, request *kmsg.TxnOffsetCommitRequest) (err error) {
	if request.ProducerID, request.ProducerEpoch, err = producer.ProducerID(ctx); err != nil {
		return err
	}
	add := kmsg.AddOffsetsToTxnRequest{
		TransactionalID: request.TransactionalID, ProducerID: request.ProducerID, ProducerEpoch: request.ProducerEpoch, Group: request.Group,
	}
	added, err := add.RequestWith(ctx, producer)
	if err != nil {
		return err
	}
	if err := kerr.ErrorForCode(added.ErrorCode); err != nil {
		return err
	}
	response, err := request.RequestWith(ctx, producer)
	if err != nil {
		return err
	}
	for _, topic := range response.Topics {
		for _, answer := range topic.Partitions {
			err = cmp.Or(err, kerr.ErrorForCode(answer.ErrorCode))
		}
	}
	return err
}
