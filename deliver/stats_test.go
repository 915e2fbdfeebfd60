package deliver_test

import (
	"context"
	"errors"
	"net"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/deliver"
)

func TestABlockerIsSuspectedOnlyIfItMayBeAtFault(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		keys, failing string
		err           error
		suspected     bool
	}{
		"one key among others":      {"abc", "c", errServer, true},
		"the only one tried":        {"c", "c", errServer, true},
		"every key":                 {"abc", "abc", errServer, false},
		"a sink that is not there":  {"c", "c", &net.OpError{Op: "dial", Err: errors.New("refused")}, false},
		"a sink that wants a pause": {"c", "c", weir.Busy(time.Second, errServer), false},
	} {
		synctest.Test(t, func(t *testing.T) {
			src := newSource()
			d, _ := start(t, src, &recorder{judge: failKeys(c.failing, c.err)}, keyed(t))
			src.feedKeys(strings.Repeat(c.keys, 10))
			time.Sleep(time.Minute)
			stats := d.Stats()
			equal(t, name+": has a blocker, and suspects it", [...]bool{stats.Blocker != nil, stats.BlockerSuspected}, [...]bool{true, c.suspected})
		})
	}
}

func TestASinkIsNotDownWhileItWorksOffAFullParkingStore(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		var mended atomic.Bool
		src, cfg := newSource(), keyed(t)
		cfg.ParkBytes = 130_000
		d, _ := start(t, src, deliver.Handler(func(context.Context, weir.Message) error {
			if !mended.Load() {
				return errServer
			}
			time.Sleep(20 * time.Millisecond)
			return nil
		}), cfg)
		src.feedKeys(strings.Repeat(alphabet, 1000))
		time.Sleep(10 * time.Minute)
		equal(t, "state in the outage", d.Stats().State, deliver.Down)
		mended.Store(true)
		for stats := d.Stats(); stats.Delivered < 15_000; stats = d.Stats() {
			if stats.Delivered > 2000 && stats.State == deliver.Down {
				t.Fatalf("down after %d: %v", stats.Delivered, stats.Cause)
			}
			time.Sleep(7 * time.Millisecond)
		}
	})
}
