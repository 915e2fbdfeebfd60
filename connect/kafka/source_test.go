package kafka

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/deliver"
	. "github.com/weirflow/weir/internal/testenv"
	"github.com/weirflow/weir/limit"
)

var _ weir.Reader = (*Source)(nil)

func TestKeysOfOnePartitionRunInParallel(t *testing.T) {
	s := newStage(t, 1)
	s.fill(0, 5000, 0)
	seen, source := newTally(), s.source(longSession)
	var running atomic.Int64
	var overlapped atomic.Bool
	startDelivery(t, source, deliver.Handler(func(ctx context.Context, m weir.Message) error {
		if running.Add(1) > 1 {
			overlapped.Store(true)
		}
		defer running.Add(-1)
		for m.Offset == 0 && !overlapped.Load() && ctx.Err() == nil {
			runtime.Gosched()
		}
		return seen.handle(ctx, m)
	}), deliver.Config{Order: deliver.ByKey})
	Equal(t, "repeats", seen.await(t, 5000), 0)
	Equal(t, "overlapped", overlapped.Load(), true)
	awaitLag(t, source, 0)
	Equal(t, "committed", s.commitOf(0).At, 5000)

	other, _ := fetchExactly(t, s.source(func(c *SourceConfig) { c.Group += "-other" }), 5000)
	SameList(t, "another group", numbersOf(other), count(0, 5000))
}

func TestRestartRepeatsOnlyWhatWasUnfinished(t *testing.T) {
	s := newStage(t, 1)
	s.fill(0, 10_000, 0)
	seen, first := newTally(), s.source(longSession)
	stop := startDelivery(t, first, deliver.Handler(func(ctx context.Context, m weir.Message) error {
		if m.Offset%50 == 7 {
			return errors.New("this key is stuck")
		}
		return seen.handle(ctx, m)
	}), deliver.Config{Order: deliver.ByKey})
	seen.await(t, 9800)
	awaitLag(t, first, 200)
	stop()
	first.Close()
	Equal(t, "committed", s.commitOf(0).At, 7)

	// A member that gets only part of the way passes on what it was told.
	second := s.source(longSession)
	msgs, lease := fetchExactly(t, second, 2)
	Equal(t, "unfinished", numbersOf(msgs), []int{7, 57})
	Equal(t, "Commit", second.Commit(t.Context(), weir.Progress{Lease: lease, Next: 8}), nil)
	second.Close()

	third := s.source(longSession)
	startDelivery(t, third, deliver.Handler(seen.handle), deliver.Config{Order: deliver.ByKey})
	Equal(t, "repeats", seen.await(t, 9999), 0)
	awaitLag(t, third, 0)
}

func TestMetadataOfOtherConsumersIsIgnored(t *testing.T) {
	s := newStage(t, 1)
	s.fill(0, 20, 0)
	// Ours, but carried by some tool to another offset.
	metadata := position{next: 3, done: spans{{6, 15}}}.metadata(defaultMetadataLimit)
	var offsets kadm.Offsets
	offsets.Add(kadm.Offset{Topic: s.topic, At: 5, LeaderEpoch: -1, Metadata: metadata})
	Eventually(t, "the group has a commit", func() bool { return s.admin.CommitAllOffsets(t.Context(), s.group(), offsets) == nil })
	msgs, _ := fetchExactly(t, s.source(longSession), 15)
	SameList(t, "numbers", numbersOf(msgs), count(5, 20))
}

func TestAbortedRecordsAndMarkersAreGaps(t *testing.T) {
	s := newStage(t, 1)
	a, b := s.client(kgo.TransactionalID(s.topic+"a")), s.client(kgo.TransactionalID(s.topic+"b"))
	var want []int
	for round := range 6 {
		// The two overlap, and each is aborted in turn.
		for i, client := range []*kgo.Client{a, b} {
			Equal(t, "begin", client.BeginTransaction(), nil)
			s.send(client, numbered(0, round*20+i*10, round*20+i*10+10)...)
		}
		for i, client := range []*kgo.Client{a, b} {
			commit := (round+i)%2 == 0
			Equal(t, "end", client.EndTransaction(t.Context(), kgo.TransactionEndTry(commit)), nil)
			if commit {
				want = append(want, count(round*20+i*10, round*20+i*10+10)...)
			}
		}
	}
	source := s.source(longSession)
	msgs, lease := fetchExactly(t, source, len(want))
	SameList(t, "committed records", numbersOf(msgs), want)
	Equal(t, "Commit", source.Commit(t.Context(), weir.Progress{Lease: lease, Next: msgs[len(msgs)-1].Offset + 1}), nil)
	startDelivery(t, source, deliver.Handler(func(_ context.Context, m weir.Message) error {
		t.Errorf("read %s", m.Body)
		return nil
	}), deliver.Config{})
	Eventually(t, "the last markers are passed", func() bool { return s.commitOf(0).At == 120+12 })

	all, _ := fetchExactly(t, s.source(func(c *SourceConfig) { c.Group, c.ReadUncommitted = c.Group+"-all", true }), 120)
	SameList(t, "all records", numbersOf(all), count(0, 120))
}

func TestMemoryIsBoundedUnderEveryCompression(t *testing.T) {
	const memory, each = 256 << 10, 150
	codecs := []kgo.CompressionCodec{kgo.GzipCompression(), kgo.SnappyCompression(), kgo.Lz4Compression(), kgo.ZstdCompression()}
	s := newStage(t, 12)
	padding := bytes.Repeat([]byte{' '}, 10<<10)
	for i, codec := range codecs {
		client := s.client(kgo.ProducerBatchCompression(codec), kgo.ProducerBatchMaxBytes(8<<20), kgo.ManualFlushing())
		for partition := range int32(3) {
			for _, r := range numbered(int32(i)*3+partition, 0, each) {
				r.Value = append(r.Value, padding...) // One batch is six times the memory.
				client.Produce(t.Context(), r, nil)
			}
		}
		Equal(t, "Flush", client.Flush(t.Context()), nil)
	}
	source := s.source(longSession, func(c *SourceConfig) { c.MaxBytes = memory })
	next := map[int32]int{}
	for range 12 * each / 10 {
		msgs, _ := fetchExactly(t, source, 10)
		for _, m := range msgs {
			if want := fmt.Sprint(next[m.ID.Partition], string(padding)); string(m.Body) != want {
				t.Fatalf("partition %d: got %.10q, want %.10q", m.ID.Partition, m.Body, want)
			}
			next[m.ID.Partition]++
		}
		if buffered := source.Stats().BufferedBytes; buffered > memory+125<<10 { // A snappy batch is 75 KiB.
			t.Fatalf("%d bytes are buffered", buffered)
		}
	}
}

func TestStalledPartitionsDoNotStarveAnother(t *testing.T) {
	const stalled, each = 7, 3000
	s := newStage(t, stalled+1)
	client := s.client(kgo.ProducerBatchCompression(kgo.NoCompression()), kgo.ProducerBatchMaxBytes(16<<10))
	for partition := range int32(stalled) {
		s.send(client, numbered(partition, 0, each)...)
	}
	seen := newTally()
	var mended atomic.Bool
	source := s.source(longSession, func(c *SourceConfig) { c.MaxBytes = minBytes })
	startDelivery(t, source, deliver.Handler(func(ctx context.Context, m weir.Message) error {
		if m.ID.Partition < stalled && !mended.Load() {
			return errors.New("this partition is stuck")
		}
		return seen.handle(ctx, m)
	}), deliver.Config{Window: weir.Size{Count: 1200}, Backoff: limit.Backoff{Max: 100 * time.Millisecond}})
	Eventually(t, "the stalled partitions have the memory", func() bool { return source.Stats().BufferedBytes >= minBytes/4 })

	s.send(client, numbered(stalled, 0, each)...)
	seen.await(t, each)
	mended.Store(true)
	Equal(t, "repeats", seen.await(t, (stalled+1)*each), 0)
}

func TestNewGroupStarts(t *testing.T) {
	s := newStage(t, 1)
	records, began := numbered(0, 0, 10), time.Now().Add(-time.Hour).Truncate(time.Second)
	for i, r := range records {
		r.Timestamp = began.Add(time.Duration(i) * time.Second)
	}
	s.send(s.client(), records...)
	from := func(name string, start Start) *Source {
		return s.source(longSession, func(c *SourceConfig) { c.Group, c.Start = c.Group+name, start })
	}
	for want, start := range map[int]Start{0: Earliest(), 4: AtOffset(4), 6: AtTime(began.Add(5500 * time.Millisecond))} {
		msgs, _ := fetchExactly(t, from(fmt.Sprint(want), start), 1)
		Equal(t, "first", numberOf(msgs[0]), want)
	}
	if err := fetchFailure(t, from("strict", Committed())); !errors.Is(err, ErrPositionLost) {
		t.Fatal(err)
	}

	// Latest is fixed when the group begins, and a partition added later is read whole.
	latest := from("", Latest())
	stop := startDelivery(t, latest, deliver.Handler(newTally().handle), deliver.Config{})
	Eventually(t, "the group has begun", func() bool { return held(latest) == 1 })
	stop()
	latest.Close()
	Equal(t, "adding a partition", Must(s.admin.CreatePartitions(t.Context(), 1, s.topic)).Error(), nil)
	Eventually(t, "it is there", func() bool { return len(Must(s.admin.ListEndOffsets(t.Context(), s.topic))[s.topic]) == 2 })
	s.fill(10, 11, 0, 1)
	msgs, _ := fetchExactly(t, from("", Latest()), 2)
	Equal(t, "since", numbersOf(msgs), []int{10, 10})
}

func TestRemovedRecordsStopTheSourceUntilASeek(t *testing.T) {
	s := newStage(t, 1)
	s.fill(0, 100, 0)
	first := s.source(longSession)
	_, lease := fetchExactly(t, first, 10)
	Equal(t, "Commit", first.Commit(t.Context(), weir.Progress{Lease: lease, Next: 10}), nil)
	first.Close()
	var before kadm.Offsets
	before.Add(kadm.Offset{Topic: s.topic, At: 60})
	Equal(t, "removing", Must(s.admin.DeleteRecords(t.Context(), before)).Error(), nil)

	source := s.source(longSession)
	for range 2 {
		err := fetchFailure(t, source)
		Equal(t, "is ErrPositionLost", errors.Is(err, ErrPositionLost), true)
		Contains(t, err.Error(), s.topic, "offsets 10 to 59 of partition 0", "seek to offset 60")
	}
	Contains(t, fmt.Sprint(source.SeekOffset(t.Context(), 0, 59)), "has offsets 60 to 100")
	Contains(t, fmt.Sprint(source.SeekOffset(t.Context(), 1, 0)), "no partition 1")
	Equal(t, "SeekOffset", source.SeekOffset(t.Context(), 0, 60), nil)
	msgs, _ := fetchExactly(t, source, 40)
	SameList(t, "the rest", numbersOf(msgs), count(60, 100))
}

func TestRecreatedTopicStopsTheSourceUntilASeek(t *testing.T) {
	s := newStage(t, 1)
	s.fill(0, 5, 0)
	source := s.source(longSession)
	old, lease := fetchExactly(t, source, 5)
	Equal(t, "Commit", source.Commit(t.Context(), weir.Progress{Lease: lease, Next: 5}), nil)

	Must(s.admin.DeleteTopic(t.Context(), s.topic))
	Eventually(t, "the topic is made again", func() bool { return s.broker.CreateTopic(s.topic, 2) == nil })
	s.fill(100, 110, 0, 1)
	Eventually(t, "it is noticed", func() bool { return errors.Is(fetchFailure(t, source), ErrPositionLost) })
	Contains(t, fetchFailure(t, source).Error(), "deleted and made again")
	Equal(t, "the old lease is held", lease.Held(), false)

	Equal(t, "SeekTime", source.SeekTime(t.Context(), time.Time{}), nil)
	msgs, _ := fetchExactly(t, source, 20)
	Equal(t, "the first", slices.Min(numbersOf(msgs)), 100)
	Equal(t, "the origin is the same", msgs[0].ID.Origin == old[0].ID.Origin, false)
}

func TestMissingTopicIsReportedAndAwaited(t *testing.T) {
	s := newStage(t, 1)
	s.topic += "-later"
	source := s.source()
	Contains(t, fetchFailure(t, source).Error(), s.topic, "UNKNOWN_TOPIC")
	Equal(t, "creating it", s.broker.CreateTopic(s.topic, 1), nil)
	s.fill(0, 1, 0)
	fetchExactly(t, source, 1)

	source.Close()
	Equal(t, "after Close", fetchFailure(t, source), weir.ErrClosed)
}

func TestRejectionsGoToATopicOrStopTheRun(t *testing.T) {
	s := newStage(t, 1)
	s.fill(0, 10, 0)
	refuse := deliver.Handler(func(_ context.Context, m weir.Message) error {
		if numberOf(m) == 4 {
			return weir.Reject(errors.New("unlucky"))
		}
		return nil
	})
	first := s.source(longSession)
	Contains(t, fmt.Sprint(Must(deliver.Open(first, refuse, deliver.Config{})).Run(patiently(t))), "unlucky")
	first.Close()
	Equal(t, "committed", s.commitOf(0).At, 4)

	dead, second := stageOn(t, s.broker, 1), s.source(longSession)
	startDelivery(t, second, refuse, deliver.Config{Name: "billing", DeadLetters: dead.sink().DeadLetters()})
	awaitLag(t, second, 0)
	msgs, _ := fetchExactly(t, dead.source(), 1)
	letter := deliver.Unpack(msgs[0])
	Equal(t, "the letter", fmt.Sprint(letter.Sink, " ", letter.Error, " ", numberOf(letter.Message), " ", letter.Message.ID.Offset), "billing rejected: unlucky 4 4")
}

func TestBadConfigsNameTheirCause(t *testing.T) {
	for want, change := range map[string]func(*SourceConfig){
		"brokers is required":   func(c *SourceConfig) { c.Cluster.Brokers = nil },
		"broker 1 is not":       func(c *SourceConfig) { c.Cluster.Brokers = []string{"kafka://me:" + Password + "@127.0.0.1:1"} },
		`mechanism "GSSAPI"`:    func(c *SourceConfig) { c.Cluster.SASL = SASL{"GSSAPI", "me", Password} },
		"a user and a password": func(c *SourceConfig) { c.Cluster.SASL = SASL{Mechanism: "PLAIN", Password: Password} },
		`topic "a b"`:           func(c *SourceConfig) { c.Topic = "a b" },
		"group is required":     func(c *SourceConfig) { c.Group = "" },
		"kept for the seeks":    func(c *SourceConfig) { c.Group = "g.seek" },
		"MaxBytes":              func(c *SourceConfig) { c.MaxBytes = -1 },
		"SessionTimeout":        func(c *SourceConfig) { c.SessionTimeout = 10 },
	} {
		cfg := SourceConfig{Cluster: Cluster{Brokers: []string{FreeAddress()}}, Topic: "t", Group: "g"}
		change(&cfg)
		_, err := NewSource(cfg)
		Contains(t, fmt.Sprint(err), want)
		Equal(t, "shows the password", strings.Contains(err.Error(), Password), false)
	}
}

func TestALaterFormatOfCommitIsRefused(t *testing.T) {
	s := newStage(t, 1)
	s.fill(0, 3, 0)
	Eventually(t, "it is committed", func() bool {
		return s.admin.CommitAllOffsets(t.Context(), s.group(), kadm.Offsets{s.topic: {0: {Topic: s.topic, At: 1, LeaderEpoch: -1, Metadata: "weir2:x"}}}) == nil
	})
	source := s.source()
	Eventually(t, "it says why", func() bool { return strings.Contains(fetchFailure(t, source).Error(), `format "weir2:"`) })
}

func TestNothingIsReadBehindAMessageThatOverfillsTheWindow(t *testing.T) {
	s := newStage(t, 1)
	s.send(s.client(), kgo.SliceRecord(make([]byte, 2000)))
	source := s.source(longSession)
	lessor{source}.Share(weir.Size{Count: 10, Bytes: 1000}, nil)
	msgs, lease := fetchExactly(t, source, 1)
	asked := func() (partitions int) {
		source.update(func() {
			_, asks, _ := source.plan(source.topic.leaders[0].broker)
			partitions = len(asks)
		})
		return partitions
	}
	Equal(t, "partitions asked for", asked(), 0)
	lease.Lessor.Release(lease, weir.SizeOf(msgs))
	Equal(t, "once it is done", asked(), 1)
}
