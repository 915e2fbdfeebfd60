package deliver_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/deliver"
	"github.com/weirflow/weir/journal"
)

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
			time.Sleep(20 * time.Second)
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
		dst.expect(t, 0, 1) <- refused
		dst.expect(t, 0, 1) <- refused
		for range 98 {
			dst.expect(t, 0) <- refused
		}
		synctest.Wait()
		stats := d.Stats()
		equal(t, "stats", fmt.Sprint(stats.State, stats.Cause, stats.Retries, stats.Blocker.Attempts), fmt.Sprint(deliver.Down, refused, 100, 100))
		if took := time.Since(began); took < 200*time.Second || took > 500*time.Second {
			t.Fatalf("100 attempts took %v, want 2.5 to 5 s each", took)
		}

		dst.expect(t, 0) <- weir.Busy(time.Hour, nil)
		began = time.Now()
		synctest.Wait()
		equal(t, "state", d.Stats().State, deliver.Busy)
		dst.expect(t, 0) <- nil
		equal(t, "waited as told", time.Since(began) >= time.Hour, true)
		dst.expect(t, 1) <- nil

		time.Sleep(time.Second)
		equal(t, "committed", src.position(), 2)
		equal(t, "counts", d.Stats().Counts, deliver.Counts{Delivered: 2, Retries: 102})
		equal(t, "state", d.Stats().State, deliver.OK)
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
		if err := must(deliver.Open(src, dst, deliver.Config{DeadLetters: dead, Name: "db"})).Run(t.Context()); err != nil {
			t.Fatal(err)
		}
		equal(t, "written", written, []uint64{0, 1, 2, 4, 5, 6, 7, 8, 9, 10, 11, 13, 14, 15})
		equal(t, "committed", src.position(), 16)
	}

	letters := deadLettersIn(dead)
	equal(t, "letters", len(letters), 2)
	for i, offset := range []uint64{3, 12} {
		l := letters[i]
		equal(t, "letter", fmt.Sprint(l.Message.ID.Offset, l.Message.Headers, l.Sink, l.Error, l.Attempts > 0), fmt.Sprint(offset, []weir.Header{}, "db", "rejected: bad row, run 0", true))
	}
}

// A countingJournal notes the size of each call that stores letters.
type countingJournal struct {
	*journal.Journal
	calls []int
}

func (j *countingJournal) Append(ctx context.Context, batch weir.Batch) (weir.Receipt, error) {
	receipt, err := j.Journal.Append(ctx, batch)
	j.calls = append(j.calls, receipt.Stored)
	return receipt, err
}

func TestLettersAreStoredTogetherAndOnceHoweverTheyAreGrouped(t *testing.T) {
	dead := &countingJournal{Journal: must(journal.Open(t.TempDir(), journal.Config{}))}
	defer dead.Close()
	for _, count := range []int{4, 10} { // The first run's commit is lost.
		dst := weir.SinkFunc(func(_ context.Context, msgs []weir.Message) error {
			return slices.Repeat(weir.Outcomes{weir.Reject(fmt.Errorf("one of %d", count))}, len(msgs))
		})
		src := newSource()
		src.feed(count, 1, weir.Lease{})
		close(src.runs)
		d := must(deliver.Open(src, dst, deliver.Config{DeadLetters: dead}))
		equal(t, "Run's error", d.Run(t.Context()), nil)
		equal(t, "counts", d.Stats().Counts, deliver.Counts{Dead: uint64(count)})
	}
	var offsets []uint64
	for _, l := range deadLettersIn(dead.Journal) {
		offsets = append(offsets, l.Message.ID.Offset)
	}
	equal(t, "letters", offsets, []uint64{0, 1, 2, 3, 4, 5, 6, 7, 8, 9})
	equal(t, "calls", dead.calls, []int{4, 10})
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
		retry := dst.expect(t, 1)
		equal(t, "waited as told", time.Since(began) >= time.Minute, true)
		equal(t, "committed", src.position(), 1)

		retry <- nil
		dst.expect(t, 3) <- nil
		synctest.Wait()
		equal(t, "counts", d.Stats().Counts, deliver.Counts{Delivered: 3, Dead: 1, Retries: 2})
		equal(t, "dead letter", deadLettersIn(dead)[0].Message.ID.Offset, 2)
	})
}

func TestARejectionWithNowhereToGoStopsTheRun(t *testing.T) {
	src := newSource()
	src.feed(1, 1, weir.Lease{})
	dst := weir.SinkFunc(func(context.Context, []weir.Message) error { return weir.Reject(errors.New("bad row")) })
	err := must(deliver.Open(src, dst, deliver.Config{})).Run(t.Context())
	if err == nil || !strings.Contains(err.Error(), "bad row") {
		t.Fatalf("got %v, want the rejection", err)
	}
	equal(t, "committed", src.position(), 0)
}

func TestFullDeadLettersHoldDeliveryBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dead := must(journal.Open(t.TempDir(), journal.Config{MaxBytes: journal.MinBytes}))
		defer dead.Close()
		src := newSource()
		dst := weir.SinkFunc(func(context.Context, []weir.Message) error { return weir.Reject(nil) })
		d, stop := start(t, src, dst, deliver.Config{DeadLetters: dead, Batch: weir.Size{Count: 1}})
		src.feed(3, 3000, weir.Lease{})
		time.Sleep(time.Hour)
		equal(t, "committed", src.position(), 1)
		equal(t, "state", d.Stats().State, deliver.Busy)
		equal(t, "cause", errors.Is(d.Stats().Cause, weir.ErrFull), true)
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
		equal(t, "state and window", fmt.Sprint(d.Stats().State, d.Stats().InFlight), "ok{0 0}")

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
	d := must(deliver.Open(must(j.Reader("r")), make(sink), deliver.Config{}))
	j.Close()
	if err := d.Run(t.Context()); !errors.Is(err, weir.ErrClosed) {
		t.Fatalf("got %v, want ErrClosed", err)
	}
}

func TestATimeoutOrAPanicIsAFailedAttempt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		src, dead, calls := newSource(), &letters{}, 0
		handler := deliver.Handler(func(ctx context.Context, m weir.Message) error {
			switch calls++; {
			case m.Offset == 1:
				panic("nil map")
			case calls == 1:
				<-ctx.Done()
				return ctx.Err()
			}
			return nil
		})
		_, stop := start(t, src, handler, deliver.Config{Timeout: time.Second, MaxAttempts: 4, DeadLetters: dead})
		src.feed(3, 1, weir.Lease{})
		time.Sleep(10 * time.Second)
		equal(t, "Run's error", stop(), nil)
		equal(t, "calls", calls, 2+4+1)
		equal(t, "committed", src.position(), 3)
		equal(t, "dead letters", dead.offsets(), []uint64{1})
		equal(t, "letter", fmt.Sprint(dead.all[0].Error, ", ", dead.all[0].Attempts), "panic: nil map, 4")
	})
}

func TestSkipNamesAndRemovesTheOneMessageThatBlocks(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		src, dead, dst := newSource(), &letters{}, &recorder{judge: failOffsets(700, 701, errServer)}
		d, _ := start(t, src, dst, deliver.Config{DeadLetters: dead})
		if _, err := d.Skip(); err == nil {
			t.Fatal("skipped with nothing blocking")
		}
		src.feed(1000, 1, weir.Lease{})
		time.Sleep(time.Minute)
		equal(t, "written", dst.count(t), 700)
		equal(t, "blocker", d.Stats().Blocker.Offset, 700)

		equal(t, "skipped", must(d.Skip()).Offset, 700)
		time.Sleep(time.Second)
		equal(t, "written", dst.count(t), 999)
		equal(t, "dead letters", dead.offsets(), []uint64{700})
		equal(t, "state", d.Stats().State, deliver.OK)
	})
}

func TestAtMostOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		src, dst := newSource(), make(sink, 1)
		d, _ := start(t, src, dst, deliver.Config{AtMostOnce: true})
		src.feed(2, 1, weir.Lease{})
		first := dst.expect(t, 0, 1)
		equal(t, "committed before the write ends", src.position(), 2)
		first <- weir.Busy(0, nil) // It had no effect.
		dst.expect(t, 0, 1) <- errServer
		src.feed(1, 1, weir.Lease{})
		dst.expect(t, 2) <- nil
		synctest.Wait()
		equal(t, "counts", d.Stats().Counts, deliver.Counts{Delivered: 1, Lost: 2, Retries: 2})
	})
}

func TestDelay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		src, dst, began := newSource(), make(sink, 1), time.Now()
		start(t, src, dst, deliver.Config{Delay: time.Hour})
		src.runs <- weir.Run{Messages: []weir.Message{
			{Offset: 0, Body: []byte{0}, Time: began.Add(-2 * time.Hour)},
			{Offset: 1, Body: []byte{0}, Time: began},
			{Offset: 2, Body: []byte{0}, Time: began.Add(time.Minute)},
		}}
		for offset, due := range []time.Duration{0, time.Hour, 61 * time.Minute} {
			dst.expect(t, uint64(offset)) <- nil
			equal(t, "time", time.Since(began), due)
		}
	})
}

func TestConfigIsChecked(t *testing.T) {
	for want, cfg := range map[string]deliver.Config{
		"Order": {Order: 9}, "negative": {Rate: -1}, "MaxAttempts": {MaxAttempts: 1}, "HoldKeys": {HoldKeys: true},
		"AtMostOnce": {HoldKeys: true, AtMostOnce: true, Order: deliver.ByKey, ParkDir: t.TempDir(), DeadLetters: &letters{}},
	} {
		if _, err := deliver.Open(newSource(), make(sink), cfg); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error about %s", err, want)
		}
	}
}

// flaky is a source whose connection breaks once.
type flaky struct {
	*source
	broke bool
}

func (f *flaky) Fetch(ctx context.Context, limit weir.Size) (weir.Run, error) {
	if !f.broke {
		f.broke = true
		return weir.Run{}, fmt.Errorf("read: %w", io.EOF)
	}
	return f.source.Fetch(ctx, limit)
}

func TestABrokenConnectionIsNotTheEnd(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		src := newSource()
		src.feed(3, 1, weir.Lease{})
		start(t, &flaky{source: src}, &recorder{}, deliver.Config{})
		time.Sleep(time.Second)
		equal(t, "committed", src.position(), 3)
	})
}

func TestASinkThatTriesNothingIsBackedOffFrom(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		src, dst := newSource(), &recorder{judge: failOffsets(0, 1, weir.ErrNotTried)}
		src.feed(1, 1, weir.Lease{})
		start(t, src, dst, deliver.Config{})
		time.Sleep(time.Second)
		calls, _ := dst.seen(t)
		equal(t, "few calls", calls < 10, true)
	})
}
