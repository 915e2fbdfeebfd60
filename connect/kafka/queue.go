package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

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
	inspector
	member string
	life   context.Context
	stop   context.CancelFunc
	jobs   sync.WaitGroup
	joined sync.Once

	mu         sync.Mutex
	changed    await.Signal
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
	q.uncommitted, q.inflater.most = true, defaultBytes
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
		err = q.init(cfg.Cluster)
	}
	if err != nil {
		return nil, fmt.Errorf("kafka: %w", err)
	}
	q.life, q.stop = context.WithCancel(context.Background())
	return q, nil
}

// Fetch implements [weir.Source].
func (q *Queue) Fetch(ctx context.Context, limit weir.Size) (weir.Run, error) {
	q.joined.Do(func() { q.jobs.Go(q.belong) })
	for {
		q.mu.Lock()
		run := q.take(limit)
		err, changed := q.describe(cmp.Or(q.life.Err(), q.outage())), q.changed.Next()
		q.mu.Unlock()
		if len(run.Messages) > 0 {
			return run, nil
		}
		if err != nil {
			return weir.Run{}, err
		}
		if !pause(ctx, time.Hour, changed) {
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
			if q.changed.Raise(); len(msgs) > 0 {
				return weir.Run{Lease: s.lease, Messages: msgs}
			}
		}
	}
	return weir.Run{}
}

// Commit implements [weir.Source]. It accepts each record that is done, whatever is
// unfinished before it.
func (q *Queue) Commit(ctx context.Context, progress weir.Progress) error {
	for {
		q.mu.Lock()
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
		changed := q.changed.Next()
		q.mu.Unlock()
		switch {
		case q.life.Err() != nil:
			return weir.ErrClosed
		case !waiting:
			return nil
		case !pause(ctx, time.Hour, changed):
			return ctx.Err()
		}
	}
}

// Close gives back what is unfinished, and leaves the group.
func (q *Queue) Close() error {
	q.joined.Do(func() {})
	q.update(q.stop)
	q.jobs.Wait()
	q.client.Close()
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

// update must be called without mu.
func (q *Queue) update(change func()) {
	q.mu.Lock()
	defer q.mu.Unlock()
	change()
	q.changed.Raise()
}

func (q *Queue) outage() error {
	err := q.trouble
	for _, s := range q.sessions {
		err = cmp.Or(s.fault, err, s.trouble)
	}
	return cmp.Or(q.loss(), err)
}

func (q *Queue) describe(err error) error { return describe(q.life, q.cfg.Topic, q.cfg.Group, err) }
