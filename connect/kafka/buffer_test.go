package kafka

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weirflow/weir"
	. "github.com/weirflow/weir/internal/testenv"
)

func (s *stage) buffer() *Buffer { return s.bufferWith(BufferConfig{}) }

// bufferWith returns a buffer that a loaded machine costs no lease, and no aborted transaction's offsets.
func (s *stage) bufferWith(cfg BufferConfig) *Buffer {
	cfg.Cluster, cfg.Topic, cfg.SessionTimeout = s.cluster, s.topic, time.Minute
	b := Must(NewBuffer(cfg))
	b.stall = time.Minute
	s.t.Cleanup(func() { b.Close() })
	return b
}

// insist repeats a batch while the answer is busy, as it may be from a broker under load.
func (s *stage) insist(b *Buffer, batch weir.Batch) (receipt weir.Receipt, err error) {
	Eventually(s.t, "the buffer answers", func() bool {
		receipt, err = b.Append(s.t.Context(), batch)
		_, busy := weir.RetryAfter(err)
		return !busy
	})
	return receipt, err
}

func (s *stage) stored(b *Buffer) (all []weir.Message) {
	for msgs, err := range b.Messages(s.t.Context(), Earliest(), false) {
		all = append(all, Must(msgs, err)...)
	}
	return all
}

func keyedBatch(producer string, count, size int) weir.Batch {
	msgs := make([]weir.Message, count)
	for i := range msgs {
		msgs[i] = weir.Message{Key: fmt.Append(nil, i), Body: []byte(strings.Repeat("x", size))}
	}
	batch := weir.BatchOf(msgs...)
	batch.Producer = producer
	return batch
}

func TestABatchThatFailsHalfWayLeavesNothingInABuffer(t *testing.T) {
	s := newStage(t, 3)
	b := s.buffer()
	Must(s.insist(b, keyedBatch("first", 1, 1)))

	// It is larger than the client holds, so part of it has reached the broker.
	whole, passes := keyedBatch("failing", 100, 100<<10), 0
	failing := whole
	failing.Messages = func(yield func(weir.Message, error) bool) {
		whole.Messages(yield)
		if passes > 0 {
			yield(weir.Message{}, errors.New("the disk broke"))
		}
		passes++
	}
	_, err := b.Append(t.Context(), failing)
	Contains(t, fmt.Sprint(err), "the disk broke")
	tooLarge := weir.BatchOf(weir.Message{}, weir.Message{Body: make([]byte, 2<<20)})
	_, err = s.insist(b, tooLarge)
	Equal(t, "too large", errors.Is(err, weir.ErrTooLarge), true)
	Equal(t, "messages", len(s.stored(b)), 1)

	Equal(t, "receipt of the retry", Must(s.insist(b, whole)), weir.Receipt{Stored: 100})
	Eventually(t, "the retry can be read", func() bool { return len(s.stored(b)) == 101 })
}

func TestAClosedBufferSaysSo(t *testing.T) {
	b := Must(NewBuffer(BufferConfig{Cluster: Cluster{Brokers: []string{FreeAddress()}}, Topic: "t"}))
	letters, ctx := Must(b.Letters("")), t.Context()
	b.Close()
	failures := map[string]error{"Forget": b.Forget(ctx, "r")}
	_, failures["Append"] = b.Append(ctx, keyedBatch("", 1, 1))
	_, failures["Reader"] = b.Reader("r")
	_, failures["Purge"] = letters.Purge(ctx)
	_, failures["a letter"] = letters.Append(ctx, keyedBatch("", 1, 1))
	for _, err := range b.Messages(ctx, Earliest(), false) {
		failures["Messages"] = err
	}
	for call, err := range failures {
		if !errors.Is(err, weir.ErrClosed) {
			t.Errorf("%s: %v", call, err)
		}
	}
}

func TestABatchThatOutrunsItsReceiptKeepsItsIDs(t *testing.T) {
	s := newStage(t, 1)
	b := s.buffer()
	forget := func() {
		b.receipts.mu.Lock()
		defer b.receipts.mu.Unlock()
		b.receipts.byName.Age()
		b.receipts.byName.Age()
	}
	Must(s.insist(b, keyedBatch("p", 2, 1)))
	Equal(t, "receipt", Must(s.insist(b, keyedBatch("p", 2, 1))), weir.Receipt{Stored: 2, Repeat: true})
	for _, size := range []int{1, 2} {
		Eventually(t, "the batch is stored again", func() bool {
			forget()
			receipt, err := s.insist(b, keyedBatch("p", 2, size))
			return err == nil && !receipt.Repeat
		})
	}
	var ids []weir.ID
	Eventually(t, "all can be read", func() bool {
		ids = nil
		for _, m := range s.stored(b) {
			ids = append(ids, m.ID)
		}
		return len(ids) == 6
	})
	SameList(t, "IDs of the repeat", ids[2:4], ids[:2])
	Equal(t, "other messages have other IDs", ids[0] != ids[1] && ids[0] != ids[4], true)
}

func TestABatchWithAScopeTakesOneTransactionAndStoresEachMessageOnce(t *testing.T) {
	s := newStage(t, 1)
	b := s.buffer()
	letters := func(offsets ...uint64) weir.Batch {
		msgs := []weir.Message{{}} // With no ID, it is stored each time.
		for _, offset := range offsets {
			msgs = append(msgs, weir.Message{ID: weir.ID{Offset: offset}})
		}
		return weir.Batch{Messages: weir.BatchOf(msgs...).Messages, Scope: "sink"}
	}
	Must(s.insist(b, letters(1, 2)))
	Equal(t, "receipt", Must(s.insist(b, letters(2, 3))), weir.Receipt{Stored: 3})
	Eventually(t, "they can be read", func() bool { return len(s.stored(b)) == 5 })
	msgs := s.stored(b)
	Equal(t, "markers among the first three", msgs[2].Offset-msgs[0].Offset-2, 0)
	Equal(t, "the last", msgs[4].ID, weir.ID{Offset: 3})
}

func TestRepeatsAtOnceAreStoredOnce(t *testing.T) {
	s := newStage(t, 1)
	b := s.buffer()
	c := committer{Buffer: b, maxBatchBytes: defaultBatchBytes}
	b.appends = make(chan *appending, 3)
	for _, producer := range []string{"p", "q", "p"} {
		b.appends <- Must(b.measure(keyedBatch(producer, 1, 1)))
	}
	group, _ := c.gather()
	Equal(t, "batches in the transaction", len(group), 2)
	Equal(t, "the one that waits", c.deferred.Producer, "p")
}

func TestABufferKnowsItsOwnBatchWithoutReadingItBack(t *testing.T) {
	s := newStage(t, 1)
	b := s.buffer()
	b.started.Do(func() { b.jobs.Go(b.commitAll) })
	close(b.receipts.loaded)
	Must(s.insist(b, keyedBatch("p", 2, 1)))
	Equal(t, "receipt", Must(s.insist(b, keyedBatch("p", 2, 1))), weir.Receipt{Stored: 2, Repeat: true})
}

func TestABatchFailsWholeIfKafkaRefusesOneRecord(t *testing.T) {
	s := newStage(t, 1)
	b := s.buffer()
	Must(s.insist(b, keyedBatch("", 1, 1)))
	// The buffer goes by the limit that it read when it connected.
	Must(s.admin.AlterTopicConfigs(t.Context(), []kadm.AlterConfig{{Name: "max.message.bytes", Value: new("1000")}}, s.topic))
	noise := make([]byte, 5000)
	rand.Read(noise)
	plain := s.client()
	Eventually(t, "the limit is lower", func() bool { return plain.ProduceSync(t.Context(), kgo.SliceRecord(noise)).FirstErr() != nil })

	batch := weir.BatchOf(weir.Message{Body: noise})
	batch.Producer = "p" // Its receipt is the record that Kafka takes.
	_, err := s.insist(b, batch)
	Equal(t, "too large", errors.Is(err, weir.ErrTooLarge), true)
}

func TestEveryProcessKnowsABatchAgain(t *testing.T) {
	s := newStage(t, 1)
	first := s.buffer()
	Must(s.insist(first, keyedBatch("p", 2, 1)))
	Eventually(t, "its receipt can be read", func() bool {
		return Must(s.admin.ListCommittedOffsets(t.Context(), s.topic+receiptsSuffix))[s.topic+receiptsSuffix][0].Offset > 0
	})
	later := s.buffer()
	Equal(t, "receipt", Must(s.insist(later, keyedBatch("p", 2, 1))), weir.Receipt{Stored: 2, Repeat: true})
	_, err := s.insist(later, keyedBatch("p", 2, 2))
	Equal(t, "a conflict", errors.Is(err, weir.ErrConflict), true)

	Must(s.insist(later, keyedBatch("q", 1, 1)))
	Eventually(t, "one that was running hears of it", func() bool {
		_, known := first.receipts.find(first.nameOf(keyedBatch("q", 1, 1)))
		return known
	})
}

func TestAKeyAndAProducerEachKeepToAPartition(t *testing.T) {
	s := newStage(t, 8)
	b := s.buffer()
	for n := range uint64(10) {
		batch := weir.BatchOf(weir.Message{Body: []byte("keyless")})
		batch.Producer, batch.Sequence = "p", n
		Must(s.insist(b, batch))
		Must(s.insist(b, weir.BatchOf(weir.Message{Key: []byte("k"), Body: []byte("keyed")})))
	}
	consumer, places := s.client(kgo.ConsumeTopics(s.topic)), map[string]bool{}
	for ctx, read := patiently(t), 0; read < 20 && ctx.Err() == nil; {
		for r := range consumer.PollFetches(ctx).RecordsAll() {
			places[fmt.Sprint(string(r.Value), r.Partition)], read = true, read+1
		}
	}
	Equal(t, "partitions", len(places), 2)
}

func TestOnlyALargeBatchGetsALongTransaction(t *testing.T) {
	s := newStage(t, 1)
	b := s.buffer()
	timeout := func() (timeout time.Duration) {
		for id, transaction := range Must(s.admin.DescribeTransactions(t.Context())) {
			if strings.HasPrefix(id, "weir."+s.topic+".") {
				timeout = time.Duration(transaction.TimeoutMillis) * time.Millisecond
			}
		}
		return timeout
	}
	Must(s.insist(b, keyedBatch("", 40, 1<<20-1000)))
	Equal(t, "for a large batch", timeout(), 2*abandonTime)
	Must(s.insist(b, keyedBatch("", 1, 1)))
	Equal(t, "for the next", timeout(), abandonTime)
	Equal(t, "for 32 MiB of {}", timeFor(weir.Size{Count: 16 << 20, Bytes: 32 << 20}) > 5*time.Minute, true)
}

func TestABufferRefusesATopicThatWouldLoseMessages(t *testing.T) {
	s := newStage(t, 1, "cleanup.policy=compact")
	b := s.buffer()
	Eventually(t, "the buffer says why", func() bool {
		ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
		defer cancel()
		_, err := b.Append(ctx, keyedBatch("", 1, 1))
		_, busy := weir.RetryAfter(err)
		return busy && strings.Contains(err.Error(), "it is compacted")
	})
}

func TestMessagesOfEverySizeKeepTheirBytesWhenCratesAreReused(t *testing.T) {
	s := newStage(t, 1)
	b := s.buffer()
	var msgs []weir.Message
	for i := range 1500 { // Enough for three flushes.
		msgs = append(msgs, weir.Message{Key: fmt.Append(nil, i), Body: bytes.Repeat([]byte{byte(i)}, []int{0, 7, crateBytes / 5, crateBytes / 3, 300}[i%5])})
	}
	Must(s.insist(b, weir.BatchOf(msgs...)))
	Eventually(t, "they can be read, and are the same", func() bool {
		return slices.EqualFunc(s.stored(b), msgs, func(got, sent weir.Message) bool {
			return bytes.Equal(got.Key, sent.Key) && bytes.Equal(got.Body, sent.Body) && got.Body != nil
		})
	})
}
