package journal

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/internal/disk"
)

const testDir = "data/journal"

var everything = weir.Size{Count: 1 << 20, Bytes: 1 << 30}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s: got %+v, want %+v", what, got, want)
	}
}

func openOn(t testing.TB, fsys disk.FS, cfg Config) *Journal {
	t.Helper()
	j, err := open(fsys, testDir, cfg)
	check(t, err)
	t.Cleanup(func() { j.Close() })
	return j
}

// body is a message body that tells which number it was made from.
func body(n uint64, size int) []byte {
	prefix := fmt.Sprintf("%d:", n)
	return []byte(prefix + strings.Repeat("x", max(size-len(prefix), 0)))
}

func numberOf(m weir.Message) (n uint64) {
	must(fmt.Sscanf(string(m.Body[:min(len(m.Body), 24)]), "%d:", &n))
	return n
}

// numbered is a batch of count messages of one size, numbered on from first.
func numbered(first uint64, count, size int) weir.Batch {
	msgs := make([]weir.Message, count)
	for i := range msgs {
		msgs[i].Body = body(first+uint64(i), size)
	}
	return weir.BatchOf(msgs...)
}

func from(producer string, sequence uint64, batch weir.Batch) weir.Batch {
	batch.Producer, batch.Sequence = producer, sequence
	return batch
}

// fill appends batches whose messages are numbered with their own offsets.
func fill(t testing.TB, j *Journal, batches, count, size int) {
	t.Helper()
	for range batches {
		_, err := j.Append(t.Context(), numbered(j.Stats().Next, count, size))
		check(t, err)
	}
}

// tryAppend gives up after a while, which under synctest takes no time.
func tryAppend(t testing.TB, j *Journal, batch weir.Batch) (weir.Receipt, error) {
	ctx, cancel := context.WithTimeout(t.Context(), 1500*time.Millisecond)
	defer cancel()
	return j.Append(ctx, batch)
}

func commit(t testing.TB, r weir.Reader, run weir.Run) {
	t.Helper()
	check(t, r.Commit(t.Context(), weir.Progress{Lease: run.Lease, Next: run.Messages[len(run.Messages)-1].Offset + 1}))
}

// drain fetches and commits up to the end, and returns the messages.
func drain(t testing.TB, j *Journal, r weir.Reader) (msgs []weir.Message) {
	t.Helper()
	for end := j.Stats().Next; len(msgs) == 0 || msgs[len(msgs)-1].Offset+1 < end; {
		run, err := r.Fetch(t.Context(), everything)
		check(t, err)
		commit(t, r, run)
		msgs = append(msgs, run.Messages...)
	}
	return msgs
}

func retained(t testing.TB, j *Journal) (msgs []weir.Message) {
	t.Helper()
	for m, err := range j.Messages(0) {
		check(t, err)
		msgs = append(msgs, m)
	}
	return msgs
}

// checkRange checks that msgs are what fill put at the offsets from first up to end.
func checkRange(t testing.TB, msgs []weir.Message, first, end uint64) {
	t.Helper()
	equal(t, "number of messages", uint64(len(msgs)), end-first)
	for i, m := range msgs {
		if want := first + uint64(i); m.Offset != want || numberOf(m) != want {
			t.Fatalf("message %d has offset %d and number %d, want %d", i, m.Offset, numberOf(m), want)
		}
	}
}

func filesOf(fsys disk.FS, suffix string) (paths []string) {
	for _, number := range numbersOf(must(fsys.List(testDir)), suffix) {
		paths = append(paths, numberedPath(testDir, number, suffix))
	}
	return paths
}
