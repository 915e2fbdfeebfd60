package deliver_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/deliver"
	"github.com/weirflow/weir/journal"
)

// source hands out what a test feeds it.
type source struct {
	runs chan weir.Run

	mu        sync.Mutex
	fed       uint64
	rest      weir.Run
	committed uint64
	fault     error // fails the next commit
}

func newSource() *source { return &source{runs: make(chan weir.Run, 1000)} }

func (s *source) feed(count, size int, lease weir.Lease) {
	run := weir.Run{Lease: lease}
	for range count {
		run.Messages = append(run.Messages, weir.Message{ID: weir.ID{Origin: weir.Origin{1}, Offset: s.fed}, Offset: s.fed, Body: make([]byte, size)})
		s.fed++
	}
	s.runs <- run
}

func (s *source) Fetch(ctx context.Context, limit weir.Size) (weir.Run, error) {
	if len(s.rest.Messages) == 0 {
		select {
		case s.rest = <-s.runs:
		case <-ctx.Done():
			return weir.Run{}, ctx.Err()
		}
		if s.rest.Messages == nil {
			return weir.Run{}, io.EOF
		}
	}
	all := s.rest.Messages
	n := max(1, min(len(all), limit.Count, limit.Bytes/len(all[0].Body)))
	s.rest.Messages = all[n:]
	return weir.Run{Lease: s.rest.Lease, Messages: all[:n:n]}, nil
}

func (s *source) Commit(_ context.Context, progress weir.Progress) (err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err, s.fault = s.fault, nil; err == nil {
		s.committed = progress.Next
	}
	return err
}

func (s *source) position() uint64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.committed
}

// A call is a write that waits for the test to answer it.
type call struct {
	offsets []uint64
	answer  chan error
}

type sink chan call

func (s sink) Write(ctx context.Context, msgs []weir.Message) error {
	c := call{offsetsOf(msgs), make(chan error)}
	s <- c
	select {
	case err := <-c.answer:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// expect takes the next write, which must be of these offsets.
func (s sink) expect(t *testing.T, offsets ...uint64) chan<- error {
	t.Helper()
	c := <-s
	equal(t, "offsets written", c.offsets, offsets)
	return c.answer
}

func offsetsOf(msgs []weir.Message) (offsets []uint64) {
	for _, m := range msgs {
		offsets = append(offsets, m.Offset)
	}
	return offsets
}

func equal[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if fmt.Sprint(got) != fmt.Sprint(want) {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// start runs a delivery until stop, which returns Run's error.
func start(t *testing.T, src weir.Source, dst weir.Sink, cfg deliver.Config) (d *deliver.Delivery, stop func() error) {
	d = must(deliver.New(src, dst, cfg))
	ctx, cancel := context.WithCancel(t.Context())
	result := make(chan error, 1)
	go func() { result <- d.Run(ctx) }()
	stop = sync.OnceValue(func() error { cancel(); return <-result })
	t.Cleanup(func() { _ = stop() })
	return d, stop
}

func TestBatchesGrowWithTheBacklogAndNeverWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		src, dst, began := newSource(), make(sink, 1), time.Now()
		start(t, src, dst, deliver.Config{Batch: weir.Size{Count: 4}})
		src.feed(1, 1, weir.Lease{})
		first := dst.expect(t, 0)
		for range 6 {
			src.feed(1, 1, weir.Lease{})
		}
		synctest.Wait()
		equal(t, "committed before the sink answers", src.position(), 0)

		first <- nil
		dst.expect(t, 1, 2, 3, 4) <- nil
		dst.expect(t, 5, 6) <- nil
		synctest.Wait()
		equal(t, "committed", src.position(), 7)
		equal(t, "time taken", time.Since(began), 0)
	})
}

func TestTheWindowBoundsWhatIsFetched(t *testing.T) {
	for size, want := range map[int]weir.Size{1: {Count: 90, Bytes: 90}, 100: {Count: 30, Bytes: 3000}, 5000: {Count: 1, Bytes: 5000}} {
		synctest.Test(t, func(t *testing.T) {
			src := newSource()
			d, _ := start(t, src, make(sink, 1), deliver.Config{Window: weir.Size{Count: 90, Bytes: 3000}})
			src.feed(1000, size, weir.Lease{})
			time.Sleep(time.Minute)
			equal(t, "in flight", d.Stats().InFlight, want)
			equal(t, "state while a write hangs", d.Stats().State, deliver.Busy)
		})
	}
}

func TestFailuresAreRetriedForAsLongAsItTakes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		src, dst := newSource(), make(sink, 1)
		src.fault = errors.New("commit failed")
		d, _ := start(t, src, dst, deliver.Config{})
		src.feed(2, 1, weir.Lease{})

		began, refused := time.Now(), errors.New("connection refused")
		for range 100 {
			dst.expect(t, 0, 1) <- refused
		}
		synctest.Wait()
		equal(t, "stats", d.Stats(), deliver.Stats{State: deliver.Down, Cause: refused, Retries: 100, InFlight: weir.Size{Count: 2, Bytes: 2}})
		if took := time.Since(began); took < 200*time.Second || took > 500*time.Second {
			t.Fatalf("100 attempts took %v, want 2.5 to 5 s each", took)
		}

		dst.expect(t, 0, 1) <- weir.Busy(time.Hour, nil)
		began = time.Now()
		synctest.Wait()
		equal(t, "state", d.Stats().State, deliver.Busy)
		dst.expect(t, 0, 1) <- nil
		equal(t, "waited as told", time.Since(began) >= time.Hour, true)

		time.Sleep(time.Second)
		equal(t, "committed", src.position(), 2)
		equal(t, "stats", d.Stats(), deliver.Stats{State: deliver.OK, Delivered: 2, Retries: 102})
	})
}

func deadLettersIn(j *journal.Journal) (letters []deliver.DeadLetter) {
	for m, err := range j.Messages(0) {
		letters = append(letters, deliver.Unpack(must(m, err)))
	}
	return letters
}

func TestOnlyCulpritsBecomeDeadLettersAndOnlyOnce(t *testing.T) {
	dead := must(journal.Open(t.TempDir(), journal.Config{}))
	defer dead.Close()
	for crashes := range 2 {
		var written []uint64
		dst := weir.SinkFunc(func(_ context.Context, msgs []weir.Message) error {
			offsets := offsetsOf(msgs)
			if slices.Contains(offsets, 3) || slices.Contains(offsets, 12) {
				return weir.Reject(fmt.Errorf("bad row, run %d", crashes))
			}
			written = append(written, offsets...)
			return nil
		})
		src := newSource()
		src.feed(16, 1, weir.Lease{})
		close(src.runs)
		if err := must(deliver.New(src, dst, deliver.Config{DeadLetters: dead, Name: "db"})).Run(t.Context()); err != nil {
			t.Fatal(err)
		}
		equal(t, "written", written, []uint64{0, 1, 2, 4, 5, 6, 7, 8, 9, 10, 11, 13, 14, 15})
		equal(t, "committed", src.position(), 16)
	}

	letters := deadLettersIn(dead)
	equal(t, "letters", len(letters), 2)
	for i, offset := range []uint64{3, 12} {
		l := letters[i]
		equal(t, "letter", fmt.Sprint(l.Message.ID.Offset, l.Message.Headers, l.Sink, l.Error, l.Attempts), fmt.Sprint(offset, []weir.Header{}, "db", "rejected: bad row, run 0", 5))
	}
}

func TestOutcomesForEachMessage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dead := must(journal.Open(t.TempDir(), journal.Config{}))
		defer dead.Close()
		src, dst := newSource(), make(sink, 1)
		d, _ := start(t, src, dst, deliver.Config{DeadLetters: dead})
		src.feed(4, 1, weir.Lease{})

		dst.expect(t, 0, 1, 2, 3) <- weir.Outcomes{nil} // Too few to mean anything.
		dst.expect(t, 0, 1, 2, 3) <- weir.Outcomes{nil, errors.New("timeout"), weir.Reject(nil), weir.Busy(time.Minute, nil)}
		began := time.Now()
		retry := dst.expect(t, 1, 3)
		equal(t, "waited as told", time.Since(began) >= time.Minute, true)
		equal(t, "committed", src.position(), 0)

		retry <- nil
		synctest.Wait()
		equal(t, "stats", d.Stats(), deliver.Stats{State: deliver.OK, Delivered: 3, Dead: 1, Retries: 2})
		equal(t, "dead letter", deadLettersIn(dead)[0].Message.ID.Offset, 2)
	})
}

func TestARejectionWithNowhereToGoStopsTheRun(t *testing.T) {
	src := newSource()
	src.feed(1, 1, weir.Lease{})
	dst := weir.SinkFunc(func(context.Context, []weir.Message) error { return weir.Reject(errors.New("bad row")) })
	err := must(deliver.New(src, dst, deliver.Config{})).Run(t.Context())
	if err == nil || !strings.Contains(err.Error(), "bad row") {
		t.Fatalf("got %v, want the rejection", err)
	}
	equal(t, "committed", src.position(), 0)
}

func TestFullDeadLettersHoldDeliveryBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dead := must(journal.Open(t.TempDir(), journal.Config{MaxSize: journal.MinSize}))
		defer dead.Close()
		src := newSource()
		dst := weir.SinkFunc(func(context.Context, []weir.Message) error { return weir.Reject(nil) })
		d, stop := start(t, src, dst, deliver.Config{DeadLetters: dead, Batch: weir.Size{Count: 1}})
		src.feed(3, 3000, weir.Lease{})
		time.Sleep(time.Hour)
		equal(t, "committed", src.position(), 1)
		equal(t, "state", d.Stats().State, deliver.Busy)
		equal(t, "cause", errors.Is(d.Stats().Cause, journal.ErrFull), true)
		equal(t, "Run's error", stop(), nil)
	})
}

func TestARevokedLeaseEndsItsWork(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		src, dst, revoked := newSource(), make(sink, 1), make(chan struct{})
		d, _ := start(t, src, dst, deliver.Config{Batch: weir.Size{Count: 2}})
		src.feed(4, 1, weir.Lease{Revoked: revoked})
		dst.expect(t, 0, 1)
		close(revoked)
		synctest.Wait()
		equal(t, "committed", src.position(), 0)
		equal(t, "stats", d.Stats(), deliver.Stats{State: deliver.OK})

		src.feed(1, 1, weir.Lease{Partition: 1})
		dst.expect(t, 4) <- nil
	})
}

func TestStoppingFinishesTheWriteUnderWay(t *testing.T) {
	for takes, committed := range map[time.Duration]uint64{4 * time.Second: 2, time.Hour: 0} {
		synctest.Test(t, func(t *testing.T) {
			src, dst := newSource(), make(sink, 1)
			_, stop := start(t, src, dst, deliver.Config{Batch: weir.Size{Count: 2}})
			src.feed(6, 1, weir.Lease{})
			answer, began := dst.expect(t, 0, 1), time.Now()
			defer time.AfterFunc(takes, func() { answer <- nil }).Stop()

			equal(t, "Run's error", stop(), nil)
			equal(t, "time to stop", time.Since(began), min(takes, 5*time.Second))
			equal(t, "committed", src.position(), committed)
			equal(t, "later writes", len(dst), 0)
		})
	}
}

func TestAClosedSourceStopsTheRun(t *testing.T) {
	j := must(journal.Open(t.TempDir(), journal.Config{}))
	d := must(deliver.New(must(j.Reader("r")), make(sink), deliver.Config{}))
	j.Close()
	if err := d.Run(t.Context()); !errors.Is(err, weir.ErrClosed) {
		t.Fatalf("got %v, want ErrClosed", err)
	}
}
