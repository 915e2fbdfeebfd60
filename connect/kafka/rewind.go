package kafka

import "context"

// Rewind moves the group back to a place, or to the oldest record retained after it.
// It moves no partition forward, and returns how many offsets there are to read again.
func (s *Source) Rewind(ctx context.Context, to Start) (offsets uint64, _ error) {
	err := s.move(ctx, to, func(at, place, _ int64, sameTopic bool) bool {
		if sameTopic && place < at {
			offsets += uint64(at - place)
		}
		return sameTopic && place < at
	})
	return offsets, err
}

// PassLoss ends an [ErrPositionLost]. Each partition whose position is gone goes on from
// its oldest record. It returns how many offsets were passed over, as far as can be told.
func (s *Source) PassLoss(ctx context.Context) (offsets uint64, _ error) {
	err := s.move(ctx, Earliest(), func(at, first, end int64, sameTopic bool) bool {
		if sameTopic && at < first {
			offsets += uint64(first - at)
		}
		return !sameTopic || at < first || at > end
	})
	return offsets, err
}

// move seeks to a place in the partitions that are chosen.
func (s *Source) move(ctx context.Context, to Start, choose func(at, place, end int64, sameTopic bool) bool) (err error) {
	defer func() { err = s.describe(err) }()
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	topic, err := describeTopic(ctx, s.cluster.client, s.cfg.Topic)
	if err != nil {
		return err
	}
	// What is done and not yet committed counts as behind the group.
	_ = s.save(ctx)
	view, err := s.cluster.survey(ctx, topic, s.cfg.Group)
	if err != nil {
		return err
	}
	places, ends, err := s.cluster.locateRetained(ctx, topic, to)
	if err != nil {
		return err
	}
	for partition, place := range places {
		if at, _, found := view.resolve(partition, nil); !choose(at.next, place, ends[partition], found && at.topic == topic.mark()) {
			delete(places, partition)
		}
	}
	if len(places) == 0 {
		return nil
	}
	return s.seek(ctx, topic, places)
}
