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

// parkKey leaves count messages of the key c in the store.
func parkKey(t *testing.T, src *source, cfg deliver.Config, count int) {
	t.Helper()
	d, stop := start(t, src, &recorder{judge: failKeys("c", errServer)}, cfg)
	src.feedKeys(strings.Repeat("c", count) + "a")
	time.Sleep(time.Minute)
	equal(t, "parked", d.Stats().Parked.Count, count)
	equal(t, "Run's error", stop(), nil)
}

func TestAParkedMessageIsNotMarkedDoneForALaterOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		src, dst, cfg := newSource(), make(sink, 1), keyed(t)
		parkKey(t, src, cfg, 2)
		_, stop := start(t, src, dst, cfg)
		dst.expect(t, 0, 1) <- weir.Outcomes{weir.Busy(time.Hour, nil), nil}
		time.Sleep(time.Second)
		equal(t, "Run's error", stop(), nil)

		start(t, src, dst, cfg)
		dst.expect(t, 0, 1) <- nil
	})
}

func TestARevokedLeaseLeavesAParkedWriteAlone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		src, dst, cfg, revoked := newSource(), make(sink, 1), keyed(t), make(chan struct{})
		parkKey(t, src, cfg, 2)
		d, _ := start(t, src, dst, cfg)
		parked := dst.expect(t, 0, 1)
		src.feed(1, 1, weir.Lease{Revoked: revoked})
		dst.expect(t, 3)
		close(revoked)
		synctest.Wait()
		equal(t, "writes begun again", len(dst), 0)
		parked <- nil
		time.Sleep(time.Second)
		equal(t, "parked", d.Stats().Parked.Count, 0)
	})
}

func TestAWriteThatEndsWhileItsKeyIsBeingParkedLosesNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		src, dst, dead, cfg := newSource(), &recorder{}, &letters{gate: make(chan struct{})}, keyed(t)
		cfg.DeadLetters = dead
		d, stop := start(t, src, weir.SinkFunc(func(ctx context.Context, msgs []weir.Message) error {
			switch msgs[0].Offset {
			case 0:
				time.Sleep(1500 * time.Millisecond)
				return weir.Outcomes{dst.Write(ctx, msgs[:1]), errServer}
			case 2:
				// Its letter shares the job that parks the other key, and holds it up.
				time.Sleep(time.Second)
				return weir.Reject(nil)
			}
			return dst.Write(ctx, msgs)
		}), cfg)
		for _, keys := range []string{"cc", "x", strings.Repeat("abc", 1000)} {
			src.feedKeys(keys)
			synctest.Wait()
		}
		time.Sleep(1800 * time.Millisecond)
		close(dead.gate)
		time.Sleep(time.Minute)
		equal(t, "written and committed", fmt.Sprint(dst.count(t), src.position()), "3002 3003")
		equal(t, "window and parked", fmt.Sprint(d.Stats().InFlight, d.Stats().Parked), "{0 0} {0 0}")
		equal(t, "Run's error", stop(), nil)
		equal(t, "parked on disk", must(deliver.ReadParked(cfg.ParkDir)).Parked.Count, 0)
	})
}

func TestTheStoreLetsGoOfWhatIsDoneAndKeepsItsHolds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		src, dst, cfg := newSource(), &recorder{judge: failKeys("h", weir.Reject(nil))}, keyed(t)
		cfg.HoldKeys, cfg.DeadLetters, cfg.ParkBytes = true, &letters{}, 10_000
		heldAfter := func(keys string) []string {
			d, stop := start(t, src, dst, cfg)
			src.feedKeys(keys)
			time.Sleep(time.Minute)
			equal(t, "Run's error", stop(), nil)
			return d.Held()
		}
		heldAfter("h")
		parkKey(t, src, cfg, 60)
		heldAfter("a")
		equal(t, "held", heldAfter("a"), []string{"h"})

		store := must(journal.Open(cfg.ParkDir, journal.Config{}))
		equal(t, "under half of the records are kept", store.Stats().Readers["start"].Backlog < store.Stats().Next/2, true)
		equal(t, "Close's error", store.Close(), nil)

		cfg.HoldKeys = false
		equal(t, "held without the option", heldAfter("a"), nil)
	})
}

func TestTheStoreTakesOnlySoManyKeys(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		cfg := keyed(t)
		cfg.Order, cfg.Window.Count = deliver.AnyOrder, 7000
		d, _ := start(t, &flood{}, &recorder{judge: func(weir.Message) error { return errServer }}, cfg)
		time.Sleep(30 * time.Second)
		equal(t, "parked", d.Stats().Parked.Count, 20_000)
	})
}

func TestAParkedMessageStaysIfItsLetterHasNowhereToGo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		src, cfg, dead := newSource(), keyed(t), must(journal.Open(t.TempDir(), journal.Config{}))
		parkKey(t, src, cfg, 1)
		equal(t, "Close's error", dead.Close(), nil)
		cfg.DeadLetters = dead
		err := must(deliver.Open(src, &recorder{judge: failKeys("c", weir.Reject(nil))}, cfg)).Run(t.Context())
		equal(t, "stopped as closed", errors.Is(err, weir.ErrClosed), true)
		equal(t, "parked on disk", must(deliver.ReadParked(cfg.ParkDir)).Parked.Count, 1)
	})
}
