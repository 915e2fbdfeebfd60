package journal

import (
	"errors"
	"iter"
	"maps"
	"runtime"
	"slices"
	"testing"
	"testing/synctest"
	"time"
	"weak"

	"pgregory.net/rapid"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/internal/disk/disktest"
)

func TestReadersAdvanceIndependently(t *testing.T) {
	fsys := disktest.New()
	j := openOn(t, fsys, Config{MaxBytes: 64 << 10})
	fill(t, j, 10, 10, 100)
	fast, slow := must(j.Reader("fast")), must(j.Reader("slow"))
	checkRange(t, drain(t, j, fast), 0, 100)
	commit(t, slow, must(slow.Fetch(t.Context(), weir.Size{Count: 25, Bytes: 1 << 20})))
	must(slow.Fetch(t.Context(), everything)) // Fetched, and never committed.
	check(t, j.Close())

	j = openOn(t, fsys, Config{})
	equal(t, "fast", j.Stats().Readers["fast"], ReaderStats{Position: 100, Done: 100})
	equal(t, "slow", j.Stats().Readers["slow"], ReaderStats{Position: 25, Done: 25, Backlog: 75})
	checkRange(t, drain(t, j, must(j.Reader("slow"))), 25, 100)
}

func TestReaderMisuseIsRefused(t *testing.T) {
	j := openOn(t, disktest.New(), Config{})
	fill(t, j, 1, 10, 10)
	for _, name := range []string{"", ".hidden", "../up", "Upper", "a b"} {
		if _, err := j.Reader(name); err == nil {
			t.Errorf("the name %q was accepted", name)
		}
	}
	r := must(j.Reader("r"))
	_, second := j.Reader("r")
	for what, err := range map[string]error{
		"opening twice":                second,
		"forgetting while open":        j.Forget("r"),
		"committing what is unfetched": r.Commit(t.Context(), weir.Progress{Next: 5}),
		"seeking past the end":         r.SeekOffset(t.Context(), 0, 11),
		"seeking in another partition": r.SeekOffset(t.Context(), 1, 0),
	} {
		if err == nil {
			t.Errorf("%s was allowed", what)
		}
	}

	must(r.Fetch(t.Context(), everything))
	check(t, r.Close())
	if _, err := r.Fetch(t.Context(), everything); !errors.Is(err, weir.ErrClosed) {
		t.Fatalf("got %v, want ErrClosed", err)
	}
	checkRange(t, drain(t, j, must(j.Reader("r"))), 0, 10)
}

func TestSeekOffset(t *testing.T) {
	fsys := disktest.New()
	j := openOn(t, fsys, Config{MaxBytes: 2 << 20})
	fill(t, j, 6, 100, 1000) // Several frames an append, and several segments.
	r := must(j.Reader("r"))
	for _, offset := range []uint64{599, 0, 333, 334, 332, 200, 45} {
		check(t, r.SeekOffset(t.Context(), 0, offset))
		checkRange(t, must(r.Fetch(t.Context(), weir.Size{Count: 1})).Messages, offset, offset+1)
	}

	stale := must(r.Fetch(t.Context(), everything))
	check(t, r.SeekOffset(t.Context(), 0, 10))
	equal(t, "lease held after a seek", stale.Lease.Held(), false)
	must(r.Fetch(t.Context(), everything))
	commit(t, r, stale)
	equal(t, "position", openOn(t, fsys.Kill(), Config{}).Stats().Readers["r"].Position, 10)
}

func TestSeekTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fsys, start := disktest.New(), time.Now()
		j := openOn(t, fsys, Config{MaxBytes: 64 << 10})
		for range 20 {
			fill(t, j, 1, 10, 100)
			time.Sleep(time.Second)
		}
		check(t, j.Close())

		j = openOn(t, fsys, Config{})
		r := must(j.Reader("r"))
		for after, want := range map[time.Duration]uint64{
			-time.Hour: 0, 0: 0, 1: 10, 4 * time.Second: 40, 7500 * time.Millisecond: 80, 19 * time.Second: 190, time.Hour: 200,
		} {
			check(t, r.SeekTime(t.Context(), start.Add(after)))
			equal(t, "position for "+after.String(), j.Stats().Readers["r"].Position, want)
		}
	})
}

func TestSeekWakesAWaitingFetch(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		j := openOn(t, disktest.New(), Config{})
		fill(t, j, 1, 10, 10)
		r := must(j.Reader("r"))
		drain(t, j, r)
		runs := make(chan weir.Run)
		go func() { runs <- must(r.Fetch(t.Context(), everything)) }()
		synctest.Wait()
		check(t, r.SeekOffset(t.Context(), 0, 4))
		checkRange(t, (<-runs).Messages, 4, 10)
	})
}

func TestReadingABacklogReadsEachByteAboutOnce(t *testing.T) {
	fsys := disktest.New()
	j := openOn(t, fsys, Config{MaxBytes: 32 << 20})
	fill(t, j, 80, 500, 200)
	r, before := must(j.Reader("r")), fsys.BytesRead()
	for fetched := 0; fetched < 40_000; {
		fetched += len(must(r.Fetch(t.Context(), weir.Size{Count: 4096, Bytes: 1 << 20})).Messages)
	}
	if read, size := fsys.BytesRead()-before, j.Stats().Size; read > size*5/4 {
		t.Fatalf("read %d bytes of a log of %d", read, size)
	}
}

func TestWhatIsDoneOutOfOrderIsNotFetchedAgain(t *testing.T) {
	rapid.Check(t, func(rt *rapid.T) {
		const total = 300
		fsys, done := disktest.New(), map[uint64]bool{}
		j := must(open(fsys, testDir, Config{}))
		fill(t, j, 3, total/3, 10)
		for len(done) < total {
			r := must(j.Reader("r"))
			run := must(r.Fetch(t.Context(), weir.Size{Count: rapid.IntRange(1, total).Draw(rt, "count"), Bytes: 1 << 20}))
			// As a consumer would, this knows only of what it has fetched.
			end := run.Messages[len(run.Messages)-1].Offset + 1
			pending := map[uint64]bool{}
			for i, m := range run.Messages {
				if done[m.Offset] {
					rt.Fatalf("offset %d came again", m.Offset)
				}
				if i == len(run.Messages)/2 || rapid.Bool().Draw(rt, "done") {
					done[m.Offset] = true
				} else {
					pending[m.Offset] = true
				}
			}
			progress := weir.Progress{Next: slices.Min(append(slices.Collect(maps.Keys(pending)), end)), Beyond: make([]uint64, 6)}
			for offset := progress.Next; offset < end; offset++ {
				if !pending[offset] {
					progress.Beyond[offset/64-progress.Next/64] |= 1 << (offset % 64)
				}
			}
			check(t, r.Commit(t.Context(), progress))
			fsys = cutPower(fsys)
			j.Close()
			j = must(open(fsys, testDir, Config{}))
			equal(t, "done", j.Stats().Readers["r"].Done, uint64(len(done)))
		}
		equal(t, "position", j.Stats().Readers["r"].Position, total)
		j.Close()
	})
}

func TestAReplayIsCountedApart(t *testing.T) {
	j := openOn(t, disktest.New(), Config{})
	fill(t, j, 1, 10, 10)
	r := must(j.Reader("r"))
	for _, progress := range []weir.Progress{
		{Next: 4, Beyond: []uint64{1<<6 | 1<<7}, Duplicates: []uint64{1, 6}},
		{Next: 10, Duplicates: []uint64{1, 5, 6}},
	} {
		check(t, r.SeekOffset(t.Context(), 0, 0))
		must(r.Fetch(t.Context(), everything))
		check(t, r.Commit(t.Context(), progress))
	}
	equal(t, "stats", j.Stats().Readers["r"], ReaderStats{Position: 10, Done: 10, Duplicates: 3, Replayed: 4})
}

func TestADuplicateThatIsDoneOutOfOrderIsCountedOnce(t *testing.T) {
	for _, reopen := range []bool{false, true} {
		j := openOn(t, disktest.New(), Config{})
		fill(t, j, 1, 100, 10)
		r := must(j.Reader("r"))
		must(r.Fetch(t.Context(), everything))
		check(t, r.Commit(t.Context(), weir.Progress{Next: 63, Beyond: []uint64{0, 1<<36 - 1}, Duplicates: []uint64{62, 64, 99}}))
		last := weir.Progress{Next: 100}
		if reopen {
			check(t, r.Close())
			r = must(j.Reader("r"))
			for _, m := range must(r.Fetch(t.Context(), everything)).Messages[1:] {
				last.Duplicates = append(last.Duplicates, m.Offset)
			}
		}
		check(t, r.Commit(t.Context(), last))
		equal(t, "stats", j.Stats().Readers["r"], ReaderStats{Position: 100, Done: 100, Duplicates: 3})
	}
}

func TestWaitTellsALargeMessageFromSmallOnes(t *testing.T) {
	const large = 200 << 10
	j := openOn(t, disktest.New(), Config{})
	sizes := []int{100, 100, large, large, 100, large, 100}
	var msgs []weir.Message
	for n, size := range sizes {
		msgs = append(msgs, weir.Message{Body: body(uint64(n), size)})
	}
	must(j.Append(t.Context(), weir.BatchOf(msgs...)))
	r := must(j.Reader("r"))
	for n, size := range sizes {
		if bytes := must(r.Wait(t.Context())); bytes < size || bytes > size+50 {
			t.Errorf("message %d has %d bytes, and Wait says %d", n, size, bytes)
		}
		checkRange(t, must(r.Fetch(t.Context(), weir.Size{Count: 1})).Messages, uint64(n), uint64(n+1))
	}
}

func TestAReaderThatStopsWithinAFrameDoesNotHoldIt(t *testing.T) {
	j := openOn(t, disktest.New(), Config{})
	fill(t, j, 2, 500, 100)
	r := must(j.Reader("r"))
	for next := uint64(0); next < 1000; next += 100 {
		run := must(r.Fetch(t.Context(), weir.Size{Count: 100, Bytes: 1 << 20}))
		checkRange(t, run.Messages, next, next+100)
		frame := weak.Make(&run.Messages[99].Body[0])
		runtime.GC()
		equal(t, "the frame is freed", frame.Value(), nil)
	}
}

// A server may have a hundred of these waiting for clients that do not read.
func TestAPausedBrowseHoldsOneFrame(t *testing.T) {
	heap := func() int {
		var stats runtime.MemStats
		runtime.GC()
		runtime.GC() // The first leaves what is pooled.
		runtime.ReadMemStats(&stats)
		return int(stats.HeapAlloc)
	}
	for _, size := range []int{10, 200, 4000} {
		const browsers = 100
		j := openOn(t, disktest.New(), Config{})
		fill(t, j, 2, 500, size)
		before := heap()
		for from := range uint64(browsers) {
			next, stop := iter.Pull2(j.Messages(from))
			t.Cleanup(stop)
			m, err, _ := next()
			equal(t, "offset", must(m, err).Offset, from)
		}
		if each := (heap() - before) / browsers; each > 48<<10 {
			t.Errorf("with messages of %d bytes, each holds %d", size, each)
		}
	}
}
