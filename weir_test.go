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

func TestNamedIDsAreFixedAndDistinct(t *testing.T) {
	if got, want := weir.NamedID("a", "b").String(), "v953a3qp0o11s9tipbop829hjo--1-0000000000000000"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
	if weir.NamedID("a", "b") == weir.NamedID("ab", "") {
		t.Error("two lists of names gave one ID")
	}
}

func FuzzParseID(f *testing.F) {
	for _, text := range []string{"", "-", "a-b-c", weir.ID{}.String(), weir.NamedID("a").String()} {
		f.Add(text, int32(len(text))-1, uint64(len(text)))
	}
	f.Fuzz(func(t *testing.T, text string, partition int32, offset uint64) {
		if id, err := weir.ParseID(text); err == nil && id.String() != text {
			t.Errorf("%q gave %v", text, id)
		}
		want := weir.ID{Origin: weir.NamedID(text).Origin, Partition: partition, Offset: offset}
		if got, err := weir.ParseID(want.String()); got != want {
			t.Errorf("%v came back as %v, %v", want, got, err)
		}
	})
}

func TestOutcomesAreAnErrorOnlyIfSomeFailed(t *testing.T) {
	for _, durable := range []weir.Outcomes{nil, {nil, nil}} {
		if err := durable.Err(); err != nil {
			t.Errorf("got %v", err)
		}
	}
	if got, _ := errors.AsType[weir.Outcomes](weir.Outcomes{nil, weir.ErrDuplicate}.Err()); len(got) != 2 {
		t.Errorf("got %v, want both outcomes", got)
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
