package kafka

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/deliver"
	. "github.com/weirflow/weir/internal/testenv"
)

var expectNoLetters = deliver.DeadLetterFunc(func(context.Context, deliver.DeadLetter) error { return errors.New("none was expected") })

func (s *stage) queue(prefetch int) *Queue {
	return s.queueWith(QueueConfig{Prefetch: prefetch})
}

func (s *stage) queueWith(cfg QueueConfig) *Queue {
	cfg.Cluster, cfg.Topic, cfg.Group = s.cluster, s.topic, s.group()
	if cfg.DeadLetters == nil {
		cfg.DeadLetters = expectNoLetters
	}
	q := Must(NewQueue(cfg))
	s.t.Cleanup(func() { q.Close() })
	return q
}

func TestQueueMembersShareOnePartition(t *testing.T) {
	s := newStage(t, 1)
	aborted := s.client(kgo.TransactionalID(s.topic))
	Equal(t, "begin", aborted.BeginTransaction(), nil)
	s.send(aborted, numbered(0, -10, 0)...)
	Equal(t, "abort", aborted.EndTransaction(t.Context(), kgo.TryAbort), nil)
	s.fill(0, 3000, 0)

	// One member finishes the second of its three, and holds the others.
	slow := s.queue(3)
	taken, lease := fetchExactly(t, slow, 3)
	Equal(t, "the first", numbersOf(taken), []int{0, 1, 2})
	progress := weir.Progress{Lease: lease, Next: taken[0].Offset, Beyond: []uint64{1 << taken[1].Offset}}
	Equal(t, "Commit", slow.Commit(t.Context(), progress), nil)
	fetchExactly(t, slow, 1)

	fast, got := s.queue(0), make(chan int, 4000)
	startDelivery(t, fast, deliver.Handler(func(_ context.Context, m weir.Message) error {
		got <- numberOf(m)
		return nil
	}), deliver.Config{Order: deliver.AnyOrder})
	receive := func(n int) (numbers []int) {
		Eventually(t, "the records have come", func() bool { return len(got) >= n })
		for range n {
			numbers = append(numbers, <-got)
		}
		slices.Sort(numbers)
		return numbers
	}
	early := receive(100)
	Equal(t, "it was given the other's", early[0] < 4, false)
	slow.Close()
	Equal(t, "held", lease.Held(), false)
	SameList(t, "all", slices.Sorted(slices.Values(append(early, receive(2899)...))), append([]int{0}, count(2, 3000)...))
	Eventually(t, "all are accepted", func() bool { return fast.Stats().Accepted == 2999 })
	Equal(t, "stats", fast.Stats(), QueueStats{Accepted: 2999, Redelivered: 3})
}

func TestAQueueThatIsNotReadyTakesNothing(t *testing.T) {
	s := newStage(t, 1)
	s.fill(0, 10, 0)
	var asked atomic.Int32
	var ready atomic.Bool
	q := s.queueWith(QueueConfig{Ready: func() bool {
		asked.Add(1)
		return ready.Load()
	}})
	got := newTally()
	defer startDelivery(t, q, deliver.Handler(got.handle), deliver.Config{})()
	Eventually(t, "it has had its chances", func() bool { return asked.Load() > 10 })
	Equal(t, "stats", q.Stats(), QueueStats{})
	ready.Store(true)
	got.await(t, 10)
}

func TestQueueRenewsTheLocksOfSlowWork(t *testing.T) {
	t.Parallel()
	const lockTime = 3 * time.Second
	slowWork := func() QueueStats {
		s := stageOn(t, sharedBroker(t), 2)
		s.fill(0, 5, 0, 1)
		settings := kmsg.IncrementalAlterConfigsRequest{Resources: []kmsg.IncrementalAlterConfigsRequestResource{{
			ResourceType: kmsg.ConfigResourceTypeGroupConfig, ResourceName: s.group(),
			Configs: []kmsg.IncrementalAlterConfigsRequestResourceConfig{{Name: "share.record.lock.duration.ms", Value: new("3000")}},
		}}}
		Equal(t, "the setting's error", Must(settings.RequestWith(t.Context(), s.client())).Resources[0].ErrorCode, 0)

		q := s.queue(0)
		msgs, lease := fetchExactly(t, q, 10)
		pause(t.Context(), 2*lockTime, lease.Revoked)
		Equal(t, "Commit", q.Commit(t.Context(), weir.Progress{Lease: lease, Next: msgs[9].Offset + 1}), nil)
		return q.Stats()
	}
	// Only a machine that starves the renewals makes it take a second try.
	Eventually(t, "locks last twice their time", func() bool { return slowWork() == QueueStats{Accepted: 10} })
}

func TestARecordThatKafkaWouldDropBecomesADeadLetter(t *testing.T) {
	s := newStage(t, 1)
	s.fill(0, 1, 0)
	for range 4 {
		q := s.queue(0)
		fetchExactly(t, q, 1)
		q.Close()
	}
	for range 2 { // These end before they have stored its letter.
		q := s.queue(0)
		stop := startDelivery(t, q, deliver.Handler(newTally().handle), deliver.Config{})
		Eventually(t, "it is taken again", func() bool { return q.Stats().Redelivered > 0 })
		stop()
		q.Close()
	}
	s.fill(1, 3, 0)
	var tries atomic.Int32
	letters := make(chan deliver.DeadLetter, 10)
	q := s.queueWith(QueueConfig{DeadLetters: deliver.DeadLetterFunc(func(_ context.Context, l deliver.DeadLetter) error {
		if tries.Add(1) == 1 {
			return errors.New("the disk is full")
		}
		letters <- l
		return nil
	})})
	msgs, _ := fetchExactly(t, q, 2)
	Equal(t, "handed out", numbersOf(msgs), []int{1, 2})
	Eventually(t, "it is accepted", func() bool { return q.Stats().Accepted > 0 })
	Equal(t, "stats", q.Stats(), QueueStats{Taken: 2, Accepted: 1, Dead: 1, Redelivered: 1})
	Equal(t, "the letter", numberOf((<-letters).Message), 0)
}

func TestALetterIsStoredThoughItsSessionWasLost(t *testing.T) {
	var stored []int
	q := Must(NewQueue(QueueConfig{
		Cluster: Cluster{Brokers: []string{FreeAddress()}}, Topic: "t", Group: "g",
		DeadLetters: deliver.DeadLetterFunc(func(_ context.Context, l deliver.DeadLetter) error {
			stored = append(stored, int(l.Message.Offset))
			return nil
		}),
	}))
	defer q.Close()
	s := &session{}
	q.unwrap(s, kmsg.ShareFetchResponseTopicPartition{
		Records:         sample("records"),
		AcquiredRecords: []kmsg.ShareFetchResponseTopicPartitionAcquiredRecord{{LastOffset: 1, DeliveryCount: defaultDeliveries}},
	})
	s.reset()
	Equal(t, "error", q.bury(s), nil)
	Equal(t, "letters", stored, []int{0, 1})
}

func TestExpiredRecordsStopAQueueUntilTheyArePassed(t *testing.T) {
	s := newStage(t, 1)
	expire := func(before int64) {
		Equal(t, "deleting", Must(s.admin.DeleteRecords(t.Context(), kadm.Offsets{s.topic: {0: {Topic: s.topic, At: before}}})).Error(), nil)
	}
	s.fill(0, 10, 0)
	first := s.queue(0)
	msgs, lease := fetchExactly(t, first, 10)
	Equal(t, "Commit", first.Commit(t.Context(), weir.Progress{Lease: lease, Next: msgs[9].Offset + 1}), nil)
	expire(10)
	topic := Must(describeTopic(t.Context(), first.cluster.client, s.topic))
	Equal(t, "partitions that lost what was finished", len(Must(first.findExpired(t.Context(), topic))), 0)
	first.Close()

	s.fill(10, 20, 0)
	expire(15)
	second := s.queue(0)
	Eventually(t, "it stops", func() bool { return errors.Is(fetchFailure(t, second), ErrPositionLost) })
	Contains(t, fmt.Sprint(second.Stats().Err), "at least 5 offsets")
	Equal(t, "offsets passed", Must(second.PassLoss(t.Context())), 5)
	msgs, _ = fetchExactly(t, second, 5)
	Equal(t, "the rest", numbersOf(msgs), count(15, 20))
}
