package deliver_test

import (
	"context"
	"fmt"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/deliver"
)

const alphabet = "abcdefghijklmnopqrst"

func keyed(t *testing.T) deliver.Config {
	return deliver.Config{Order: deliver.ByKey, Window: weir.Size{Count: 600}, Batch: weir.Size{Count: 100}, ParkDir: filepath.Join(t.TempDir(), "parked")}
}

func TestKeysRunInParallelAndProgressTellsOfEach(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		src, dst := newSource(), make(sink, 1)
		start(t, src, dst, deliver.Config{Order: deliver.ByKey})
		src.feedKeys("a")
		slow := dst.expect(t, 0)
		src.feedKeys("abab")
		dst.expect(t, 2, 4) <- nil
		synctest.Wait()
		for offset, done := range []bool{false, false, true, false, true, false} {
			equal(t, fmt.Sprint("done ", offset), src.committed.Done(uint64(offset)), done)
		}

		slow <- errServer
		dst.expect(t, 0) <- nil
		dst.expect(t, 1, 3) <- nil
		synctest.Wait()
		equal(t, "progress", src.committed, weir.Progress{Next: 5})
	})
}

func TestAStuckKeyIsParkedWhileTheOthersGoOn(t *testing.T) {
	t.Parallel()
	for _, fault := range []error{errServer, weir.Busy(0, nil)} {
		synctest.Test(t, func(t *testing.T) {
			src, dst, cfg := newSource(), &recorder{judge: failKeys("c", fault)}, keyed(t)
			d, stop := start(t, src, dst, cfg)
			src.feedKeys(strings.Repeat(alphabet, 1000))
			time.Sleep(5 * time.Second)
			equal(t, "written", dst.count(t), 19_000)
			equal(t, "committed", src.position(), 20_000)
			stats := d.Stats()
			equal(t, "stats", fmt.Sprintf("%s %d %v %d %s", stats.State, stats.Parked.Count, stats.InFlight, stats.StuckKeys, stats.Blocker.Key), "busy 1000 {0 0} 1 c")

			// However long it has been stuck, it delays nobody.
			time.Sleep(time.Hour)
			src.feedKeys("ca")
			time.Sleep(20 * time.Millisecond)
			equal(t, "written", dst.count(t), 19_001)
			time.Sleep(time.Second)
			equal(t, "Run's error", stop(), nil)
			equal(t, "parked on disk", must(deliver.ReadParked(cfg.ParkDir)).Parked.Count, 1001)

			dst.set(nil)
			d, stop = start(t, src, dst, cfg)
			src.feedKeys("cac")
			time.Sleep(time.Second)
			equal(t, "written", dst.count(t), 20_005)
			equal(t, "state", fmt.Sprint(d.Stats().State, d.Stats().Parked), "ok{0 0}")
			equal(t, "Run's error", stop(), nil)
			equal(t, "parked on disk", must(deliver.ReadParked(cfg.ParkDir)).Parked.Count, 0)
		})
	}
}

func TestStuckKeysThatFillTheWindowBeforeAnyOtherAreParkedToo(t *testing.T) {
	t.Parallel()
	for _, stuck := range []string{"c", alphabet} {
		synctest.Test(t, func(t *testing.T) {
			src, dst := newSource(), &recorder{judge: failKeys(stuck, errServer)}
			start(t, src, dst, keyed(t))
			src.feedKeys(strings.Repeat(stuck, 2000/len(stuck)) + "yz")
			time.Sleep(30 * time.Second)
			equal(t, "written", dst.count(t), 2)
		})
	}
}

func TestASlowKeyHoldsNobodyBack(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		src, dst := newSource(), &recorder{}
		start(t, src, deliver.Handler(func(ctx context.Context, m weir.Message) error {
			if m.Key[0] == 'c' {
				time.Sleep(time.Second)
			}
			return dst.Write(ctx, []weir.Message{m})
		}), keyed(t))
		src.feedKeys(strings.Repeat(alphabet, 800))
		time.Sleep(time.Minute)
		if n := dst.count(t); n < 15_250 {
			t.Fatalf("wrote %d in a minute, want the other keys' 15,200 and one a second of the slow one", n)
		}
		time.Sleep(time.Hour)
		equal(t, "written", dst.count(t), 16_000)
	})
}

func TestAFullParkingStorePushesBack(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		src, dst, cfg := newSource(), &recorder{judge: failKeys("c", errServer)}, keyed(t)
		cfg.ParkBytes = 13_000
		d, _ := start(t, src, dst, cfg)
		src.feedKeys(strings.Repeat("abc", 2000))
		time.Sleep(time.Minute)
		stats := d.Stats()
		equal(t, "state and parked", fmt.Sprint(stats.State, stats.Parked.Count), "down100")
		equal(t, "cause", strings.Contains(stats.Cause.Error(), "parked messages is full: 500"), true)
		equal(t, "held back", dst.count(t) < 1500, true)

		dst.set(nil)
		time.Sleep(time.Minute)
		equal(t, "written", dst.count(t), 6000)
	})
}

func TestARealOutageSeesFewRequests(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		src, dst := newSource(), &recorder{judge: failKeys(alphabet, errServer)}
		d, _ := start(t, src, dst, keyed(t))
		src.feedKeys(strings.Repeat(alphabet, 1000))
		time.Sleep(time.Minute)
		if calls, _ := dst.seen(t); calls > 50 {
			t.Fatalf("%d requests in a minute's outage", calls)
		}
		equal(t, "state", d.Stats().State, deliver.Down)

		if parked := d.Stats().Parked.Count; parked > 20*600 {
			t.Fatalf("%d were parked, which is more than a window for each probe", parked)
		}

		dst.set(nil)
		time.Sleep(12 * time.Second)
		equal(t, "written", dst.count(t), 20_000)
	})
}

func TestManyStuckMessagesAreRetriedGently(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		src, dst, cfg := newSource(), &recorder{judge: failKeys("c", errServer)}, keyed(t)
		cfg.Order = deliver.AnyOrder
		var written int
		d, _ := start(t, src, weir.SinkFunc(func(ctx context.Context, msgs []weir.Message) error { return dst.Write(ctx, msgs) }), cfg)
		src.feedKeys(strings.Repeat(alphabet, 700))
		time.Sleep(time.Minute)
		equal(t, "delivered", d.Stats().Delivered, 13_300)
		equal(t, "committed", src.position(), 14_000)

		before := d.Stats().Retries
		time.Sleep(10 * time.Second)
		if retries := d.Stats().Retries - before; retries > 500 {
			t.Fatalf("%d retries in 10 s", retries)
		}
		dst.set(func(weir.Message) error { written++; return nil })
		time.Sleep(10 * time.Second)
		equal(t, "delivered", d.Stats().Delivered, 14_000)
		equal(t, "written at last", written, 700)
	})
}

func TestAKeyIsHeldBehindItsDeadLetter(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		src, dead, dst, cfg := newSource(), &letters{}, &recorder{judge: failOffsets(2, 3, weir.Reject(nil))}, keyed(t)
		cfg.HoldKeys, cfg.DeadLetters = true, dead
		_, stop := start(t, src, dst, cfg)
		src.feedKeys("aba")
		time.Sleep(time.Second)
		equal(t, "Run's error", stop(), nil)

		d, _ := start(t, src, dst, cfg)
		src.feedKeys("abab")
		time.Sleep(time.Minute)
		equal(t, "held", d.Held(), []string{"a"})
		d.Release("b")
		time.Sleep(time.Minute)
		_, offsets := dst.seen(t)
		equal(t, "written", offsets, []uint64{0, 1, 4, 6})
		equal(t, "committed, held keys and dead letters", fmt.Sprint(src.position(), d.Stats().HeldKeys, dead.offsets()), "7 1 [2]")

		d.Release("a")
		time.Sleep(time.Second)
		equal(t, "written", dst.count(t), 6)
	})
}
