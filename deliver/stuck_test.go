package deliver_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/deliver"
)

// hanging is a sink that never answers a write with the key c.
func hanging(dst weir.Sink) weir.Sink {
	return weir.SinkFunc(func(ctx context.Context, msgs []weir.Message) error {
		if slices.ContainsFunc(msgs, func(m weir.Message) bool { return m.Key[0] == 'c' }) {
			<-ctx.Done()
			return ctx.Err()
		}
		return dst.Write(ctx, msgs)
	})
}

func TestAKeyIsParkedWhileItsWriteHangs(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		src, dst := newSource(), &recorder{}
		start(t, src, hanging(dst), keyed(t))
		src.feedKeys("c")
		synctest.Wait()
		src.feedKeys(strings.Repeat("abc", 2000))
		time.Sleep(5 * time.Second)
		equal(t, "written and committed", fmt.Sprint(dst.count(t), src.position()), "4000 6001")
	})
}

func TestAKeyThatHangsCostsItsNeighboursOneTimeout(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		src, dst := newSource(), &recorder{}
		start(t, src, hanging(dst), keyed(t))
		src.feedKeys(strings.Repeat(alphabet, 500))
		time.Sleep(35 * time.Second)
		equal(t, "written", dst.count(t), 9500)
		for i := range 100 {
			src.feedKeys("ca")
			time.Sleep(time.Second)
			equal(t, "written", dst.count(t), 9501+i)
		}
	})
}

func TestGoodMessagesAreFoundBehindALongRunOfStuckOnes(t *testing.T) {
	t.Parallel()
	for _, stuck := range []int{300, 2000} {
		synctest.Test(t, func(t *testing.T) {
			src, dst, cfg := newSource(), &recorder{judge: failKeys("c", errServer)}, keyed(t)
			cfg.Order = deliver.AnyOrder
			d, _ := start(t, src, dst, cfg)
			src.feedKeys(strings.Repeat("c", stuck) + strings.Repeat("a", 200))
			time.Sleep(time.Minute)
			equal(t, fmt.Sprint("delivered behind ", stuck), d.Stats().Delivered, 200)
		})
	}
}

func TestWhatWasParkedUnderAnotherOrderGoesFirst(t *testing.T) {
	t.Parallel()
	for _, orders := range [][2]deliver.Order{{deliver.ByKey, deliver.InOrder}, {deliver.AnyOrder, deliver.ByKey}} {
		synctest.Test(t, func(t *testing.T) {
			src, dst, cfg := newSource(), &recorder{judge: failKeys("c", errServer)}, keyed(t)
			cfg.Order = orders[0]
			d, stop := start(t, src, dst, cfg)
			src.feedKeys("ca")
			time.Sleep(time.Minute)
			equal(t, "parked", d.Stats().Parked.Count, 1)
			equal(t, "Run's error", stop(), nil)

			dst.set(failOffsets(0, 1, errServer))
			cfg.Order = orders[1]
			start(t, src, dst, cfg)
			src.feedKeys("c")
			time.Sleep(time.Minute)
			dst.set(nil)
			time.Sleep(time.Minute)
			_, offsets := dst.seen(t)
			equal(t, "written", offsets, []uint64{1, 0, 2})
		})
	}
}

func TestAStoreTooSmallForOneMessageOnlyPushesBack(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		src, dst, cfg := newSource(), &recorder{judge: failKeys("c", errServer)}, keyed(t)
		cfg.ParkBytes = 1
		d, _ := start(t, src, dst, cfg)
		src.feedKeys(strings.Repeat("abc", 1000))
		time.Sleep(time.Minute)
		equal(t, "state and parked", fmt.Sprint(d.Stats().State, d.Stats().Parked), "down{0 0}")
		dst.set(nil)
		time.Sleep(time.Minute)
		equal(t, "written and state", fmt.Sprint(dst.count(t), d.Stats().State), "3000ok")
	})
}

func TestSkipDoesNotWaitForTheSinksPause(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		src, dead, dst := newSource(), &letters{}, make(sink, 1)
		d, _ := start(t, src, dst, deliver.Config{DeadLetters: dead})
		src.feedKeys("a")
		dst.expect(t, 0) <- errServer
		answer := dst.expect(t, 0)
		must(d.Skip())
		answer <- weir.Busy(time.Hour, nil)
		time.Sleep(time.Second)
		equal(t, "dead letters", dead.offsets(), []uint64{0})
	})
}

func TestManyStuckKeysFailAndRecoverInParallel(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		src, mendedAt := newSource(), time.Now().Add(20*time.Second)
		d, _ := start(t, src, weir.SinkFunc(func(_ context.Context, msgs []weir.Message) error {
			time.Sleep(20 * time.Millisecond)
			outcomes := make(weir.Outcomes, len(msgs))
			for i, m := range msgs {
				if m.Offset%4 == 0 && time.Now().Before(mendedAt) {
					outcomes[i] = errServer
				}
			}
			return outcomes
		}), keyed(t))
		src.feedDistinct(4000, 4000)
		time.Sleep(10 * time.Second)
		equal(t, "delivered", d.Stats().Delivered, 3000)
		time.Sleep(20 * time.Second)
		equal(t, "delivered", d.Stats().Delivered, 4000)
	})
}

func TestWhatWasParkedUnderAnotherKeyGoesFirst(t *testing.T) {
	t.Parallel()
	for key, want := range map[string][]uint64{"c": {1, 3, 0, 2}, "z": {1, 0, 2, 3}} {
		synctest.Test(t, func(t *testing.T) {
			src, dst, cfg := newSource(), &recorder{judge: failOffsets(0, 1, errServer)}, keyed(t)
			_, stop := start(t, src, dst, cfg)
			src.feedKeys("ca")
			time.Sleep(time.Minute)
			equal(t, "Run's error", stop(), nil)

			cfg.Identify = func(m *weir.Message) { m.Key = []byte(strings.ReplaceAll(string(m.Key), "c", key)) }
			start(t, src, dst, cfg)
			src.feedKeys("ca")
			time.Sleep(time.Minute)
			dst.set(nil)
			time.Sleep(time.Minute)
			_, offsets := dst.seen(t)
			equal(t, "written when c becomes "+key, offsets, want)
		})
	}
}
