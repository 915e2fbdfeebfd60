package kafka

import (
	"cmp"
	"context"
	"errors"
	"math"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirflow/weir"
)

const (
	// defaultMetadataLimit is a broker's default for offset.metadata.max.bytes.
	defaultMetadataLimit = 4096
	// seekMetadataBytes holds any position that has nothing done beyond it.
	seekMetadataBytes = 64
)

// Commit implements [weir.Source]. Calls may be concurrent, and then share requests.
func (s *Source) Commit(ctx context.Context, progress weir.Progress) error {
	done := doneBeyond(progress)
	s.mu.Lock()
	f := s.feedOf(progress.Lease)
	if f != nil {
		f.advance(int64(min(progress.Next, math.MaxInt64)), done)
	}
	s.mu.Unlock()

	for f != nil && f.lease.Held() {
		// A rebalance ends with either new credentials or the lease.
		if err := s.save(ctx); !isFenced(err) && f.lease.Held() {
			return s.describe(err)
		}
		if !pause(ctx, 50*time.Millisecond, f.lease.Revoked) {
			return s.describe(ctx.Err())
		}
	}
	return s.describe(s.life.Err())
}

// save commits, in one request, all the progress that Kafka does not have.
func (s *Source) save(ctx context.Context) error {
	if err := s.offsets.Take(ctx); err != nil {
		return err
	}
	defer s.offsets.Release()

	s.mu.Lock()
	s.revokeIfExpired()
	// These are of a generation in which the feeds are ours, so the group refuses
	// a request that arrives after they have gone.
	as, member := s.member.credentials()
	topic, unsaved, feeds := s.topic, map[int32]position{}, map[int32]*feed{}
	for partition, f := range s.feeds {
		f.passGaps()
		if !f.saved {
			unsaved[partition], feeds[partition] = f.progress, f
		}
	}
	s.mu.Unlock()
	if len(unsaved) == 0 {
		return nil
	}
	if !member {
		return kerr.UnknownMemberID
	}
	if err := s.commit(ctx, topic, s.cfg.Group, as, unsaved); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for partition, at := range unsaved {
		s.known[partition], feeds[partition].saved = at, feeds[partition].progress.equal(at)
	}
	return nil
}

// commit stores positions, with less metadata if the broker asks for that. It needs
// the offsets turn.
func (s *Source) commit(ctx context.Context, topic layout, group string, as credentials, positions map[int32]position) error {
	for {
		longest := 0
		offsets := kmsg.OffsetCommitRequestTopic{Topic: topic.name, TopicID: topic.id}
		for partition, at := range positions {
			metadata := at.metadata(s.metadataLimit)
			offsets.Partitions = append(offsets.Partitions,
				kmsg.OffsetCommitRequestTopicPartition{Partition: partition, Offset: at.next, LeaderEpoch: -1, Metadata: &metadata})
			longest = max(longest, len(metadata))
		}
		request := kmsg.NewPtrOffsetCommitRequest()
		request.Group, request.MemberID, request.Generation = group, as.member, as.generation
		request.Topics = append(request.Topics, offsets)
		response, err := request.RequestWith(ctx, s.cluster.client)
		if err != nil {
			return err
		}
		for _, topic := range response.Topics {
			for _, answer := range topic.Partitions {
				err = cmp.Or(err, kerr.ErrorForCode(answer.ErrorCode))
			}
		}
		if !errors.Is(err, kerr.OffsetMetadataTooLarge) || longest == 0 {
			return err
		}
		// The broker does not say what its limit is, but it is most often a power of two.
		for s.metadataLimit >= longest {
			s.metadataLimit /= 2
		}
	}
}
