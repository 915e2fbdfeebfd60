package deliver_test

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/deliver"
)

func eachOrder(t *testing.T, test func(t *testing.T, cfg deliver.Config, dead *letters)) {
	t.Parallel()
	for name, order := range map[string]deliver.Order{"in order": deliver.InOrder, "by key": deliver.ByKey} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			synctest.Test(t, func(t *testing.T) {
				cfg, dead := keyed(t), &letters{}
				cfg.Order, cfg.DeadLetters = order, dead
				test(t, cfg, dead)
			})
		})
	}
}

func TestRejectingEverythingIsAnOutage(t *testing.T) {
	eachOrder(t, func(t *testing.T, cfg deliver.Config, dead *letters) {
		src, dst := newSource(), &recorder{judge: failKeys(alphabet, weir.Reject(errServer))}
		d, stop := start(t, src, dst, cfg)
		src.feedKeys(strings.Repeat(alphabet, 75))
		time.Sleep(10 * time.Minute)
		equal(t, "state and dead letters", fmt.Sprint(d.Stats().State, len(dead.offsets())), "down100")
		equal(t, "cause", strings.HasSuffix(d.Stats().Cause.Error(), "rejected: 500"), true)
		equal(t, "Run's error", stop(), nil)

		src.rewind()
		d, _ = start(t, src, dst, cfg)
		time.Sleep(time.Minute)
		dst.set(nil)
		src.feedKeys(alphabet)
		time.Sleep(10 * time.Second)
		equal(t, "written", dst.count(t), 1420)
		equal(t, "state and dead letters", fmt.Sprint(d.Stats().State, len(dead.offsets())), "ok100")
	})
}

func TestARunOfBadMessagesPasses(t *testing.T) {
	eachOrder(t, func(t *testing.T, cfg deliver.Config, dead *letters) {
		src, dst := newSource(), &recorder{judge: failOffsets(100, 1400, weir.Reject(nil))}
		d, _ := start(t, src, dst, cfg)
		src.feedKeys(strings.Repeat(alphabet, 100))
		time.Sleep(30 * time.Second)
		equal(t, "written and dead", fmt.Sprint(dst.count(t), len(dead.offsets())), "700 1300")
		equal(t, "state and position", fmt.Sprint(d.Stats().State, src.position()), "ok2000")
	})
}

func TestOneGoodMessageOrAnOperatorEndsTheDoubt(t *testing.T) {
	eachOrder(t, func(t *testing.T, cfg deliver.Config, dead *letters) {
		src, dst := newSource(), &recorder{judge: failKeys("x", weir.Reject(nil))}
		d, _ := start(t, src, dst, cfg)
		for round, resolve := range []func(){func() { src.feedKeys("a") }, func() { must(d.Skip()) }} {
			src.feedKeys(strings.Repeat("x", 300))
			time.Sleep(time.Minute)
			equal(t, "dead letters", len(dead.offsets()), round*300+100)
			resolve()
			time.Sleep(10 * time.Second)
			equal(t, "dead letters", len(dead.offsets()), round*300+300)
		}
	})
}

func TestFrequentRejectionsAreNoOutage(t *testing.T) {
	eachOrder(t, func(t *testing.T, cfg deliver.Config, dead *letters) {
		src, dst := newSource(), &recorder{judge: failKeys("abcdefghij", weir.Reject(nil))}
		start(t, src, dst, cfg)
		src.feedKeys(strings.Repeat(alphabet, 100))
		time.Sleep(10 * time.Second)
		equal(t, "written and dead", fmt.Sprint(dst.count(t), len(dead.offsets())), "1000 1000")
	})
}

func TestARestartDoesNotEndTheDoubt(t *testing.T) {
	eachOrder(t, func(t *testing.T, cfg deliver.Config, dead *letters) {
		src, dst := newSource(), &recorder{judge: failKeys(alphabet, weir.Reject(nil))}
		cfg.RejectRun = 10
		src.feedKeys(alphabet + alphabet)
		for range 2 {
			_, stop := start(t, src, dst, cfg)
			time.Sleep(10 * time.Second)
			equal(t, "Run's error", stop(), nil)
			equal(t, "dead letters", len(dead.offsets()), 10)
			src.rewind()
		}
	})
}

func TestKeptMessagesWaitForAProbeOfTheirKey(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		src, dst := newSource(), make(sink, 1)
		d, _ := start(t, src, dst, deliver.Config{DeadLetters: &letters{}, RejectRun: 1, Batch: weir.Size{Count: 1}})
		src.feedKeys("aaa")
		for _, offset := range []uint64{0, 1, 1} {
			dst.expect(t, offset) <- weir.Reject(nil)
		}
		dst.expect(t, 2)
		must(d.Skip())
		synctest.Wait()
		equal(t, "writes beside the probe", len(dst), 0)
	})
}

// mendedAt rejects everything until it is sent an offset, and stores each message once.
type mendedAt struct {
	recorder
	offset uint64
	reply  error // to that write
	mended chan struct{}
}

func (s *mendedAt) Write(ctx context.Context, msgs []weir.Message) error {
	select {
	case <-s.mended:
		return s.recorder.Write(ctx, slices.DeleteFunc(slices.Clone(msgs), func(m weir.Message) bool { return m.Offset == s.offset }))
	default:
	}
	time.Sleep(time.Millisecond)
	if msgs[0].Offset != s.offset {
		return weir.Reject(errServer)
	}
	defer time.Sleep(time.Millisecond)
	defer close(s.mended)
	return cmp.Or(s.recorder.Write(ctx, msgs), s.reply)
}

func TestAKeyThatFindsTheSinkMendedIsNotWrittenBackwards(t *testing.T) {
	for name, c := range map[string]struct {
		reply            error
		restart, nowhere bool
	}{"plainly": {}, "with nowhere to park": {nowhere: true}, "with its reply lost": {reply: errServer}, "just before a stop": {restart: true}} {
		t.Run(name, func(t *testing.T) {
			eachOrder(t, func(t *testing.T, cfg deliver.Config, dead *letters) {
				cfg.RejectRun = 4
				if c.nowhere {
					cfg.ParkDir = ""
				}
				src, dst := newSource(), &mendedAt{offset: 103, reply: c.reply, mended: make(chan struct{})}
				d, stop := start(t, src, dst, cfg)
				src.feedKeys(strings.Repeat("abcd", 25))
				time.Sleep(time.Minute)
				src.feedKeys("babb")
				<-dst.mended
				if c.restart {
					equal(t, "Run's error", stop(), nil)
					src.rewind()
					d, _ = start(t, src, dst, cfg)
				}
				time.Sleep(time.Minute)
				equal(t, "written in key order, or dead", dst.count(t)+len(dead.offsets()), 104)
				for _, l := range dead.all[4:] {
					equal(t, "key of a later letter", string(l.Message.Key), "b")
				}
				equal(t, "state and position", fmt.Sprint(d.Stats().State, src.position()), "ok104")
			})
		})
	}
}

func TestARejectedMessageIsNotKeptIfItsOwnWritePassedIt(t *testing.T) {
	for _, later := range []error{nil, errServer} {
		synctest.Test(t, func(t *testing.T) {
			src, dst, dead := newSource(), make(sink, 1), &letters{}
			start(t, src, dst, deliver.Config{DeadLetters: dead, RejectRun: 1})
			src.feedKeys("aaa")
			dst.expect(t, 0, 1, 2) <- weir.Outcomes{weir.Reject(nil), weir.Reject(nil), later}
			synctest.Wait()
			equal(t, "dead letters", dead.offsets(), []uint64{0, 1})
		})
	}
}

func TestASinkThatGoesDownInARoundCostsOneKeyItsKeptMessages(t *testing.T) {
	eachOrder(t, func(t *testing.T, cfg deliver.Config, dead *letters) {
		src, fault := newSource(), weir.Reject(nil)
		dst := &recorder{judge: func(m weir.Message) error {
			if m.Offset >= 200 {
				fault = errServer
			}
			return fault
		}}
		start(t, src, dst, cfg)
		for range 2 {
			src.feedKeys(strings.Repeat(alphabet, 10))
			time.Sleep(time.Minute)
		}
		dst.set(nil)
		time.Sleep(time.Minute)
		keys := map[uint64]bool{}
		for _, offset := range dead.offsets()[100:] {
			keys[offset%uint64(len(alphabet))] = true
		}
		equal(t, "keys given up on, and written or dead", fmt.Sprint(len(keys), dst.count(t)+len(dead.offsets())), "1 400")
	})
}

func TestMessagesWithNoKeyAreSeldomAtRiskOfBeingOvertaken(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var calls atomic.Int64
		src := newSource()
		start(t, src, weir.SinkFunc(func(_ context.Context, msgs []weir.Message) error {
			calls.Add(1)
			time.Sleep(20 * time.Millisecond)
			return slices.Repeat(weir.Outcomes{weir.Reject(nil)}, len(msgs))
		}), deliver.Config{DeadLetters: &letters{}, RejectRun: 1, Batch: weir.Size{Count: 2}})
		src.feed(10_000, 1, weir.Lease{})
		time.Sleep(time.Minute)
		calls.Store(0)
		time.Sleep(100 * time.Second)
		if percent := calls.Load() / 50; percent < 5 || percent > 15 {
			t.Errorf("the sink was being tried %d%% of the time", percent)
		}
	})
}

func TestAParkedKeyKeepsNoRejectedMessageThatItsOwnWritePassed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var mended atomic.Bool
		var written, rejected []uint64
		dst := weir.SinkFunc(func(_ context.Context, msgs []weir.Message) error {
			outcomes, rejecting := make(weir.Outcomes, len(msgs)), len(msgs) > 2 && mended.Load() && rejected == nil
			for i, m := range msgs {
				switch {
				case string(m.Key) != "a":
				case !mended.Load():
					outcomes[i] = errServer
				case rejecting && i < len(msgs)-1:
					outcomes[i], rejected = weir.Reject(nil), append(rejected, m.Offset)
				default:
					written = append(written, m.Offset)
				}
			}
			return outcomes
		})
		src, dead := newSource(), &letters{}
		d, _ := start(t, src, dst, deliver.Config{Order: deliver.ByKey, Concurrency: 1, DeadLetters: dead, RejectRun: 1, ParkDir: t.TempDir()})
		src.feedKeys(strings.Repeat("a", 30))
		for range 60 {
			src.feedKeys("b")
			time.Sleep(time.Second)
		}
		equal(t, "position, with the key parked", src.position(), 90)
		mended.Store(true)
		time.Sleep(time.Minute)
		equal(t, "state", d.Stats().State, deliver.OK)
		equal(t, "several were rejected", len(rejected) > 1, true)
		equal(t, "dead letters", dead.offsets(), rejected)
		equal(t, "written once and in order", slices.IsSorted(written) && len(written)+len(rejected) == 30, true)
	})
}

func TestWithNowhereToParkEveryRejectionIsBelieved(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		src, dead := newSource(), 0
		src.feedKeys(strings.Repeat("x", 300))
		close(src.runs)
		count := deliver.DeadLetterFunc(func(_ context.Context, l deliver.DeadLetter) error {
			equal(t, "letter", fmt.Sprint(l.Message.Offset, l.Error), fmt.Sprint(dead, "rejected: 500"))
			dead++
			return nil
		})
		d := must(deliver.Open(src, &recorder{judge: failKeys("x", weir.Reject(errServer))}, deliver.Config{DeadLetters: count}))
		equal(t, "Run's error", d.Run(t.Context()), nil)
		equal(t, "dead letters", dead, 300)
	})
}
