package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
)

const (
	reviewEvery = time.Second
	// reviewGap keeps a broker that fails every fetch from being asked without pause.
	reviewGap = 20 * time.Millisecond
)

// errUnstable is a partition whose last owner has a transaction open.
var errUnstable = errors.New("offsets are being committed")

// watch is the job that keeps the source in step with the topic and the group.
func (s *Source) watch() {
	leave := func() {}
	defer func() { leave() }()
	review := func(ctx context.Context) error {
		ctx, cancel := context.WithTimeout(ctx, requestTimeout)
		defer cancel()
		topic, err := describeTopic(ctx, s.cluster.client, s.cfg.Topic)
		if err != nil {
			return err
		}
		if s.adopt(topic) {
			// A client never takes to a topic that was made again.
			leave()
			left, err := s.join()
			if err != nil {
				return err
			}
			leave = left
		}
		err = cmp.Or(s.reconcile(ctx, topic), s.save(ctx))
		ends, endsErr := s.cluster.locate(ctx, topic, Latest())
		s.update(func() { maps.Copy(s.ends, ends) })
		return cmp.Or(err, endsErr)
	}

	failures := streak{patience: patience / 2}
	for {
		err, wait := review(s.life), reviewEvery
		if isFenced(err) || errors.Is(err, errUnstable) {
			err, wait = nil, 5*reviewGap
		}
		// Kafka calls a failure retriable if it passes, as it does while a broker starts.
		if lasting := failures.note(err); kerr.IsRetriable(err) {
			err = lasting
		}
		s.update(func() { s.trouble = err })
		if !pause(s.life, reviewGap, nil) || !pause(s.life, wait, s.review) {
			return
		}
	}
}

// adopt takes note of a topic's leaders, and reports whether the topic is new. It
// must be called without mu.
func (s *Source) adopt(topic layout) (changed bool) {
	s.update(func() {
		if changed = topic.id != s.topic.id; changed {
			s.revokeAll()
			clear(s.member.owned)
			clear(s.ends)
		}
		s.topic = topic
		for _, leader := range topic.leaders {
			if _, pulling := s.pullers[leader.broker]; !pulling && leader.broker >= 0 {
				s.pullers[leader.broker] = nil
				s.jobs.Go(func() { s.pull(leader.broker) })
			}
		}
	})
	return changed
}

// reconcile reads where the group is, starts the partitions that have no feed, and
// restarts those that someone has moved.
func (s *Source) reconcile(ctx context.Context, topic layout) error {
	if err := s.offsets.Take(ctx); err != nil {
		return err
	}
	defer s.offsets.Release()

	// A lease must rest on offsets that were read after the partition was ours for sure.
	s.mu.Lock()
	as, before := s.vacancies()
	s.mu.Unlock()
	if len(before) > 0 {
		ctx = kadm.RequireStable(ctx)
	}
	view, err := s.cluster.survey(ctx, topic, s.cfg.Group)
	if err == nil && len(before) > 0 && len(view.commits) == 0 {
		err = s.begin(ctx, topic, view, as)
	}
	if err != nil {
		return err
	}

	s.update(func() {
		s.lost = nil
		now, after := s.vacancies()
		for partition := range topic.leaders {
			vacant := before[partition] != 0 && before[partition] == after[partition] && now.member == as.member
			err = cmp.Or(s.take(partition, view, vacant), err)
			s.follow(partition, view)
		}
	})
	return err
}

// vacancies returns those of the member's partitions that have no feed, and may have one.
func (s *Source) vacancies() (credentials, map[int32]uint64) {
	as, member := s.member.credentials()
	if !member || !s.tenure.lasts() || s.life.Err() != nil {
		return as, nil
	}
	vacant := maps.Clone(s.member.owned)
	maps.DeleteFunc(vacant, func(partition int32, _ uint64) bool { return s.feeds[partition] != nil })
	return as, vacant
}

// take notes where the group is in a partition, and starts it there if it is vacant.
func (s *Source) take(partition int32, view survey, vacant bool) error {
	at, saved, found := view.resolve(partition, s.known)
	switch unstable := view.commits[partition].Err != nil; {
	case unstable && vacant:
		return errUnstable
	case unstable, !found && len(view.commits) == 0:
		return nil
	case at.topic != view.topic:
		s.lost = fmt.Errorf("%w: the topic was deleted and made again, with any records that were unread; seek to a time to go on", ErrPositionLost)
	case vacant:
		s.grant(partition, at, saved)
	}
	s.known[partition] = at
	return nil
}

// follow acts on what others have done to a partition that has a feed.
func (s *Source) follow(partition int32, view survey) {
	f := s.feeds[partition]
	if f == nil {
		return
	}
	if seek, ok := view.seeks[partition]; ok && seek.seek != f.progress.seek {
		s.revoke(partition)
		s.review.Send()
	} else if commit, ok := view.commits[partition]; !ok || commit.Err == nil && commit.At != f.progress.next {
		f.saved = false // It has expired, or two members began the group at once.
	}
}

// begin commits where a new group starts. It does so for every partition, so that
// one that is later found without an offset is known to have been added since.
func (s *Source) begin(ctx context.Context, topic layout, view survey, as credentials) error {
	s.mu.Lock()
	known := maps.Clone(s.known)
	s.mu.Unlock()
	if s.consult != nil && len(known) == 0 {
		var err error
		if known, _, err = s.consult(ctx); err != nil {
			return err
		}
	}
	var starts map[int32]int64
	all := map[int32]position{}
	for partition := range topic.leaders {
		at, _, found := view.resolve(partition, known)
		if !found && len(known) == 0 {
			if starts == nil {
				var err error
				if starts, err = s.cluster.locate(ctx, topic, s.cfg.Start); err != nil {
					return err
				}
			}
			at.next = starts[partition]
		}
		all[partition] = at
	}
	if err := s.commit(ctx, topic, s.cfg.Group, as, all); err != nil {
		return err
	}
	for partition, at := range all {
		view.commits[partition] = kadm.OffsetResponse{Offset: kadm.Offset{At: at.next, Metadata: at.metadata(s.metadataLimit)}}
	}
	return nil
}
