package deliver_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/deliver"
	"github.com/weirflow/weir/journal"
)

func TestAHandlersResultMeansWhatASinksDoes(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		src, dead := newSource(), &letters{}
		_, stop := start(t, src, deliver.Handler(func(_ context.Context, m weir.Message) error {
			return []error{weir.ErrTooLarge, nil, weir.ErrClosed}[m.Offset]
		}), deliver.Config{DeadLetters: dead})
		src.feedKeys("abc")
		time.Sleep(time.Minute)
		equal(t, "dead letters", dead.offsets(), []uint64{0})
		equal(t, "stopped as closed", errors.Is(stop(), weir.ErrClosed), true)
	})
}

func TestBusyAnswersDoNotUseUpAttempts(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		src, dead, dst := newSource(), &letters{}, make(sink, 1)
		start(t, src, dst, deliver.Config{DeadLetters: dead, MaxAttempts: 2})
		src.feedKeys("a")
		for _, answer := range []error{weir.Busy(0, nil), weir.Busy(0, nil), errServer} {
			dst.expect(t, 0) <- answer
		}
		synctest.Wait()
		equal(t, "dead letters", dead.offsets(), nil)
		dst.expect(t, 0) <- errServer
		synctest.Wait()
		equal(t, "dead letters", dead.offsets(), []uint64{0})
	})
}

func TestAtMostOnceLosesNothingUncountedWhenItStops(t *testing.T) {
	t.Parallel()
	for _, dead := range []*letters{nil, {}} {
		synctest.Test(t, func(t *testing.T) {
			src, dst, cfg := newSource(), make(sink, 1), deliver.Config{AtMostOnce: true, Batch: weir.Size{Count: 2}}
			if dead != nil {
				cfg.DeadLetters = dead
			}
			d, stop := start(t, src, dst, cfg)
			src.feed(5, 1, weir.Lease{})
			dst.expect(t, 0, 1)
			equal(t, "Run's error", stop(), nil)
			equal(t, "committed, and dead or lost", fmt.Sprint(src.position(), d.Stats().Dead+d.Stats().Lost), "5 5")
			if dead != nil {
				equal(t, "dead letters", dead.offsets(), []uint64{0, 1, 2, 3, 4})
			}
		})
	}
}

func TestAtMostOnceWritesWhatItCommittedUnderARevokedLease(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		src, dst, revoked := newSource(), make(sink, 1), make(chan struct{})
		d, _ := start(t, src, dst, deliver.Config{AtMostOnce: true, Batch: weir.Size{Count: 2}})
		src.feed(4, 1, weir.Lease{Revoked: revoked})
		first := dst.expect(t, 0, 1)
		close(revoked)
		synctest.Wait()
		equal(t, "in flight", d.Stats().InFlight.Count, 4)
		first <- nil
		dst.expect(t, 2, 3) <- weir.Outcomes{nil, weir.ErrDuplicate}
		synctest.Wait()
		equal(t, "in flight", d.Stats().InFlight.Count, 0)

		src.feed(1, 1, weir.Lease{})
		dst.expect(t, 4) <- nil
		synctest.Wait()
		equal(t, "duplicates, under the next lease", src.duplicateCount(), 1)
	})
}

func TestARevokedLeaseEndsItsDelay(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		src, dst, revoked, began := newSource(), make(sink, 1), make(chan struct{}), time.Now()
		start(t, src, dst, deliver.Config{Delay: time.Hour})
		src.runs <- weir.Run{Lease: weir.Lease{Revoked: revoked}, Messages: []weir.Message{{Offset: 9, Body: []byte{0}, Time: began}}}
		synctest.Wait()
		close(revoked)
		src.feed(1, 1, weir.Lease{})
		dst.expect(t, 0) <- nil
		equal(t, "time taken", time.Since(began), 0)
	})
}

// feedDistinct feeds count messages, dealt in turn to so many keys.
func (s *source) feedDistinct(count, keys int) {
	var letters strings.Builder
	for i := range count {
		letters.WriteRune(rune(0x1000 + i%keys))
	}
	s.feedKeys(letters.String())
}

func TestKeysAreHeldThroughARunOfRejections(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		src, dead, dst, cfg := newSource(), &letters{}, &recorder{judge: failOffsets(0, 300, weir.Reject(nil))}, keyed(t)
		cfg.HoldKeys, cfg.DeadLetters = true, dead
		d, _ := start(t, src, dst, cfg)
		src.feedDistinct(1500, 300)
		time.Sleep(time.Minute)
		equal(t, "dead letters while in doubt", len(dead.offsets()), 100)
		src.feedKeys("a")
		time.Sleep(time.Minute)
		equal(t, "written, dead and held", fmt.Sprint(dst.count(t), len(dead.offsets()), d.Stats().HeldKeys), "1 300 300")
	})
}

func TestHeldKeysAreNotCopiedAtEveryTurn(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		src, dst, cfg := newSource(), &recorder{judge: failOffsets(0, 200, weir.Reject(nil))}, keyed(t)
		cfg.HoldKeys, cfg.DeadLetters, cfg.RejectRun = true, &letters{}, -1
		_, stop := start(t, src, dst, cfg)
		src.feedDistinct(200, 200)
		time.Sleep(time.Minute)
		equal(t, "Run's error", stop(), nil)
		store := must(journal.Open(cfg.ParkDir, journal.Config{}))
		defer store.Close()
		equal(t, "records written", store.Stats().Next, 200)
	})
}

func TestAReplayEndsTheReleaseOfRejectedMessages(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		src, dst, revoked := newSource(), &recorder{judge: failOffsets(0, 9, weir.Reject(nil))}, make(chan struct{})
		d, _ := start(t, src, dst, deliver.Config{DeadLetters: &letters{}, RejectRun: 2})
		src.feed(5, 1, weir.Lease{Revoked: revoked})
		time.Sleep(time.Minute)
		dst.set(failOffsets(3, 9, weir.Busy(time.Hour, nil)))
		time.Sleep(time.Minute)
		close(revoked)
		synctest.Wait()
		dst.set(nil)
		src.feed(1, 1, weir.Lease{})
		time.Sleep(2 * time.Hour)
		equal(t, "position and state", fmt.Sprint(src.position(), d.Stats().State), "6ok")
	})
}

func TestAnOutageInTheMiddleOfDoubtEnds(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		src, dst, cfg := newSource(), &recorder{judge: failKeys("c", errServer)}, keyed(t)
		cfg.DeadLetters, cfg.RejectRun = &letters{}, 2
		d, _ := start(t, src, dst, cfg)
		src.feedKeys("ccccca")
		for _, fault := range []error{errServer, weir.Reject(nil), errServer, nil} {
			dst.set(failKeys("c", fault))
			time.Sleep(time.Minute)
		}
		equal(t, "state and parked", fmt.Sprint(d.Stats().State, d.Stats().Parked), "ok{0 0}")
	})
}

func TestSkipEndsTheDoubtAboutAParkedKey(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		src, dead, dst, cfg := newSource(), &letters{}, &recorder{judge: failKeys("c", errServer)}, keyed(t)
		cfg.DeadLetters, cfg.RejectRun = dead, 2
		d, _ := start(t, src, dst, cfg)
		src.feedKeys("ccccccccca")
		time.Sleep(time.Minute)
		dst.set(failKeys("c", weir.Reject(nil)))
		time.Sleep(time.Minute)
		must(d.Skip())
		time.Sleep(time.Second)
		equal(t, "dead letters and state", fmt.Sprint(len(dead.offsets()), d.Stats().State), "9ok")
	})
}

func TestAHeldKeyIsNamedOnceItsLetterIsStored(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		src, dead, cfg := newSource(), &letters{gate: make(chan struct{})}, keyed(t)
		cfg.HoldKeys, cfg.DeadLetters, cfg.MaxAttempts = true, dead, 1
		d, _ := start(t, src, &recorder{judge: failKeys("c", errServer)}, cfg)
		src.feedKeys("c")
		time.Sleep(time.Second)
		equal(t, "held, with no letter to be found yet", d.Held(), nil)
		equal(t, "committed", src.position(), 0)
		close(dead.gate)
		time.Sleep(time.Second)
		equal(t, "held", d.Held(), []string{"c"})
		equal(t, "state", fmt.Sprint(d.Stats().State, " ", d.Stats().Cause), `busy keys held behind dead letters: 1, such as "c"`)
	})
}

func TestAStopBeforeItsLetterIsStoredKeepsAParkedMessage(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		src, dst, cfg := newSource(), &recorder{judge: failKeys("c", errServer)}, keyed(t)
		cfg.DeadLetters = &letters{gate: make(chan struct{})}
		d, stop := start(t, src, dst, cfg)
		src.feedKeys("cca")
		time.Sleep(time.Minute)
		must(d.Skip())
		time.Sleep(time.Second)
		equal(t, "Run's error", stop(), nil)
		equal(t, "parked on disk", must(deliver.ReadParked(cfg.ParkDir)).Parked.Count, 2)
	})
}
