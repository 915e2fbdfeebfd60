package deliver_test

import (
	"context"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/deliver"
	"github.com/weirflow/weir/journal"
)

func TestAKeyedMessageDoesNotPinWhatItWasFetchedIn(t *testing.T) {
	src, fetched := newSource(), []byte("keybody")
	src.runs <- weir.Run{Messages: []weir.Message{{Key: fetched[:3], Body: fetched[3:]}}}
	close(src.runs)
	dst := &recorder{}
	equal(t, "Run's error", must(deliver.Open(src, dst, deliver.Config{Order: deliver.ByKey})).Run(t.Context()), nil)
	clear(fetched)
	equal(t, "key and body", fmt.Sprintf("%s %s", dst.written[0].Key, dst.written[0].Body), "key body")
}

func TestAWriteCutOffByAStopIsNoFailure(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		src, dst := newSource(), make(sink, 1)
		d, stop := start(t, src, dst, deliver.Config{})
		src.feedKeys("a")
		dst.expect(t, 0)
		equal(t, "Run's error", stop(), nil)
		equal(t, "state and retries", fmt.Sprint(d.Stats().State, d.Stats().Retries), "ok0")
	})
}

func TestOnlyTheFirstMessageOfAKeyUsesUpItsAttempts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		src, dead, dst := newSource(), &letters{}, make(sink, 1)
		start(t, src, dst, deliver.Config{DeadLetters: dead, MaxAttempts: 1})
		src.feedKeys("aa")
		dst.expect(t, 0, 1) <- weir.Outcomes{weir.Busy(time.Hour, nil), errServer}
		time.Sleep(time.Second)
		equal(t, "dead letters", dead.offsets(), nil)
	})
}

func TestAParkedKeySharesNoWriteWithOthers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		src, dst, cfg := newSource(), make(sink, 1), keyed(t)
		parkKey(t, src, cfg, 3)
		cfg.Batch.Count, cfg.Concurrency = 2, 1
		start(t, src, dst, cfg)
		first := dst.expect(t, 0, 1)
		src.feedKeys("a")
		synctest.Wait()
		first <- nil
		dst.expect(t, 4) <- nil
		dst.expect(t, 2) <- nil
	})
}

func TestTheRetryOfAStuckKeyCountsTowardsConcurrency(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		src, dst := newSource(), make(sink, 1)
		d, _ := start(t, src, dst, deliver.Config{Order: deliver.ByKey, Concurrency: 1})
		src.feedKeys("c")
		dst.expect(t, 0) <- errServer
		src.feedKeys("a")
		dst.expect(t, 1) <- nil
		dst.expect(t, 0) <- errServer
		dst.expect(t, 0)
		src.feedKeys("a")
		synctest.Wait()
		equal(t, "stuck keys, and writes beside the retry", fmt.Sprint(d.Stats().StuckKeys, len(dst)), "1 0")
	})
}

func TestAHangingWriteIsParkedWholeOrNotAtAll(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		src, dst, cfg := newSource(), &recorder{}, keyed(t)
		cfg.ParkBytes = 200
		d, _ := start(t, src, weir.SinkFunc(func(ctx context.Context, msgs []weir.Message) error {
			if msgs[0].Offset == 0 {
				time.Sleep(10 * time.Second)
			}
			return dst.Write(ctx, msgs)
		}), cfg)
		src.feedKeys("ccc")
		synctest.Wait()
		src.feedKeys(strings.Repeat("abc", 1000))
		time.Sleep(time.Minute)
		equal(t, "written, window and parked", fmt.Sprint(dst.count(t), d.Stats().InFlight, d.Stats().Parked), "3003 {0 0} {0 0}")
	})
}

func TestWhatIsParkedComesBackAPartAtATime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		src, cfg := newSource(), keyed(t)
		d, stop := start(t, src, &recorder{judge: failKeys("cdefghij", errServer)}, cfg)
		for _, key := range "cdefghij" {
			src.feedKeys(strings.Repeat(string(key), 150) + "a")
		}
		time.Sleep(time.Minute)
		equal(t, "parked", d.Stats().Parked.Count, 1200)
		equal(t, "Run's error", stop(), nil)

		var loaded atomic.Int64
		cfg.Batch.Count = 10_000
		start(t, src, weir.SinkFunc(func(ctx context.Context, msgs []weir.Message) error {
			loaded.Add(int64(len(msgs)))
			<-ctx.Done()
			return ctx.Err()
		}), cfg)
		time.Sleep(time.Second)
		if n := loaded.Load(); n == 0 || n > 400 {
			t.Errorf("%d messages are in memory, and two thirds of the window is 400", n)
		}
	})
}

func TestAtMostOnceParksNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		src, cfg := newSource(), keyed(t)
		cfg.AtMostOnce = true
		d, _ := start(t, src, &recorder{judge: failKeys("c", weir.Busy(0, nil))}, cfg)
		src.feedKeys("ca")
		time.Sleep(time.Minute)
		equal(t, "stuck and parked", fmt.Sprint(d.Stats().StuckKeys, d.Stats().Parked.Count), "1 0")
	})
}

func TestARunOutlastsItsSourceWhileMessagesAreParked(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		src, dst := newSource(), &recorder{judge: failKeys("c", errServer)}
		src.feedKeys("ca")
		close(src.runs)
		time.AfterFunc(time.Minute, func() { dst.set(nil) })
		equal(t, "Run's error", must(deliver.Open(src, dst, keyed(t))).Run(t.Context()), nil)
		equal(t, "written", dst.count(t), 2)
	})
}

func TestLettersWithNoIDAreNotTakenForEachOther(t *testing.T) {
	src, dead := newSource(), must(journal.Open(t.TempDir(), journal.Config{}))
	defer dead.Close()
	for partition := range int32(2) {
		src.runs <- weir.Run{Lease: weir.Lease{Partition: partition}, Messages: []weir.Message{{Key: []byte("x")}}}
	}
	close(src.runs)
	d := must(deliver.Open(src, &recorder{judge: failKeys("x", weir.Reject(nil))}, deliver.Config{DeadLetters: dead}))
	equal(t, "Run's error", d.Run(t.Context()), nil)
	equal(t, "letters", dead.Stats().Next, 2)
}

func TestProgressAcrossAWideGapClaimsNothingPending(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		src := newSource()
		_, stop := start(t, src, &recorder{judge: failKeys("c", errServer)}, deliver.Config{Order: deliver.ByKey})
		src.feedKeys("ca")
		src.fed = 1 << 20
		src.feedKeys("ca")
		time.Sleep(time.Minute)
		equal(t, "Run's error", stop(), nil)
		done := src.committed.Done
		equal(t, "done", []bool{done(0), done(1), done(1 << 20)}, []bool{false, true, false})
	})
}
