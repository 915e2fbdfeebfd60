package ingest

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"strings"
	"testing"

	"github.com/klauspost/compress/s2"

	"github.com/weirflow/weir"
	. "github.com/weirflow/weir/internal/testenv"
)

func TestEachEncodingDecodesAndKeepsToTheLimits(t *testing.T) {
	random, events := rand.New(rand.NewPCG(1, 2)), make([]string, 2000)
	for i := range events {
		events[i] = fmt.Sprintf(`{"n":"%x%s"}`, random.Perm(i%90), strings.Repeat("ab", i%70))
	}
	bomb := bytes.Repeat([]byte{' '}, MaxBody+1)
	in := Must(Open(t.TempDir(), 1<<20))
	for _, name := range compressions {
		body, compressed := Body{Encoding: name}, compress(name, []byte(strings.Join(events, "\n")))
		got := receive(in, compressed, body)
		Equal(t, name, got.err, nil)
		SameList(t, name, got.Good, events)
		for _, broken := range [][]byte{compressed[:len(compressed)/2], compressed[:len(compressed)-1], []byte("{}")} {
			Equal(t, fmt.Sprint(name, " of ", len(broken), " bytes is invalid"), errors.Is(receive(in, broken, body).err, ErrInvalid), true)
		}
		Equal(t, name+" is too large", errors.Is(receive(in, compress(name, bomb), body).err, weir.ErrTooLarge), true)
	}
}

func TestASnappyBlockIsNotHeldWhole(t *testing.T) {
	compressed := compress("snappy", append(bytes.Repeat([]byte(" \t  \n"), (MaxBody-2)/5), "{}"...))
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	got := receive(Must(Open(t.TempDir(), 1<<20)), compressed, Body{Encoding: "snappy"})
	runtime.ReadMemStats(&after)
	Equal(t, "error", got.err, nil)
	SameList(t, "events", got.Good, []string{"{}"})
	Equal(t, "within its window", after.TotalAlloc-before.TotalAlloc < maxWindow+4<<20, true)
}

func TestWindowsBeyondTheBudgetDoNotAddUp(t *testing.T) {
	plain, bodies := append(bytes.Repeat([]byte{' '}, maxWindow), "{}"...), map[string][]byte{}
	names := []string{"lz4", "snappy", "zstd", "zstd"}
	for _, name := range names {
		bodies[name] = compress(name, plain)
	}
	in := Must(Open(t.TempDir(), 1<<20))
	defer debug.SetGCPercent(debug.SetGCPercent(-1))
	runtime.GC()
	runtime.GC() // The first leaves what the compressors pooled.
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	for _, name := range names {
		Equal(t, name, receive(in, bodies[name], Body{Encoding: name}).err, nil)
		runtime.ReadMemStats(&after)
		// Under the race detector, lz4's own pool drops blocks at random.
		if name != "lz4" && after.HeapAlloc > before.HeapAlloc+2*maxWindow {
			t.Errorf("after %s, the heap has grown by %d MiB", name, (after.HeapAlloc-before.HeapAlloc)>>20)
		}
	}
}

func TestSmallWindowsForceNoCollection(t *testing.T) {
	in := Must(Open(t.TempDir(), 512<<10))
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	for _, name := range []string{"zstd", "x-snappy-framed", "zstd"} {
		Equal(t, name, receive(in, compress(name, []byte("{}")), Body{Encoding: name}).err, nil)
	}
	runtime.ReadMemStats(&after)
	Equal(t, "collections", after.NumForcedGC-before.NumForcedGC, 0)
}

func FuzzSnappyBlocksMatchTheLibrary(f *testing.F) {
	f.Add(compress("snappy", []byte(strings.Repeat("abcabd", 50))))
	f.Fuzz(func(t *testing.T, block []byte) {
		var got []byte
		_, d, err := snappyFor(block)
		if err != nil {
			return
		}
		err = d.with(io.NewSectionReader(bytes.NewReader(block), 0, int64(len(block))), func(r io.Reader) (err error) {
			got, err = io.ReadAll(r)
			return err
		})
		if err != nil {
			return // The library would allocate whatever the block claims.
		}
		if want, err := s2.Decode(nil, block); err == nil && !bytes.Equal(got, want) {
			t.Fatalf("got %q, want %q", got, want)
		}
	})
}

func TestASwollenBodyIsRefusedWithoutBeingWritten(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "spool")
	in := Must(Open(dir, 64<<20))
	Equal(t, "error", os.Remove(dir), nil)
	// Members are decoded one after another.
	member := compress("gzip", make([]byte, 1<<20))
	Equal(t, "error", receive(in, bytes.Repeat(member, MaxBody>>20+4), Body{Encoding: "gzip"}).err, errBodyTooLarge)
	atTheLimit := receive(Must(Open(t.TempDir(), 1<<20)), bytes.Repeat(member, MaxBody>>20), Body{Encoding: "gzip"})
	Equal(t, "one at the limit is parsed", errors.Is(atTheLimit.err, ErrInvalid), true)
}
