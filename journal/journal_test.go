package journal

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"reflect"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/internal/disk/disktest"
)

func TestMessagesComeBackAsAppended(t *testing.T) {
	text := rapid.SliceOfN(rapid.Byte(), 0, 20)
	message := rapid.Custom(func(t *rapid.T) weir.Message {
		m := weir.Message{Body: body(0, rapid.SampledFrom([]int{3, 63, 64, 9000, 2 * frameTarget}).Draw(t, "size"))}
		if rapid.Bool().Draw(t, "extras") {
			m.ID = weir.ID{Origin: weir.Origin{1}, Partition: rapid.Int32().Draw(t, "partition"), Offset: rapid.Uint64().Draw(t, "offset")}
			m.Time = time.Unix(rapid.Int64Range(-1e10, 1e11).Draw(t, "seconds"), 999_999_999)
			m.Key, m.Body = append([]byte{}, text.Draw(t, "key")...), append([]byte{}, text.Draw(t, "body")...)
			m.EventID = string(text.Draw(t, "event id"))
			m.Headers = []weir.Header{{Name: string(text.Draw(t, "name"))}, {Name: "b", Value: string(text.Draw(t, "value"))}}
		}
		return m
	})
	rapid.Check(t, func(rt *rapid.T) {
		j := must(open(disktest.New(), testDir, Config{MaxBytes: 4 << 20}))
		defer j.Close()
		var want []weir.Message
		for _, batch := range rapid.SliceOfN(rapid.SliceOfN(message, 0, 8), 1, 5).Draw(rt, "batches") {
			must(j.Append(t.Context(), weir.BatchOf(batch...)))
			want = append(want, batch...)
		}

		r := must(j.Reader("r"))
		for offset := 0; offset < len(want); {
			limit := weir.Size{Count: rapid.IntRange(1, 6).Draw(rt, "count"), Bytes: rapid.IntRange(0, 1e5).Draw(rt, "bytes")}
			run := must(r.Fetch(t.Context(), limit))
			if size := weir.SizeOf(run.Messages); size.Count > 1 && (size.Count > limit.Count || size.Bytes > limit.Bytes) {
				rt.Fatalf("fetched %+v with a limit of %+v", size, limit)
			}
			for _, got := range run.Messages {
				m := want[offset]
				m.Offset = uint64(offset)
				if m.Time.IsZero() {
					m.ID, m.Time = weir.ID{Origin: j.origin, Offset: m.Offset}, got.Time
				}
				if !reflect.DeepEqual(got, m) || got.Time.IsZero() {
					rt.Fatalf("got %+v, want %+v", got, m)
				}
				offset++
			}
		}
	})
}

func TestOnTheRealDisk(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "a", "b")
	j := must(Open(dir, Config{MaxBytes: 1 << 20}))
	if _, err := Open(dir, Config{}); !errors.Is(err, ErrLocked) {
		t.Fatalf("second Open: got %v, want ErrLocked", err)
	}
	fill(t, j, 30, 10, 1000)
	must(j.Append(t.Context(), from("key", 0, numbered(300, 1, 10))))
	first := drain(t, j, must(j.Reader("r")))
	check(t, j.Close())

	j = must(Open(dir, Config{}))
	again := retained(t, j)
	checkRange(t, again, 0, 301)
	equal(t, "ID after reopening", again[7].ID, first[7].ID)
	check(t, j.Close())
	check(t, filepath.WalkDir(filepath.Dir(dir), func(path string, entry fs.DirEntry, err error) error {
		if mode := must(entry.Info()).Mode(); mode&0o077 != 0 && runtime.GOOS != "windows" {
			t.Errorf("%s has mode %v", path, mode)
		}
		return err
	}))

	check(t, os.RemoveAll(dir))
	j = must(Open(dir, Config{}))
	defer j.Close()
	fill(t, j, 1, 1, 10)
	if retained(t, j)[0].ID == first[0].ID {
		t.Fatal("a wiped directory reused an ID")
	}
}

func TestWritersShareASync(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fsys := disktest.New()
		j := openOn(t, fsys, Config{})
		fill(t, j, 1, 1, 10)
		r := must(j.Reader("r"))
		drain(t, j, r)

		var syncs, fetched atomic.Int32
		proceed := make(chan struct{})
		fsys.SetHook(func(op disktest.Op, path string) error {
			if op == disktest.Sync && strings.HasSuffix(path, segmentSuffix) {
				syncs.Add(1)
				<-proceed
			}
			return nil
		})
		var all sync.WaitGroup
		all.Go(func() { fetched.Store(int32(len(must(r.Fetch(t.Context(), everything)).Messages))) })
		for range 50 {
			all.Go(func() { must(j.Append(t.Context(), numbered(0, 1, 10))) })
			synctest.Wait()
		}
		equal(t, "messages fetched before the sync", fetched.Load(), 0)

		start := time.Now()
		close(proceed)
		all.Wait()
		equal(t, "syncs", syncs.Load(), 2)
		equal(t, "time that the reader took to notice", time.Since(start), 0)
	})
}

func TestAppendDoesNotAllocatePerMessage(t *testing.T) {
	j := must(Open(t.TempDir(), Config{}))
	defer j.Close()
	batch := numbered(0, 5000, 20)
	if allocs := testing.AllocsPerRun(20, func() { must(j.Append(t.Context(), batch)) }); allocs > 50 {
		t.Fatalf("%v allocations for 5,000 messages", allocs)
	}
}

func TestBatchThatFailsIsNotStored(t *testing.T) {
	broken := errors.New("spool is unreadable")
	secondTime := func(change func(yield func(weir.Message, error) bool)) weir.Batch {
		ranged := false
		return weir.Batch{Messages: func(yield func(weir.Message, error) bool) {
			if ranged {
				change(yield)
				return
			}
			ranged = true
			numbered(1, 100, 10_000).Messages(yield)
		}}
	}
	for name, test := range map[string]struct {
		batch weir.Batch
		want  error
	}{
		"at once": {weir.Batch{Messages: func(yield func(weir.Message, error) bool) { yield(weir.Message{}, broken) }}, broken},
		"half written": {secondTime(func(yield func(weir.Message, error) bool) {
			numbered(1, 50, 10_000).Messages(yield)
			yield(weir.Message{}, broken)
		}), broken},
		"shorter":   {secondTime(numbered(1, 99, 10_000).Messages), errUnsteady},
		"longer":    {secondTime(numbered(1, 101, 10_000).Messages), errUnsteady},
		"too large": {numbered(1, 3, 1<<20), weir.ErrTooLarge},
	} {
		t.Run(name, func(t *testing.T) {
			fsys := disktest.New()
			j := openOn(t, fsys, Config{MaxBytes: 3 << 20})
			fill(t, j, 1, 1, 10)
			if _, err := j.Append(t.Context(), test.batch); !errors.Is(err, test.want) {
				t.Fatalf("got %v, want %v", err, test.want)
			}
			checkRange(t, retained(t, openOn(t, fsys.Kill(), Config{})), 0, 1)
			fill(t, j, 1, 1, 10)
			checkRange(t, retained(t, j), 0, 2)
		})
	}
}

func TestCloseEndsWhatIsWaiting(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		j := openOn(t, disktest.New(), Config{MaxBytes: MinBytes})
		r := must(j.Reader("r"))
		fill(t, j, 1, 1, 3000)
		must(r.Fetch(t.Context(), everything))

		errs := make(chan error, 4)
		go func() { _, err := j.Append(context.Background(), numbered(1, 1, 3000)); errs <- err }()
		go func() {
			_, err := r.Wait(context.Background())
			errs <- err
		}()
		synctest.Wait()
		check(t, j.Close())
		errs <- r.Commit(t.Context(), weir.Progress{Next: 1})
		_, err := j.Append(t.Context(), numbered(1, 1, 1))
		errs <- err
		for range 4 {
			equal(t, "error", <-errs, weir.ErrClosed)
		}
	})
}

func TestConfigIsChecked(t *testing.T) {
	for want, cfg := range map[string]Config{"MaxBytes": {MaxBytes: 100}, "Retain": {Retain: -1}, "policy": {Overflow: 9}} {
		if _, err := open(disktest.New(), testDir, cfg); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%+v: got %v, want an error about %s", cfg, err, want)
		}
	}
}

func TestLargeBodiesAmongSmallOnes(t *testing.T) {
	fsys := disktest.New()
	j := openOn(t, fsys, Config{})
	var msgs []weir.Message
	for i, size := range []int{flushAt, 10, flushAt - 1, 10, flushAt + 1, 4 * flushAt} {
		msgs = append(msgs, weir.Message{Key: []byte("k"), Body: body(uint64(i), size)})
	}
	must(j.Append(t.Context(), from("p", 0, weir.BatchOf(msgs...))))
	got := retained(t, openOn(t, fsys.Kill(), Config{}))
	checkRange(t, got, 0, uint64(len(msgs)))
	equal(t, "size", weir.SizeOf(got), weir.SizeOf(msgs))
}
