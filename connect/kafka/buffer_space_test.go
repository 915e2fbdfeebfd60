package kafka

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/weirflow/weir"
	. "github.com/weirflow/weir/internal/testenv"
)

func (s *stage) setting(name string) string {
	for _, setting := range Must(s.admin.DescribeTopicConfigs(s.t.Context(), s.topic))[0].Configs {
		if setting.Key == name {
			return setting.MaybeValue()
		}
	}
	return ""
}

// read has a reader fetch n messages, commit them and leave.
func (s *stage) read(b *Buffer, name string, n int) {
	reader := Must(b.Reader(name))
	defer reader.Close()
	msgs, lease := fetchExactly(s.t, reader, n)
	Equal(s.t, "Commit", reader.Commit(s.t.Context(), weir.Progress{Lease: lease, Next: msgs[n-1].Offset + 1}), nil)
}

// trimAround has a buffer look at its readers, do something else, and then trim its topic.
// It returns the first offset left.
func (s *stage) trimAround(b *Buffer, meanwhile func()) int64 {
	b.start()
	Eventually(s.t, "it has looked at the topic", func() bool { return b.Stats().Partitions > 0 })
	k := &b.keeper
	Equal(s.t, "taking the turn", k.turn.Take(s.t.Context()), nil)
	defer k.turn.Release()
	topic := Must(k.follow(patiently(s.t)))
	meanwhile()
	Equal(s.t, "error", cmp.Or(k.report(patiently(s.t), topic), k.settle(patiently(s.t), topic)), nil)
	return Must(s.admin.ListStartOffsets(s.t.Context(), s.topic))[s.topic][0].Offset
}

func (s *stage) firstAfterReview(b *Buffer) int64 { return s.trimAround(b, func() {}) }

// manual returns a buffer that retains nothing, and trims only when it is told to.
func (s *stage) manual() *Buffer {
	b := s.bufferWith(BufferConfig{Retain: time.Nanosecond})
	b.started.Do(func() { b.jobs.Go(b.commitAll) })
	return b
}

func TestABufferDeletesOnlyWhatEveryReaderHas(t *testing.T) {
	s := newStage(t, 1)
	patient := s.buffer()
	Must(s.insist(patient, keyedBatch("", 10, 1)))
	Eventually(t, "Kafka's retention is off", func() bool { return s.setting(retentionTime) == forever })
	s.read(patient, "departed", 4)
	Equal(t, "within Retain", s.firstAfterReview(patient), 0)
	patient.Close()

	hasty := s.manual()
	Must(hasty.Reader("idle")).Close()
	s.read(hasty, "quick", 10)
	Equal(t, "before a reader has begun", s.firstAfterReview(hasty), 0)
	s.read(hasty, "idle", 7)
	Equal(t, "behind another process's reader", s.firstAfterReview(hasty), 4)
	s.read(hasty, "departed", 6)
	Equal(t, "behind the slowest", s.firstAfterReview(hasty), 7)
}

// To another process, a group that has expired looks like one whose coordinator is away.
func TestAReaderKeepsItsPlaceWithoutItsGroupUntilItIsForgotten(t *testing.T) {
	s := newStage(t, 1)
	gone := s.buffer()
	Must(s.insist(gone, keyedBatch("", 10, 1)))
	s.read(gone, "away", 6)
	s.read(gone, "slow", 2)
	s.firstAfterReview(gone)
	gone.Close()
	for _, name := range []string{"away", "slow"} {
		Eventually(t, "the group is deleted", func() bool {
			deleted, err := s.admin.DeleteGroup(t.Context(), gone.cfg.group(name))
			return cmp.Or(err, deleted.Err) == nil
		})
	}
	b := s.manual()
	s.read(b, "quick", 10)
	Equal(t, "the first offset", s.firstAfterReview(b), 2)
	Equal(t, "others", b.Stats().Others, map[string]ReaderStats{"away": {Lag: 5}, "slow": {Lag: 9}})

	back := Must(s.manual().Reader("away"))
	defer back.Close()
	msgs, _ := fetchExactly(t, back, 1)
	Equal(t, "where it goes on", msgs[0].Offset, 6)
	Equal(t, "refused while it reads", errors.Is(b.Forget(t.Context(), "away"), ErrReaderInUse), true)
	Equal(t, "Forget", b.Forget(t.Context(), "slow"), nil)
	Equal(t, "the first offset then", s.firstAfterReview(b), 6)
}

func TestABufferDoesNotTrimPastAReaderThatHasJustComeElsewhere(t *testing.T) {
	s := newStage(t, 1)
	b := s.manual()
	Must(s.insist(b, keyedBatch("", 10, 1)))
	s.read(b, "old", 10)
	first := s.trimAround(b, func() {
		reader := Must(s.manual().Reader("new")).(*Source)
		defer reader.Close()
		_, _, err := reader.consult(t.Context())
		Equal(t, "error", err, nil)
	})
	Equal(t, "the first offset", first, 0)
	Equal(t, "and the next time", s.firstAfterReview(b), 0)
}

func TestAReplayThatRacesTrimmingGoesOnFromWhatIsLeft(t *testing.T) {
	s := newStage(t, 1)
	b := s.manual()
	Must(s.insist(b, keyedBatch("", 10, 1)))
	s.read(b, "only", 6)
	reader := Must(b.Reader("only")).(*Source)
	defer reader.Close()
	first := s.trimAround(b, func() { Equal(t, "offsets to read again", Must(reader.Rewind(t.Context(), Earliest())), 6) })
	Equal(t, "the first offset", first, 6)
	Eventually(t, "it fetches", func() bool {
		run, err := reader.Fetch(patiently(t), weir.Size{Count: 1})
		Equal(t, "lost", errors.Is(err, ErrPositionLost), false)
		return err == nil && run.Messages[0].Offset == 6
	})
}

func noise(count int) weir.Batch {
	msgs := make([]weir.Message, count)
	for i := range msgs {
		msgs[i].Body = make([]byte, 1000)
		rand.Read(msgs[i].Body)
	}
	return weir.BatchOf(msgs...)
}

func TestWhatWasDeliveredDoesNotFillABuffer(t *testing.T) {
	s := newStage(t, 1)
	backlog := func(readers ...string) int64 {
		b := s.buffer() // Each process must come to the same answer.
		defer b.Close()
		for _, name := range readers {
			Must(b.Reader(name)).Close()
		}
		s.firstAfterReview(b)
		return b.Stats().BacklogBytes
	}
	b := s.buffer()
	Must(s.insist(b, noise(500)))
	s.read(b, "old", 500)
	s.firstAfterReview(b)
	reader := Must(b.Reader("old")).(*Source)
	defer reader.Close()
	b.Close()
	Equal(t, "offsets to read again", Must(reader.Rewind(t.Context(), AtOffset(100))) >= 400, true)
	Equal(t, "with a replay", backlog("old") < 10_000, true)
	Equal(t, "with a new reader", backlog("new") < 10_000, true)
	Must(s.insist(s.buffer(), noise(100)))
	Eventually(t, "what comes after counts", func() bool { n := backlog("new"); return n > 50_000 && n < 150_000 })
}

func TestAReaderThatHasGoneBackIsHeldToItsBestLag(t *testing.T) {
	l := newLedger()
	for _, step := range []struct{ at, end, backlog int64 }{
		{990, 1000, 10},
		{0, 1000, 10},     // A replay.
		{0, 1050, 60},     // It stalls,
		{600, 1100, 0},    // gains,
		{600, 1200, 100},  // stalls again,
		{1200, 1200, 0},   // and catches up.
		{1200, 1500, 300}, // Nothing is spared any more.
	} {
		l.move("r", 0, position{next: step.at}, true, step.end)
		l.advance(map[int32]int64{0: 0}, map[int32]int64{0: step.end})
		Equal(t, fmt.Sprint("the backlog at ", step), step.end-l.Read[0]-l.Spared[0], step.backlog)
	}
}

func TestATopicsOwnRetentionIsLeftToAct(t *testing.T) {
	s := newStage(t, 1, "retention.ms=86400000")
	b := s.manual()
	Must(s.insist(b, keyedBatch("", 10, 1)))
	s.read(b, "only", 10)
	Equal(t, "the first offset", s.firstAfterReview(b), 0)
	Equal(t, "the retention", s.setting(retentionTime), "86400000")
}

func TestAFullBufferIsBusyUntilItIsRead(t *testing.T) {
	s := newStage(t, 1)
	b := s.bufferWith(BufferConfig{MaxBytes: 300_000})
	Must(b.Reader("slow")).Close()
	batch := noise(500)
	batch.Producer = "p"
	Must(s.insist(b, batch))
	Eventually(t, "it is full", func() bool { return b.Stats().BacklogBytes > 400_000 })
	Equal(t, "the estimate is near", b.Stats().BacklogBytes < 600_000, true)

	_, err := b.Append(t.Context(), keyedBatch("", 1, 1))
	_, busy := weir.RetryAfter(err)
	Equal(t, "busy", busy, true)
	Contains(t, fmt.Sprint(err), "is full", "slow")
	Equal(t, "it is ErrFull", errors.Is(err, weir.ErrFull), true)
	Equal(t, "a repeat is answered as before", Must(b.Append(t.Context(), batch)), weir.Receipt{Stored: 500, Repeat: true})
	s.read(b, "slow", 400)
	Must(s.insist(b, keyedBatch("", 1, 1)))
}
