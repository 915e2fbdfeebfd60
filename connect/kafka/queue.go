package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/internal/await"
)

// QueueConfig describes one member of a share group. Cluster, Topic, Group and
// DeadLetters are required.
type QueueConfig struct {
	Cluster Cluster
	Topic   string
	Group   string
	// DeadLetters takes the records that Kafka would soon drop: those that members have
	// taken and not finished four times, of the ten that a queue has Kafka allow. They are not
	// handed out. Retries within a delivery do not count, but crashes and lost connections do.
	DeadLetters weir.Appender
	// Prefetch is how many records the member may have taken from each broker and not
	// finished. The rest are left for other members. The default is 500.
	Prefetch int
	// Ready, if set, says whether records taken now could be finished. While it is false
	// none are taken, so that restarts do not make dead letters of them. It must return
	// at once, and not call the queue.
	Ready func() bool
}

// A Queue is a [weir.Source] that is one member of a share group, which takes Kafka 4.2.
// Any number of members take records from the same partitions, in no order, and a
// record is another's to try if its member dies. If retention has removed records that
// the group had not finished, Fetch fails with [ErrPositionLost] until [Queue.PassLoss].
//
// A message's ID names its place in the topic. Its Offset and its lease's Partition
// only number it among those taken from one broker.
//
// Its code speaks the protocol itself, because franz-go's share consumer accepts
// whatever is unfinished each time that it is polled.
type Queue struct {
	cfg QueueConfig
	crew
	member string

	topic      layout
	assigned   map[weir.Origin][]int32
	sessions   []*session
	served     int // the session that was last
	inflater   inflater
	trouble    error
	deliveries int // the group's limit
	// expired stops the queue, until it is passed. That has each partition's first offset then.
	expired map[int32]expiry
	passed  map[int32]int64
	stats   QueueStats
}

// QueueStats is a snapshot of a queue.
type QueueStats struct {
	// Taken is the records that are this member's now, handed out or not.
	Taken int
	// Accepted counts those that were finished, as the Dead ones were by being stored as
	// dead letters, and Redelivered those that some member had taken before.
	Accepted, Dead, Redelivered uint64
	// Err is what keeps the queue from reading, if anything does.
	Err error
}

// queuePiece is how much is asked of a broker, or decompressed, at a time.
const queuePiece = 1 << 20

// NewQueue returns a queue, which joins at its first Fetch. The caller closes it.
func NewQueue(cfg QueueConfig) (*Queue, error) {
	cfg.Prefetch = cmp.Or(cfg.Prefetch, 500)
	q := &Queue{cfg: cfg, member: weir.NewOrigin().String(), deliveries: defaultDeliveries, expired: map[int32]expiry{}, passed: map[int32]int64{}}
	q.cluster.uncommitted, q.inflater.most = true, defaultBytes
	err := checkTopic(cfg.Topic)
	switch {
	case err != nil:
	case cfg.Group == "":
		err = errors.New("group is required")
	case cfg.DeadLetters == nil:
		err = errors.New("DeadLetters is required, since Kafka drops a record that is taken too often")
	case cfg.Prefetch < 0 || cfg.Prefetch > 100_000:
		err = errors.New("the field Prefetch is not from 1 to 100,000")
	default:
		err = q.init(cfg.Cluster, "topic "+cfg.Topic+", group "+cfg.Group)
	}
	if err != nil {
		return nil, fmt.Errorf("kafka: %w", err)
	}
	return q, nil
}

// Fetch implements [weir.Source].
func (q *Queue) Fetch(ctx context.Context, limit weir.Size) (weir.Run, error) {
	q.started.Do(func() { q.jobs.Go(q.belong) })
	q.mu.Lock()
	defer q.mu.Unlock()
	for {
		if run := q.take(limit); len(run.Messages) > 0 {
			return run, nil
		}
		if err := q.describe(cmp.Or(q.life.Err(), q.outage())); err != nil {
			return weir.Run{}, err
		}
		await.Unlocked(ctx, &q.mu, q.changed.Next())
		if ctx.Err() != nil {
			return weir.Run{}, ctx.Err()
		}
	}
}

// take needs mu, like every method that takes no context and does not say otherwise.
func (q *Queue) take(limit weir.Size) weir.Run {
	for range q.sessions {
		q.served = (q.served + 1) % len(q.sessions)
		if s := q.sessions[q.served]; len(s.parcels) > 0 && q.life.Err() == nil {
			msgs := s.take(&s.parcels, handed, limit, decoding{&q.inflater, queuePiece})
			q.changed.Raise()
			if len(msgs) > 0 {
				return weir.Run{Lease: s.lease, Messages: msgs}
			}
		}
	}
	return weir.Run{}
}

// Commit implements [weir.Source]. It accepts each record that is done, whatever is
// unfinished before it.
func (q *Queue) Commit(ctx context.Context, progress weir.Progress) error {
	q.mu.Lock()
	defer q.mu.Unlock()
	for {
		waiting := false
		for _, s := range q.sessions {
			if s.lease != progress.Lease {
				continue
			}
			for _, l := range s.locks {
				if l.state == handed && progress.Done(l.number) {
					l.state = accepted
					q.changed.Raise()
				}
				waiting = waiting || l.state == accepted
			}
		}
		switch {
		case q.life.Err() != nil:
			return weir.ErrClosed
		case !waiting:
			return nil
		case ctx.Err() != nil:
			return ctx.Err()
		}
		await.Unlocked(ctx, &q.mu, q.changed.Next())
	}
}

// Close gives back what is unfinished, and leaves the group.
func (q *Queue) Close() error {
	q.disband()
	return nil
}

// Stats returns a snapshot.
func (q *Queue) Stats() QueueStats {
	q.mu.Lock()
	defer q.mu.Unlock()
	stats := q.stats
	for _, s := range q.sessions {
		stats.Taken += len(s.locks)
	}
	stats.Err = q.describe(q.outage())
	return stats
}

func (q *Queue) outage() error {
	err := q.trouble
	for _, s := range q.sessions {
		err = cmp.Or(s.fault, err, s.trouble)
	}
	return cmp.Or(q.loss(), err)
}
