package await_test

import (
	"context"
	"errors"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weirflow/weir/internal/await"
	. "github.com/weirflow/weir/internal/testenv"
)

var errGaveUp = errors.New("gave up")

func briefly(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeoutCause(t.Context(), time.Second, errGaveUp)
	t.Cleanup(cancel)
	return ctx
}

func TestATurnHasSoManyHolders(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		turn := make(await.Turn, 2)
		Equal(t, "three tries", []bool{turn.TryTake(), turn.TryTake(), turn.TryTake()}, []bool{true, true, false})
		Equal(t, "a wait for a third", turn.Take(briefly(t)), errGaveUp)
		time.AfterFunc(time.Millisecond, turn.Release)
		Equal(t, "a wait for a release", turn.Take(briefly(t)), nil)
	})
}

func TestEarlyNudgesAreKeptAsOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		nudge := await.NewNudge()
		nudge.Send()
		nudge.Send()
		Equal(t, "two waits", []error{nudge.Wait(briefly(t)), nudge.Wait(briefly(t))}, []error{nil, errGaveUp})
	})
}

func TestASignalWakesAllWhoWaitedBeforeIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var (
			mu     sync.Mutex
			signal await.Signal
			woken  int
		)
		raise := func() int {
			mu.Lock()
			defer mu.Unlock()
			signal.Raise()
			return woken
		}
		raise()
		for range 3 {
			go func() {
				mu.Lock()
				defer mu.Unlock()
				await.Unlocked(t.Context(), &mu, signal.Next())
				woken++
			}()
		}
		synctest.Wait()
		Equal(t, "woken by an earlier signal", raise(), 0)
		synctest.Wait()
		Equal(t, "woken", raise(), 3)
	})
}
