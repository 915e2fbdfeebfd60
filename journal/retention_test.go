package journal

import (
	"errors"
	"math/rand/v2"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/internal/disk/disktest"
	"github.com/weirflow/weir/queue"
)

const smallSize = 64 << 10

// fillUntilBusy returns the error that stopped it.
func fillUntilBusy(t *testing.T, j *Journal) error {
	for range 10_000 {
		if _, err := tryAppend(t, j, numbered(j.Stats().Next, 10, 100)); err != nil {
			if _, busy := weir.RetryAfter(err); !busy {
				t.Fatalf("got %v, want a busy error", err)
			}
			return err
		}
	}
	t.Fatal("the journal never pushed back")
	return nil
}

func cutPower(fsys *disktest.FS) *disktest.FS { return fsys.PowerCut(rand.New(rand.NewPCG(0, 0)), 0) }

func TestBlockWaitsForTheSlowestReader(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		j := openOn(t, disktest.New(), Config{MaxBytes: smallSize})
		fast, slow := must(j.Reader("fast")), must(j.Reader("slow"))
		if err := fillUntilBusy(t, j); !errors.Is(err, weir.ErrFull) {
			t.Fatalf("got %v, want weir.ErrFull", err)
		}
		full := j.Stats()
		if full.Size > smallSize || full.Size < smallSize*9/10 {
			t.Fatalf("full at %d of %d bytes", full.Size, smallSize)
		}
		drain(t, j, fast)

		go func() { must(j.Append(t.Context(), numbered(full.Next, 600, 100))) }()
		synctest.Wait()
		go func() { must(j.Append(t.Context(), numbered(full.Next+600, 1, 10))) }() // It would fit, but came second.
		time.Sleep(2*time.Hour + tidyEvery/2)
		equal(t, "end while the slow reader stands still", j.Stats().Next, full.Next)

		var read []weir.Message
		for end := full.Next + 601; uint64(len(read)) < end; {
			read = append(read, drain(t, j, slow)...)
		}
		checkRange(t, read, 0, full.Next+601)
		synctest.Wait()
		equal(t, "blocked", j.Stats().Blocked, nil)
	})
}

func TestAClosedReaderHoldsItsBacklogUntilForgotten(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fsys := disktest.New()
		j := openOn(t, fsys, Config{MaxBytes: smallSize})
		must(j.Reader("old"))
		check(t, j.Close())

		j = openOn(t, fsys, Config{MaxBytes: smallSize})
		_ = fillUntilBusy(t, j)
		drain(t, j, must(j.Reader("new")))
		_ = fillUntilBusy(t, j)
		equal(t, "first", j.Stats().First, 0)

		check(t, j.Forget("old"))
		fill(t, j, 10, 10, 100)
		equal(t, "readers after a power cut", len(openOn(t, cutPower(fsys), Config{}).Stats().Readers), 1)
	})
}

func TestRetentionByAge(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fsys := disktest.New()
		j := openOn(t, fsys, Config{MaxBytes: smallSize})
		fill(t, j, 10, 10, 100)
		time.Sleep(3 * time.Hour)
		equal(t, "first, with no reader", j.Stats().First, 0)

		r := must(j.Reader("r"))
		time.Sleep(time.Minute)
		equal(t, "first, with a reader that needs it", j.Stats().First, 0)
		drain(t, j, r)
		time.Sleep(time.Minute)
		fill(t, j, 1, 10, 100)
		drain(t, j, r)
		time.Sleep(59 * time.Minute)
		checkRange(t, retained(t, j), 100, 110)

		late := must(j.Reader("late"))
		checkRange(t, drain(t, j, late), 100, 110)
		equal(t, "late reader", j.Stats().Readers["late"], ReaderStats{Position: 110, Done: 10, Skipped: 100})
		time.Sleep(2 * time.Minute)
		equal(t, "segment files", len(filesOf(fsys, segmentSuffix)), 0)

		j = openOn(t, cutPower(fsys), Config{})
		fill(t, j, 1, 1, 10)
		checkRange(t, retained(t, j), 110, 111)
	})
}

func TestATrickleExpiresToo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		j := openOn(t, disktest.New(), Config{Retain: 10 * time.Minute})
		r := must(j.Reader("r"))
		for range 60 {
			fill(t, j, 1, 1, 10)
			drain(t, j, r)
			time.Sleep(time.Minute)
		}
		if kept := len(retained(t, j)); kept < 9 || kept > 22 {
			t.Fatalf("kept %d minutes of messages, want 10 to 20", kept)
		}
	})
}

func TestOverflowCountsEveryDrop(t *testing.T) {
	const batches, count = 300, 10
	for _, overflow := range []queue.Overflow{queue.DropNewest, queue.DropOldest, queue.Sample} {
		t.Run(overflow.String(), func(t *testing.T) {
			fsys, cfg := disktest.New(), Config{MaxBytes: smallSize, Overflow: overflow}
			j := openOn(t, fsys, cfg)
			r := must(j.Reader("r"))
			var (
				refused  uint64
				inFlight weir.Run
			)
			for i := range uint64(batches) {
				receipt := must(j.Append(t.Context(), numbered(i*count, count, 100)))
				equal(t, "stored and dropped", receipt.Stored+receipt.Dropped, count)
				refused += uint64(receipt.Dropped)
				if i == 0 {
					inFlight = must(r.Fetch(t.Context(), everything))
				}
				if size := j.Stats().Size; size > smallSize {
					t.Fatalf("size is %d", size)
				}
			}
			commit(t, r, inFlight) // Delivered, though perhaps evicted meanwhile.
			msgs := drain(t, j, r)

			stats := openOn(t, cutPower(fsys), cfg).Stats()
			equal(t, "dropped", stats.Dropped, refused)
			equal(t, "done", stats.Readers["r"].Done, uint64(count+len(msgs)))
			equal(t, "done and dropped", stats.Readers["r"].Done+stats.Readers["r"].Dropped+stats.Dropped, batches*count)

			oldest, newest := numberOf(msgs[0]), numberOf(msgs[len(msgs)-1])
			unbroken := newest-oldest+1 == uint64(len(msgs))
			if !map[queue.Overflow]bool{
				queue.DropNewest: unbroken && oldest == count && stats.Evicted == 0,
				queue.DropOldest: unbroken && newest == batches*count-1 && refused == 0 && stats.Evicted == oldest,
				queue.Sample:     newest-numberOf(msgs[len(msgs)-101]) == 100*sampleEvery && newest >= batches*count-sampleEvery,
			}[overflow] {
				t.Fatalf("kept %d messages from %d to %d; %+v", len(msgs), oldest, newest, stats)
			}
			equal(t, "dropped once the reader has caught up", must(j.Append(t.Context(), numbered(0, count, 100))).Dropped, 0)
		})
	}
}

func TestIntakeStopsAtTheReserve(t *testing.T) {
	for _, overflow := range []queue.Overflow{queue.Block, queue.DropOldest} {
		synctest.Test(t, func(t *testing.T) {
			const reserve = 100 << 10
			fsys := disktest.New()
			j := openOn(t, fsys, Config{MaxBytes: 1 << 20, Reserve: reserve, Overflow: overflow})
			r := must(j.Reader("r"))
			fsys.SetFree(3 * reserve)
			if err := fillUntilBusy(t, j); !errors.Is(err, ErrDiskFull) {
				t.Fatalf("got %v, want ErrDiskFull", err)
			}
			if free := must(fsys.Space("")).Free; free < reserve-segmentHeaderSize || free > reserve+4096 {
				t.Fatalf("stopped with %d bytes free, want %d", free, reserve)
			}

			end := j.Stats().Next
			checkRange(t, drain(t, j, r), 0, end)
			fill(t, j, 150, 10, 100) // What was kept for replay gives way.
		})
	}
}

func TestADiskFilledBySomeoneElse(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fsys, cfg := disktest.New(), Config{MaxBytes: 1 << 20, Reserve: 1 << 20}
		j := openOn(t, fsys, cfg)
		must(j.Reader("r"))
		fill(t, j, 100, 10, 100)
		keyed := from("key", 0, numbered(1000, 1, 10))
		must(j.Append(t.Context(), keyed))
		fsys.SetFree(-1 << 20)
		_ = fillUntilBusy(t, j)
		end := j.Stats().Next

		fsys = cutPower(fsys)
		j = openOn(t, fsys, cfg)
		checkRange(t, drain(t, j, must(j.Reader("r"))), 0, end)
		if err := fillUntilBusy(t, j); !errors.Is(err, ErrDiskFull) {
			t.Fatalf("got %v, want ErrDiskFull", err)
		}
		equal(t, "repeat", must(j.Append(t.Context(), keyed)).Repeat, true)

		time.AfterFunc(time.Minute, func() { fsys.SetFree(1 << 30) })
		fill(t, j, 1, 1, 10)
		equal(t, "blocked", j.Stats().Blocked, nil)
	})
}
