package weir_test

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/weirflow/weir"
)

// Sinks have stored this form, so a change would make old rows look new.
func TestTheTextOfAnIDIsFixed(t *testing.T) {
	id := weir.ID{Origin: weir.Origin{0: 0xff, 15: 1}, Partition: 3, Offset: 255}
	if got, want := id.String(), "vs000000000000000000000004-3-00000000000000ff"; got != want {
		t.Fatalf("got %s, want %s", got, want)
	}
}

func TestProgressDone(t *testing.T) {
	p := weir.Progress{Next: 70, Beyond: []uint64{1 << 8, 1}}
	for offset, want := range map[uint64]bool{0: true, 69: true, 70: false, 72: true, 127: false, 128: true, 192: false} {
		if p.Done(offset) != want {
			t.Errorf("Done(%d) is %v", offset, !want)
		}
	}
}

func TestSignalsSurviveWrapping(t *testing.T) {
	cause := errors.New("cause")
	busy, rejected := fmt.Errorf("db: %w", weir.Busy(time.Second, cause)), fmt.Errorf("db: %w", weir.Reject(cause))
	if wait, ok := weir.RetryAfter(busy); !ok || wait != time.Second || weir.IsRejected(busy) || !errors.Is(busy, cause) {
		t.Errorf("%v lost its meaning", busy)
	}
	if _, ok := weir.RetryAfter(rejected); ok || !weir.IsRejected(rejected) || !errors.Is(rejected, cause) {
		t.Errorf("%v lost its meaning", rejected)
	}
}
