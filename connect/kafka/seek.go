package kafka

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
)

// Only a partition's owner may move it, and any member may be asked to. So a seek is
// committed, with a random token, under a second group that has no members. Owners
// read that each second, and name in each commit the last token that they applied.
const seekSuffix = ".seek"

// A survey is what Kafka has stored of a group.
type survey struct {
	topic   uint64
	commits map[int32]kadm.OffsetResponse
	seeks   map[int32]position
}

func (in *inspector) survey(ctx context.Context, topic layout, group string) (survey, error) {
	view := survey{topic: topic.mark(), seeks: map[int32]position{}}
	seeks, err := in.committed(ctx, topic, group+seekSuffix)
	if err != nil {
		return view, fmt.Errorf("reading the group %s: %w", group+seekSuffix, err)
	}
	for partition, commit := range seeks {
		if seek, ours := parsePosition(commit.At, commit.Metadata); ours && seek.topic == view.topic {
			view.seeks[partition] = seek
		}
	}
	view.commits, err = in.committed(ctx, topic, group)
	return view, err
}

func (in *inspector) committed(ctx context.Context, topic layout, group string) (map[int32]kadm.OffsetResponse, error) {
	all, err := kadm.NewClient(in.client).FetchOffsets(ctx, group)
	if err != nil && !errors.Is(err, kerr.GroupIDNotFound) {
		return nil, err
	}
	commits := map[int32]kadm.OffsetResponse{}
	for partition, commit := range all[topic.name] {
		if commit.Err != nil && !errors.Is(commit.Err, kerr.UnstableOffsetCommit) {
			return nil, commit.Err
		}
		if err := checkFormat(commit.Metadata); err != nil {
			return nil, fmt.Errorf("partition %d: %w", partition, err)
		}
		if commit.Err != nil || commit.At >= 0 {
			commits[partition] = commit
		}
	}
	return commits, nil
}

// foreignMark is zero if a partition's commit is ours, and otherwise stands for that
// commit or the lack of one. Such a commit names no token, so a seek overrides only
// the one that it saw: an operator's later reset is not undone by an old seek.
func (v survey) foreignMark(partition int32) uint64 {
	commit, committed := v.commits[partition]
	if !committed {
		return 1
	}
	if _, ours := parsePosition(commit.At, commit.Metadata); ours {
		return 0
	}
	return 2 + uint64(commit.At)
}

// resolve returns where a partition goes on from, and whether that is what Kafka has.
// A commit that has vanished is remembered. If nothing is found, the place is offset 0.
func (v survey) resolve(partition int32, known map[int32]position) (at position, saved, found bool) {
	at, found = known[partition]
	ours := found
	if commit, committed := v.commits[partition]; committed {
		at, ours = parsePosition(commit.At, commit.Metadata)
		saved, found = ours, true
	}
	if !ours {
		at.topic = v.topic
	}
	if seek, ok := v.seeks[partition]; ok && seek.seek != at.seek {
		if ours || seek.overrides == v.foreignMark(partition) {
			return position{next: seek.next, topic: seek.topic, seek: seek.seek}, false, true
		}
		at.seek = seek.seek
	}
	return at, saved, found
}

// SeekOffset implements [weir.Reader]. It moves the group, whichever member has the
// partition: this one at once, and another within about a second.
func (s *Source) SeekOffset(ctx context.Context, partition int32, offset uint64) error {
	topic, has, err := s.cluster.retained(ctx, s.cfg.Topic, partition)
	if err != nil {
		return s.describe(err)
	}
	if offset < uint64(has.from) || offset > uint64(has.to) {
		return s.describe(fmt.Errorf("cannot seek to offset %d of partition %d, which has offsets %d to %d", offset, partition, has.from, has.to))
	}
	return s.describe(s.seek(ctx, topic, map[int32]int64{partition: int64(offset)}))
}

// SeekTime implements [weir.Reader]. It is [Source.SeekOffset] for every partition,
// and goes by the records' timestamps.
func (s *Source) SeekTime(ctx context.Context, t time.Time) error {
	return s.move(ctx, AtTime(t), func(_, _, _ int64, _ bool) bool { return true })
}

func (s *Source) seek(ctx context.Context, topic layout, offsets map[int32]int64) error {
	if err := s.offsets.Take(ctx); err != nil {
		return err
	}
	defer s.offsets.Release()
	view, err := s.cluster.survey(ctx, topic, s.cfg.Group)
	if err != nil {
		return err
	}
	token, seeks := rand.Uint64()|1, map[int32]position{}
	for partition, offset := range offsets {
		seeks[partition] = position{next: offset, topic: topic.mark(), seek: token, overrides: view.foreignMark(partition)}
	}
	if err := s.commit(ctx, topic, s.cfg.Group+seekSuffix, credentials{generation: -1}, seeks); err != nil {
		return err
	}
	if s.metadataLimit < seekMetadataBytes {
		return fmt.Errorf("a seek needs the broker's offset.metadata.max.bytes to be %d or more", seekMetadataBytes)
	}
	s.update(func() {
		for partition, at := range seeks {
			s.revoke(partition)
			if _, seen := s.known[partition]; seen {
				s.known[partition] = at
			}
		}
		s.lost, s.trouble = nil, nil
	})
	s.review.Send()
	return nil
}
