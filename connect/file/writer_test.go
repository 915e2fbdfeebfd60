package file

import (
	"context"
	"errors"
	"io"
	"runtime"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weirflow/weir"
)

type writerFunc func(p []byte) (int, error)

func (f writerFunc) Write(p []byte) (int, error) { return f(p) }

func TestWritesDoNotInterleave(t *testing.T) {
	var out strings.Builder
	writeConcurrently(t, NewWriter(writerFunc(func(p []byte) (int, error) {
		runtime.Gosched()
		return out.Write(p)
	})), out.String)
}

func writeWithin(t *testing.T, d time.Duration, w *Writer, msgs []weir.Message) error {
	ctx, cancel := context.WithTimeout(t.Context(), d)
	defer cancel()
	return w.Write(ctx, msgs)
}

func TestBlockedStream(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out strings.Builder
		calls, unblock := make(chan struct{}, 200), make(chan struct{})
		w := NewWriter(writerFunc(func(p []byte) (int, error) {
			calls <- struct{}{}
			<-unblock
			return out.Write(p)
		}))
		for range 100 {
			if err := writeWithin(t, time.Second, w, messages("a")); !errors.Is(err, context.DeadlineExceeded) {
				t.Fatal(err)
			}
		}
		if len(calls) != 1 {
			t.Errorf("%d calls are blocked", len(calls))
		}
		close(unblock)
		must(t, w.Write(t.Context(), messages("b")))
		if out.String() != "a\nb\n" {
			t.Errorf("got %q", out.String())
		}
	})
}

func TestWriteThatStopsSaysHowFarItGot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out strings.Builder
		w := NewWriter(writerFunc(func(p []byte) (int, error) {
			if out.Len() > 0 {
				<-t.Context().Done()
				return 0, io.ErrClosedPipe
			}
			return out.Write(p)
		}))
		msgs, _ := manyChunks(0)
		outcomes, _ := errors.AsType[weir.Outcomes](writeWithin(t, time.Second, w, msgs))
		written := strings.Count(out.String(), "\n")
		if len(outcomes) != len(msgs) || written == 0 {
			t.Fatalf("%d outcomes after %d lines", len(outcomes), written)
		}
		for i, err := range outcomes {
			if (err == nil) != (i < written) {
				t.Fatalf("message %d: %v, with %d lines written", i, err, written)
			}
		}
	})
}

func TestHalfALineIsFinishedFirst(t *testing.T) {
	var out strings.Builder
	var room int
	w := NewWriter(writerFunc(func(p []byte) (int, error) {
		n, _ := out.Write(p[:min(room, len(p))])
		return n, nil
	}))
	for _, room = range []int{5, 0, 1} {
		if err := w.Write(t.Context(), messages("one", "two")); !errors.Is(err, io.ErrShortWrite) {
			t.Fatal(err)
		}
	}
	room = 100
	must(t, w.Write(t.Context(), messages("three")))
	must(t, w.Write(t.Context(), messages("four")))
	if want := "one\ntwo\nthree\nfour\n"; out.String() != want {
		t.Errorf("got %q, want %q", out.String(), want)
	}
}
