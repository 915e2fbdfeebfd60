package journal

import (
	"context"
	"errors"
	"slices"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/internal/disk/disktest"
	"github.com/weirflow/weir/queue"
)

type answer struct {
	receipt weir.Receipt
	err     error
}

// together has the committer find the batches all waiting, in order, and calls
// meanwhile just before it does.
func together(t *testing.T, fsys *disktest.FS, j *Journal, meanwhile func(), batches ...weir.Batch) []answer {
	resume := make(chan struct{})
	before(fsys, disktest.Write, headName, func(string) error {
		<-resume
		return nil
	})
	var appends sync.WaitGroup
	appends.Go(func() { must(j.Append(t.Context(), weir.Batch{})) })
	synctest.Wait()

	answers := make([]answer, len(batches))
	for i, batch := range batches {
		appends.Go(func() { answers[i].receipt, answers[i].err = tryAppend(t, j, batch) })
		synctest.Wait()
	}
	meanwhile()
	close(resume)
	appends.Wait()
	return answers
}

func TestARetryWaitsToSeeWhetherItsOriginalIsStored(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fsys, batch := disktest.New(), from("key", 0, numbered(1, 1, 10))
		j := openOn(t, fsys, Config{})
		fill(t, j, 1, 1, 10)
		began := time.Now()
		answers := together(t, fsys, j, func() {
			before(fsys, disktest.Sync, segmentSuffix, func(string) error {
				fsys.SetHook(nil)
				return syscall.EIO
			})
		}, batch, batch)

		equal(t, "the original failed", errors.Is(answers[0].err, syscall.EIO), true)
		equal(t, "the retry", answers[1], answer{receipt: weir.Receipt{Offset: 1, Stored: 1}})
		equal(t, "time waited", time.Since(began), 0)
	})
}

func TestMakingRoomSparesTheSegmentThatAGroupIsFor(t *testing.T) {
	for name, c := range map[string]struct {
		cfg  Config
		free int64
	}{
		"in the journal": {Config{MaxBytes: 1 << 20}, 1 << 30},
		"on the disk":    {Config{}, 0},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				fsys := disktest.New()
				j := openOn(t, fsys, c.cfg)
				fill(t, j, 1, 1, 10)
				drain(t, j, must(j.Reader("r")))
				answers := together(t, fsys, j, func() { fsys.SetFree(c.free) }, numbered(1, 1, 4000), numbered(2, 1, 1<<20-4000))

				check(t, answers[0].err)
				_, busy := weir.RetryAfter(answers[1].err)
				equal(t, "the large append is told to wait", busy, true)
				checkRange(t, retained(t, j), j.Stats().First, 2)
			})
		})
	}
}

func TestAnAppendMayEvictTheSegmentBeingWritten(t *testing.T) {
	j := openOn(t, disktest.New(), Config{MaxBytes: MinBytes, Overflow: queue.DropOldest})
	fill(t, j, 1, 1, 100)
	fill(t, j, 1, 1, MinBytes-200)
	checkRange(t, retained(t, j), 1, 2)
}

func TestGivingUpLetsThoseBehindGoOn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		j := openOn(t, disktest.New(), Config{MaxBytes: MinBytes})
		fill(t, j, 1, 1, 3000)
		gaveUp := make(chan time.Time)
		go func() {
			_, _ = tryAppend(t, j, numbered(1, 1, 3000))
			gaveUp <- time.Now()
		}()
		synctest.Wait()
		fill(t, j, 1, 1, 10)
		equal(t, "time waited after that", time.Since(<-gaveUp), 0)
	})
}

func TestAGroupEndsWithItsSegment(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fsys, batch := disktest.New(), numbered(0, 1, smallSize/16)
		together(t, fsys, openOn(t, fsys, Config{MaxBytes: smallSize}), func() {}, batch, batch, batch)
		equal(t, "segments", len(filesOf(fsys, segmentSuffix)), 3)
	})
}

func TestWritersThatComeBackOneByOneShareASync(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const writers, rounds, syncTime = 16, 50, 200 * time.Microsecond
		fsys, syncs := disktest.New(), 0
		j := openOn(t, fsys, Config{})
		fill(t, j, 1, 1, 10)
		before(fsys, disktest.Sync, segmentSuffix, func(string) error {
			syncs++
			time.Sleep(syncTime)
			return nil
		})
		var all sync.WaitGroup
		for i := range writers {
			all.Go(func() {
				for range rounds {
					time.Sleep(time.Duration(i) * 30 * time.Microsecond)
					must(j.Append(t.Context(), numbered(0, 1, 10)))
				}
			})
		}
		all.Wait()
		if syncs > rounds*3/2 {
			t.Errorf("%d rounds took %d syncs", rounds, syncs)
		}

		began := time.Now()
		fill(t, j, 100, 1, 10)
		if waited := time.Since(began) - 100*syncTime; waited > longestWait {
			t.Errorf("a writer that was left alone waited for %v in all", waited)
		}

		all.Go(func() { fill(t, j, 2, 1, 10) }) // Its second append completes the company.
		synctest.Wait()
		for range writers {
			all.Go(func() { must(j.Append(t.Context(), numbered(0, 1, 10))) })
		}
		all.Wait()
		time.Sleep(forgetAfter)
		began = time.Now()
		fill(t, j, 1, 1, 10)
		equal(t, "time for an append long after a crowd", time.Since(began), syncTime)
	})
}

func TestTheBatchesOfOneCallShareASync(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const syncTime = 200 * time.Microsecond
		fsys := disktest.New()
		j := openOn(t, fsys, Config{})
		must(j.Append(t.Context(), scoped(10)))
		before(fsys, disktest.Sync, segmentSuffix, func(string) error {
			time.Sleep(syncTime)
			return nil
		})
		began := time.Now()
		equal(t, "receipt", must(j.Append(t.Context(), scoped(slices.Repeat([]int{10}, 11)...))), weir.Receipt{Stored: 11})
		equal(t, "time taken", time.Since(began), syncTime)
		fill(t, j, 1, 1, 10)
		equal(t, "time taken, with a lone append after it", time.Since(began), 2*syncTime)
		equal(t, "stored", j.Stats().Next, 12)
	})
}

// scoped returns a batch with a scope, of messages of those sizes.
func scoped(sizes ...int) weir.Batch {
	msgs := make([]weir.Message, len(sizes))
	for i, size := range sizes {
		msgs[i] = weir.Message{ID: weir.ID{Offset: uint64(i) + 1}, Body: make([]byte, size)}
	}
	batch := weir.BatchOf(msgs...)
	batch.Scope = "scope"
	return batch
}

func TestNoMessageOfAScopeOvertakesAnEarlierOne(t *testing.T) {
	for size, cause := range map[int]error{3000: weir.ErrFull, 2 * MinBytes: weir.ErrTooLarge} {
		synctest.Test(t, func(t *testing.T) {
			j := openOn(t, disktest.New(), Config{MaxBytes: MinBytes})
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			defer cancel()
			receipt, err := j.Append(ctx, scoped(3000, size, 10))
			synctest.Wait()
			equal(t, "receipt", receipt, weir.Receipt{Stored: 1})
			equal(t, "the second's cause", errors.Is(err, cause), true)
			equal(t, "stored", j.Stats().Next, 1)
		})
	}
}

func TestAnIdleJournalRestsUntilThereIsWork(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		j := openOn(t, disktest.New(), Config{Retain: 10 * time.Second})
		r := must(j.Reader("r"))
		fill(t, j, 1, 1, 10)
		time.Sleep(20 * time.Second)
		synctest.Wait()
		equal(t, "rest while a reader is behind", j.rest(), time.Minute)
		drain(t, j, r)
		time.Sleep(1500 * time.Millisecond)
		equal(t, "first offset, once it has caught up", j.Stats().First, 1)

		fill(t, j, 1, 1, 10)
		drain(t, j, r)
		time.Sleep(12 * time.Second)
		equal(t, "first offset, once the next has expired", j.Stats().First, 2)
	})
}
