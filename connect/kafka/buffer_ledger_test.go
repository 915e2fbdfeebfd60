package kafka

import (
	"errors"
	"fmt"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/weirflow/weir"
	. "github.com/weirflow/weir/internal/testenv"
)

func (s *stage) deleteTopic(name string) {
	Must(s.admin.DeleteTopic(s.t.Context(), name))
	Eventually(s.t, "the topic is gone", func() bool {
		return !Must(s.admin.ListTopics(s.t.Context())).Has(name)
	})
}

// withSlowReader returns a buffer of ten messages, whose ledger has a reader of another process at offset 2.
func (s *stage) withSlowReader() *Buffer {
	gone := s.manual()
	Must(s.insist(gone, keyedBatch("", 10, 1)))
	s.read(gone, "slow", 2)
	gone.Close()
	b := s.manual()
	s.read(b, "quick", 10)
	Equal(s.t, "the first offset", s.firstAfterReview(b), 2)
	return b
}

func TestALedgerThatIsLostIsWrittenAgain(t *testing.T) {
	s := newStage(t, 1)
	b := s.withSlowReader()
	Must(b.keeper.log.Purge(t.Context())) // As its retention would.
	s.trimAround(b, func() {
		later := s.manual()
		Must(later.Reader("quick")).Close()
		Equal(t, "the first offset", s.firstAfterReview(later), 2)
	})
}

func TestAReaderThatALostLedgerLeftBehindSaysSo(t *testing.T) {
	s := newStage(t, 1)
	s.withSlowReader().Close()
	s.deleteTopic(s.topic + ledgerSuffix)
	b := s.manual()
	Must(b.Reader("quick")).Close()
	Equal(t, "trimmed past it", s.firstAfterReview(b) >= 10, true)
	Must(s.insist(b, keyedBatch("", 1, 1)))

	slow := Must(b.Reader("slow")).(*Source)
	defer slow.Close()
	Eventually(t, "it has lost its position", func() bool { return errors.Is(fetchFailure(t, slow), ErrPositionLost) })
	Equal(t, "passed over", Must(slow.PassLoss(t.Context())) >= 8, true)
	fetchExactly(t, slow, 1)
}

func TestALedgerThatMayNotBeTrimmedDoesNotGrow(t *testing.T) {
	s := newStage(t, 1)
	b := s.withSlowReader()
	log, acl := b.keeper.log, func() *kadm.ACLBuilder {
		return kadm.NewACLs().Topics(s.topic + ledgerSuffix).ResourcePatternType(kadm.ACLPatternLiteral)
	}
	Must(s.admin.CreateACLs(t.Context(), acl().Allow("User:*").Operations(kadm.OpAll)))
	Must(s.admin.CreateACLs(t.Context(), acl().Deny("User:*").Operations(kadm.OpDelete)))
	Eventually(t, "it is refused", func() bool { return errors.Is(log.deleteBefore(t.Context(), 0), kerr.TopicAuthorizationFailed) })

	s.read(b, "slow", 2)
	before := Must(log.span(t.Context()))
	for range 3 {
		Contains(t, fmt.Sprint(b.keeper.alone(t.Context(), b.keeper.review)), "ledger: deleting records")
	}
	Equal(t, "its offsets", Must(log.span(t.Context())), before)
	Eventually(t, "a reader can still be forgotten", func() bool { return !errors.Is(b.Forget(t.Context(), "slow"), ErrReaderInUse) })
	Equal(t, "Forget", b.Forget(t.Context(), "slow"), nil)
}

func TestAFullBufferWhoseTopicIsDeletedMakesItAgain(t *testing.T) {
	s := newStage(t, 1)
	b := s.bufferWith(BufferConfig{MaxBytes: 1})
	Must(s.insist(b, keyedBatch("", 1, 1)))
	Eventually(t, "it is full", func() bool { return errors.Is(b.Stats().Blocked, weir.ErrFull) })
	s.deleteTopic(s.topic)
	Must(s.insist(b, keyedBatch("", 1, 1)))
}

func TestAReplaySparesNoOtherReadersBacklog(t *testing.T) {
	s := newStage(t, 1)
	b := s.buffer()
	Must(s.insist(b, noise(200)))
	s.read(b, "down", 100)
	s.firstAfterReview(b)
	s.read(b, "new", 200)
	s.firstAfterReview(b)
	stats := b.Stats()
	Equal(t, fmt.Sprint("it counts: ", stats.BacklogBytes), stats.BacklogBytes > 50_000, true)
}
