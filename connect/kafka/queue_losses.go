package kafka

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/deliver"
)

// Kafka loses a share group's records in two ways, and reports neither. It drops one that
// has been taken too often without being finished, and passes over those that have expired.

const (
	// deliveryLimit is the name of a group's limit, and mostDeliveries the highest that brokers allow by default.
	deliveryLimit, mostDeliveries = "share.delivery.count.limit", 10
	// defaultDeliveries is the limit of a broker that does not say.
	defaultDeliveries = 5
	// buryTimeout bounds a try at storing dead letters, during which no lock is renewed.
	buryTimeout = 3 * time.Second
)

// tries is on how many deliveries a record is handed out. The rest of the group's limit is
// for storing its letter, so that it outlasts the crashes that come before that is done.
func (q *Queue) tries() int { return max(min(q.deliveries-2, 3), q.deliveries/2-1, 1) }

// bury makes dead letters of a session's worn records, and then accepts them. It goes
// on after the queue is closed, since to give them back would use up a delivery.
func (q *Queue) bury(s *session) error {
	for {
		q.mu.Lock()
		if len(s.letters) == 0 {
			for _, m := range s.take(&s.worn, burying, weir.Size{Count: q.cfg.Prefetch, Bytes: queuePiece}, decoding{&q.inflater, queuePiece}) {
				const why = "members of the share group kept taking it without finishing it, and Kafka was about to drop it"
				s.letters = append(s.letters, deliver.DeadLetter{Message: m, Sink: q.cfg.Group, Error: why, Attempts: q.tries()}.Pack())
			}
		}
		letters := s.letters
		q.mu.Unlock()
		if len(letters) == 0 {
			return nil
		}

		ctx, cancel := context.WithTimeout(context.Background(), buryTimeout)
		_, err := q.cfg.DeadLetters.Append(ctx, weir.BatchOf(letters...))
		cancel()
		if err != nil {
			return fmt.Errorf("storing dead letters: %w", err)
		}
		q.update(func() {
			for _, l := range s.locks {
				if l.state == burying {
					l.state = accepted
				}
			}
			s.letters, q.stats.Dead = nil, q.stats.Dead+uint64(len(letters))
		})
	}
}

// An expiry is a partition's first offset, and how many before it the group never finished.
type expiry struct{ start, missed int64 }

// findExpired returns the partitions in which the group has more left to do than Kafka
// still holds. The group's own first offset proves nothing: Kafka stores it late.
func (q *Queue) findExpired(ctx context.Context, topic layout) (map[int32]expiry, error) {
	// In this order, whatever happens between the requests makes a loss look smaller.
	starts, startsErr := q.cluster.locate(ctx, topic, Earliest())
	described, err := kadm.NewClient(q.cluster.client).DescribeShareGroupOffsets(ctx, q.cfg.Group)
	ends, endsErr := q.cluster.locate(ctx, topic, Latest())
	group := described[q.cfg.Group]
	if err = cmp.Or(startsErr, err, group.Err, endsErr); err != nil {
		return nil, fmt.Errorf("looking for expired records: %w", err)
	}
	expired := map[int32]expiry{}
	for partition, start := range starts {
		at, known := group.Offsets[topic.name][partition]
		if missed := at.Lag - (ends[partition] - start); known && at.Err == nil && at.StartOffset >= 0 && missed > 0 {
			expired[partition] = expiry{start, missed}
		}
	}
	return expired, nil
}

// noteExpired keeps what it is told until PassLoss, since the next fetch wipes the traces.
func (q *Queue) noteExpired(expired map[int32]expiry) {
	for partition, e := range expired {
		if q.passed[partition] != e.start {
			q.expired[partition] = e
		}
	}
}

func (q *Queue) loss() error {
	var missed int64
	for _, e := range q.expired {
		missed += e.missed
	}
	if missed == 0 {
		return nil
	}
	return fmt.Errorf("%w: at least %d offsets were removed before they were finished; pass over them to go on", ErrPositionLost, missed)
}

// PassLoss ends an [ErrPositionLost] for this member, and returns how many offsets it
// passes over, as far as can be told.
func (q *Queue) PassLoss(context.Context) (offsets uint64, _ error) {
	q.update(func() {
		for partition, e := range q.expired {
			q.passed[partition], offsets = e.start, offsets+uint64(e.missed)
		}
		clear(q.expired)
	})
	return offsets, q.describe(q.life.Err())
}
