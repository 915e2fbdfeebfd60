package kafka

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/deliver"
	. "github.com/weirflow/weir/internal/testenv"
)

func TestSeekOnOneMemberMovesTheGroupOnce(t *testing.T) {
	s := newStage(t, 4)
	s.fill(0, 100, 0, 1, 2, 3)
	seen := newTally()
	join := func() (*Source, func()) {
		source := s.source(longSession)
		stop := startDelivery(t, source, deliver.Handler(seen.handle), deliver.Config{})
		return source, func() { stop(); source.Close() }
	}
	awaitAll := func(n int, source *Source) {
		t.Helper()
		Eventually(t, fmt.Sprint(n, " messages have come"), func() bool { _, all := seen.counts(); return all >= n })
		awaitLag(t, source, 0)
		_, all := seen.counts()
		Equal(t, "messages", all, n)
	}
	a, leaveA := join()
	b, leaveB := join()
	Eventually(t, "both have partitions", func() bool { return held(a) == 2 && held(b) == 2 })
	awaitAll(400, a)

	Equal(t, "SeekTime", a.SeekTime(t.Context(), time.Time{}), nil)
	awaitAll(800, b)
	// So does a source that has not joined.
	Equal(t, "SeekOffset", s.source().SeekOffset(t.Context(), 3, 90), nil)
	awaitAll(810, a)
	leaveA()
	leaveB()

	// No seek is applied again, not even over a reset by another tool.
	var reset kadm.Offsets
	reset.Add(kadm.Offset{Topic: s.topic, Partition: 3, At: 98, LeaderEpoch: -1})
	Eventually(t, "the group is reset", func() bool { return s.admin.CommitAllOffsets(t.Context(), s.group(), reset) == nil })
	c, leaveC := join()
	awaitAll(812, c)
	leaveC()

	// One that was made with nobody there waits.
	Equal(t, "SeekOffset", s.source().SeekOffset(t.Context(), 0, 95), nil)
	d, _ := join()
	awaitAll(817, d)
}

func TestProgressUnderARevokedLeaseIsIgnored(t *testing.T) {
	s := newStage(t, 1)
	s.fill(0, 100, 0)
	source := s.source(longSession)
	_, old := fetchExactly(t, source, 100)
	Equal(t, "SeekOffset", source.SeekOffset(t.Context(), 0, 20), nil)
	Equal(t, "held", old.Held(), false)
	msgs, _ := fetchExactly(t, source, 1)
	Equal(t, "first", numberOf(msgs[0]), 20)
	Equal(t, "Commit", source.Commit(t.Context(), weir.Progress{Lease: old, Next: 100}), nil)
	Eventually(t, "the seek is committed", func() bool { return s.commitOf(0).At != 0 })
	Equal(t, "committed", s.commitOf(0).At, 20)
}

func TestCloseEndsASeekThatGetsNoAnswer(t *testing.T) {
	silent := Must(net.Listen("tcp", "127.0.0.1:0"))
	defer silent.Close()
	source := Must(NewSource(SourceConfig{Cluster: Cluster{Brokers: []string{silent.Addr().String()}}, Topic: "t", Group: "g"}))
	sought := make(chan error)
	go func() { sought <- source.SeekOffset(t.Context(), 0, 0) }()
	defer Must(silent.Accept()).Close()
	source.Close()
	Equal(t, "SeekOffset", <-sought, weir.ErrClosed)
}

func TestHandOverWaitsForACancelledWrite(t *testing.T) {
	s := newStage(t, 2)
	s.fill(0, 1, 0, 1)
	var writing [2]atomic.Int32
	var cancelled atomic.Bool
	first, second := s.source(), s.source()
	startDelivery(t, first, deliver.Handler(func(ctx context.Context, m weir.Message) error {
		writing[m.ID.Partition].Add(1)
		defer writing[m.ID.Partition].Add(-1)
		<-ctx.Done()
		cancelled.Store(true)
		// It is slow to stop: long enough for a member that did not wait to be seen.
		pause(t.Context(), 2500*time.Millisecond, nil)
		return ctx.Err()
	}), deliver.Config{Timeout: time.Hour, Grace: time.Millisecond})
	Eventually(t, "both partitions are being written", func() bool { return writing[0].Load()+writing[1].Load() == 2 })

	msgs, _ := fetchExactly(t, second, 1)
	Equal(t, "cancelled", cancelled.Load(), true)
	Equal(t, "writes of the last owner", writing[msgs[0].ID.Partition].Load(), 0)
}

func TestMembersComeAndGoUnderLoad(t *testing.T) {
	s := newStage(t, 4)
	seen, client, sent := newTally(), s.client(), 0
	load := func(until func() bool) {
		t.Helper()
		Eventually(t, "the partitions have moved", func() bool {
			for partition := range int32(4) {
				s.send(client, numbered(partition, sent, sent+25)...)
			}
			sent += 25
			return until()
		})
	}
	source := s.source()
	stop := startDelivery(t, source, deliver.Handler(seen.handle), deliver.Config{Order: deliver.ByKey})
	for range 2 {
		next := s.source()
		stopNext := startDelivery(t, next, deliver.Handler(seen.handle), deliver.Config{Order: deliver.ByKey})
		load(func() bool { return held(source) == 2 && held(next) == 2 })
		stop()
		source.Close()
		load(func() bool { return held(next) == 4 })
		source, stop = next, stopNext
	}
	t.Log(seen.await(t, 4*sent), "repeats among", 4*sent)
}

func TestMembershipOutlastsASlowHandler(t *testing.T) {
	const session = 4 * time.Second
	s := newStage(t, 1)
	s.fill(0, 10, 0)
	source := s.source(func(c *SourceConfig) { c.SessionTimeout = session })
	// Only a machine that starves the heartbeats makes it take a second try.
	Eventually(t, "a lease lasts two sessions with no call to the source", func() bool {
		_, lease := fetchExactly(t, source, 1)
		pause(t.Context(), 2*session, lease.Revoked)
		return lease.Held()
	})
}

const memberVariable = "WEIR_TEST_KAFKA_MEMBER"

// runMember is a process that names each message as it begins, and finishes one for
// each line of its input.
func runMember(broker, topic string) {
	source := Must(NewSource(SourceConfig{Cluster: Cluster{Brokers: []string{broker}}, Topic: topic, Group: topic + "-group", SessionTimeout: 3 * time.Second}))
	input := bufio.NewScanner(os.Stdin)
	sink := weir.SinkFunc(func(_ context.Context, msgs []weir.Message) error {
		fmt.Println(msgs[0].Offset)
		if !input.Scan() {
			os.Exit(0)
		}
		return nil
	})
	panic(Must(deliver.Open(source, sink, deliver.Config{Batch: weir.Size{Count: 1}, Timeout: time.Hour})).Run(context.Background()))
}

func TestFrozenMemberStartsNoWriteWhenItThaws(t *testing.T) {
	s := newStage(t, 1)
	s.fill(0, 100, 0)
	member := exec.CommandContext(patiently(t), os.Args[0], s.broker.Address)
	member.Env, member.Stderr = append(os.Environ(), memberVariable+"="+s.topic), os.Stderr
	finish, begun := Must(member.StdinPipe()), bufio.NewScanner(Must(member.StdoutPipe()))
	Equal(t, "starting a member", member.Start(), nil)
	defer member.Wait()         //nolint:errcheck // It is killed.
	defer member.Process.Kill() //nolint:errcheck // It may have ended.
	begun.Scan()
	Equal(t, "its first write", begun.Text(), "0")

	Equal(t, "freezing it", member.Process.Signal(syscall.SIGSTOP), nil)
	seen, heir := newTally(), s.source(longSession)
	stop := startDelivery(t, heir, deliver.Handler(seen.handle), deliver.Config{})
	seen.await(t, 100)
	awaitLag(t, heir, 0)
	stop()
	heir.Close()

	// Its write ends the moment that it thaws, with offset 1 next in its window.
	s.fill(100, 101, 0)
	Must(fmt.Fprintln(finish))
	Equal(t, "thawing it", member.Process.Signal(syscall.SIGCONT), nil)
	begun.Scan()
	Equal(t, "its next write", begun.Text(), "100")
}

// freeze returns once the broker has stopped, which its threads do some time after the signal.
func freeze(t *testing.T, b *Broker) {
	Equal(t, "freezing the broker", b.Signal(syscall.SIGSTOP), nil)
	t.Cleanup(func() { _ = b.Signal(syscall.SIGCONT) }) // In case the test fails.
	Eventually(t, "the broker has stopped", func() bool {
		var status syscall.WaitStatus
		pid, err := syscall.Wait4(b.Pid(), &status, syscall.WUNTRACED|syscall.WNOHANG, nil)
		return err == nil && pid != 0
	})
}

// Its broker is its own, to be stopped, and takes little metadata.
func TestUnwellBroker(t *testing.T) {
	NeedKafka(t)
	start := sync.OnceValues(func() (*Broker, error) { return StartKafka("offset.metadata.max.bytes=200") })
	go start() //nolint:errcheck // It starts beside the shared one, while this test waits for its turn.
	t.Parallel()
	b := Must(start())
	t.Cleanup(func() { Equal(t, "closing the broker", b.Close(), nil) })

	t.Run("metadata that does not fit is repeated", func(t *testing.T) {
		s := stageOn(t, b, 1)
		s.fill(0, 6400, 0)
		first := s.source(longSession)
		_, lease := fetchExactly(t, first, 6400)
		progress := weir.Progress{Lease: lease, Beyond: make([]uint64, 100)}
		for i := range progress.Beyond {
			progress.Beyond[i] = 0xAAAA_AAAA_AAAA_AAAA
		}
		Equal(t, "Commit", first.Commit(t.Context(), progress), nil)
		first.Close()

		commit := s.commitOf(0)
		kept, _ := parsePosition(commit.At, commit.Metadata)
		if len(kept.done) < 200 {
			t.Fatalf("only %d offsets were kept", len(kept.done))
		}
		var want []int
		for n := range 6400 {
			if n%2 == 0 || n/2 >= len(kept.done) {
				want = append(want, n)
			}
		}
		msgs, _ := fetchExactly(t, s.source(longSession), len(want))
		SameList(t, "after a restart", numbersOf(msgs), want)
	})

	t.Run("a member that is cut off gives up its lease", func(t *testing.T) {
		s := stageOn(t, b, 1)
		s.fill(0, 10, 0)
		source, sink := s.source(func(c *SourceConfig) { c.SessionTimeout = 2 * time.Second }), s.sink()
		Write(t, sink, Messages(0, "10"), "ok")
		_, lease := fetchExactly(t, source, 1)

		freeze(t, b)
		ctx, cancel := context.WithTimeout(t.Context(), 300*time.Millisecond)
		defer cancel()
		Equal(t, "a write timed out", errors.Is(sink.Write(ctx, Messages(1, "11")), context.DeadlineExceeded), true)
		Eventually(t, "the lease is revoked", func() bool { return !lease.Held() })
		source.update(func() { Equal(t, "partitions that its client still takes for its own", len(source.member.owned), 1) })
		Equal(t, "thawing the broker", b.Signal(syscall.SIGCONT), nil)

		msgs, _ := fetchExactly(t, source, 1)
		Equal(t, "first", numberOf(msgs[0]), 0)
	})

	t.Run("a buffer answers while the broker is silent", func(t *testing.T) {
		s := stageOn(t, b, 1)
		running, starting := s.buffer(), s.buffer()
		running.stall = stallTime
		Must(s.insist(running, keyedBatch("before", 1, 1)))
		freeze(t, b)

		ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
		defer cancel()
		_, err := starting.Append(ctx, keyedBatch("", 1, 1))
		Contains(t, fmt.Sprint(err), "busy")
		Contains(t, fmt.Sprint(starting.Stats().Blocked), "cluster")
		_, err = running.Append(t.Context(), keyedBatch("during", 2, 1))
		Contains(t, fmt.Sprint(err), "busy", "did not answer in time")

		Equal(t, "thawing the broker", b.Signal(syscall.SIGCONT), nil)
		Must(s.insist(running, keyedBatch("during", 2, 1)))
		Eventually(t, "the batch is there once", func() bool { return len(s.stored(running)) == 3 })
		Eventually(t, "neither is blocked", func() bool { return running.Stats().Blocked == nil && starting.Stats().Blocked == nil })
	})

	t.Run("a crash under load loses nothing", func(t *testing.T) {
		s := stageOn(t, b, 3)
		got := make(chan weir.Message, 1<<16)
		startDelivery(t, s.source(), deliver.Handler(func(_ context.Context, m weir.Message) error {
			got <- m
			return nil
		}), deliver.Config{Order: deliver.ByKey})

		copied, queued := stageOn(t, b, 1), newTally()
		pipe, _ := startPipe(t, PipeConfig{From: SourceConfig{Cluster: s.cluster, Topic: s.topic, Group: "pipe"}, To: copied.topic})
		queue := Must(NewQueue(QueueConfig{Cluster: s.cluster, Topic: s.topic, Group: "queue", DeadLetters: expectNoLetters}))
		t.Cleanup(func() { queue.Close() })
		startDelivery(t, queue, deliver.Handler(func(ctx context.Context, m weir.Message) error {
			return queued.handle(ctx, weir.Message{Offset: m.ID.Offset, Key: m.Body})
		}), deliver.Config{Order: deliver.AnyOrder})

		const batches, each = 60, 50
		sink, restarted := s.sink(), make(chan error, 1)
		for batch := range batches {
			if batch == batches/2 {
				Eventually(t, "all three are at work", func() bool { return len(got) > 0 && pipe.Stats().Read > 0 && queue.Stats().Accepted > 0 })
				go func() {
					b.Kill()
					restarted <- b.Start()
				}()
			}
			var msgs []weir.Message
			for n := batch * each; n < (batch+1)*each; n++ {
				msgs = append(msgs, Messages(n, fmt.Sprint(n))...)
				msgs[len(msgs)-1].Key = fmt.Append(nil, n%each)
			}
			Eventually(t, "a batch is written", func() bool { return sink.Write(patiently(t), msgs) == nil })
		}
		Equal(t, "restarting", <-restarted, nil)

		next := map[string]int{}
		for ctx, distinct := patiently(t), 0; distinct < batches*each; {
			select {
			case m := <-got:
				if round := int(m.ID.Offset) / each; round > next[string(m.Key)] {
					t.Fatalf("key %s skipped from round %d to %d", m.Key, next[string(m.Key)], round)
				} else if round == next[string(m.Key)] {
					next[string(m.Key)]++
					distinct++
				}
			case <-ctx.Done():
				t.Fatalf("only %d messages came", distinct)
			}
		}
		queued.await(t, batches*each)

		var records int64 // The sink may have written some twice.
		Must(s.admin.ListEndOffsets(t.Context(), s.topic)).Each(func(end kadm.ListedOffset) { records += end.Offset })
		Eventually(t, "the pipe has them all", func() bool {
			var committed int64
			commits, _ := s.admin.FetchOffsets(t.Context(), "pipe")
			commits.Each(func(commit kadm.OffsetResponse) { committed += commit.At })
			return committed == records
		})
		Equal(t, "records copied", int64(len(copied.drained())), records)
	})
}
