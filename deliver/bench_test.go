package deliver_test

import (
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"path/filepath"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/deliver"
	"github.com/weirflow/weir/journal"
	"github.com/weirflow/weir/limit"
)

// A load is a source of so many messages, dealt in turn to keys, and in runs to partitions.
type load struct {
	left, keys int
	next       []uint64 // of each partition
	runs       int
	body       []byte
}

func (l *load) Commit(context.Context, weir.Progress) error { return nil }

func (l *load) Fetch(_ context.Context, limit weir.Size) (weir.Run, error) {
	if l.left == 0 {
		return weir.Run{}, io.EOF
	}
	partition := l.runs % len(l.next)
	count := min(l.left, max(min(limit.Count/len(l.next), limit.Bytes/(len(l.body)+4)), 1))
	run, keys := weir.Run{Lease: weir.Lease{Partition: int32(partition)}, Messages: make([]weir.Message, count)}, make([]byte, 0, 4*count)
	for i := range run.Messages {
		keys = binary.BigEndian.AppendUint32(keys, uint32((l.left-i)%l.keys))
		run.Messages[i] = weir.Message{Offset: l.next[partition], Key: keys[4*i:], Body: l.body}
		l.next[partition]++
	}
	l.left, l.runs = l.left-count, l.runs+1
	return run, nil
}

var discard = weir.SinkFunc(func(context.Context, []weir.Message) error { return nil })

func BenchmarkDeliver(b *testing.B) {
	for _, c := range []struct {
		order                  deliver.Order
		keys, partitions, size int
	}{
		{deliver.InOrder, 1, 1, 20}, {deliver.InOrder, 1, 1, 1 << 20}, {deliver.InOrder, 1, 1000, 20},
		{deliver.ByKey, 1, 1, 200}, {deliver.ByKey, 1000, 1, 20}, {deliver.ByKey, 1000, 1, 200}, {deliver.ByKey, 1000, 1, 1 << 20},
		{deliver.ByKey, 1_000_000, 1, 200}, {deliver.ByKey, 1000, 1000, 200}, {deliver.AnyOrder, 1, 1, 200},
	} {
		b.Run(fmt.Sprintf("order=%d/keys=%d/partitions=%d/%dB", c.order, c.keys, c.partitions, c.size), func(b *testing.B) {
			b.ReportAllocs()
			src := &load{left: b.N, keys: c.keys, next: make([]uint64, c.partitions), body: make([]byte, c.size)}
			if err := must(deliver.Open(src, discard, deliver.Config{Order: c.order})).Run(b.Context()); err != nil {
				b.Fatal(err)
			}
		})
	}
}

// BenchmarkStuckKeys has one key in ten fail for ever, and runs until the others are delivered.
func BenchmarkStuckKeys(b *testing.B) {
	for _, stuck := range []int{10, 1000, 10_000} {
		b.Run(fmt.Sprint(stuck), func(b *testing.B) {
			ctx, stop := context.WithCancel(b.Context())
			defer stop()
			var delivered atomic.Int64
			sink := weir.SinkFunc(func(_ context.Context, msgs []weir.Message) error {
				outcomes := make(weir.Outcomes, len(msgs))
				for i, m := range msgs {
					if binary.BigEndian.Uint32(m.Key)%10 == 0 {
						outcomes[i] = errServer
					} else if delivered.Add(1) == int64(b.N-b.N/10) {
						stop()
					}
				}
				return outcomes
			})
			src := &load{left: b.N, keys: 10 * stuck, next: make([]uint64, 1), body: make([]byte, 200)}
			if err := must(deliver.Open(src, sink, deliver.Config{Order: deliver.ByKey, ParkDir: b.TempDir()})).Run(ctx); err != nil {
				b.Fatal(err)
			}
		})
	}
}

// BenchmarkDeadLetters has every other message rejected.
func BenchmarkDeadLetters(b *testing.B) {
	dead := must(journal.Open(b.TempDir(), journal.Config{}))
	defer dead.Close()
	sink := weir.SinkFunc(func(_ context.Context, msgs []weir.Message) error {
		outcomes := make(weir.Outcomes, len(msgs))
		for i := range msgs {
			if msgs[i].Offset%2 == 0 {
				outcomes[i] = weir.Reject(errServer)
			}
		}
		return outcomes
	})
	src := &load{left: b.N, keys: 1, next: make([]uint64, 1), body: make([]byte, 200)}
	identify := func(m *weir.Message) { m.ID = named(m.Offset, "").ID }
	if err := must(deliver.Open(src, sink, deliver.Config{DeadLetters: dead, Identify: identify})).Run(b.Context()); err != nil {
		b.Fatal(err)
	}
}

func BenchmarkDedup(b *testing.B) {
	dedup := must(deliver.OpenDedup(discard, deliver.DedupConfig{Dir: b.TempDir()}))
	defer dedup.Close()
	msgs := make([]weir.Message, 1000)
	b.ReportAllocs()
	for n := 0; n < b.N; n += len(msgs) {
		for i := range msgs {
			msgs[i] = named(uint64(n+i), fmt.Sprint(n+i))
		}
		if err := dedup.Write(b.Context(), msgs); err != nil {
			b.Fatal(err)
		}
	}
}

// BenchmarkIdle reports what a journal and a delivery hold after one message.
// Run it with -benchtime 256x.
func BenchmarkIdle(b *testing.B) {
	heldBytes := func() float64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return float64(stats.HeapAlloc + stats.StackInuse)
	}
	files := func() int { return len(must(filepath.Glob("/dev/fd/*"))) }
	ctx, stop := context.WithCancel(b.Context())
	var runs sync.WaitGroup
	dir, bytes, goroutines, open := b.TempDir(), heldBytes(), runtime.NumGoroutine(), files()
	for i := range b.N {
		log := must(journal.Open(filepath.Join(dir, fmt.Sprint(i)), journal.Config{}))
		defer log.Close()
		must(log.Append(ctx, weir.BatchOf(weir.Message{Body: []byte("{}")})))
		d := must(deliver.Open(must(log.Reader("r")), discard, deliver.Config{}))
		runs.Go(func() { _ = d.Run(ctx) })
	}
	time.Sleep(3 * time.Second)
	b.ReportMetric((heldBytes()-bytes)/float64(b.N), "heldB/op")
	b.ReportMetric(float64(runtime.NumGoroutine()-goroutines)/float64(b.N), "goroutines/op")
	b.ReportMetric(float64(files()-open)/float64(b.N), "files/op")
	stop()
	runs.Wait()
}

// BenchmarkUnpark times the delivery of what was parked for so many keys, once they are mended.
func BenchmarkUnpark(b *testing.B) {
	for _, keys := range []int{10, 1000, 10_000} {
		b.Run(fmt.Sprint(keys), func(b *testing.B) {
			var mended atomic.Bool
			sink := weir.SinkFunc(func(_ context.Context, msgs []weir.Message) error {
				outcomes := make(weir.Outcomes, len(msgs))
				for i, m := range msgs {
					if binary.BigEndian.Uint32(m.Key)%2 == 1 && !mended.Load() {
						outcomes[i] = errServer
					}
				}
				return outcomes
			})
			src := &load{left: 2 * b.N, keys: 2 * keys, next: make([]uint64, 1), body: make([]byte, 200)}
			d := must(deliver.Open(src, sink, deliver.Config{Order: deliver.ByKey, ParkDir: b.TempDir(), Backoff: limit.Backoff{Max: 100 * time.Millisecond}}))
			ended := make(chan error)
			go func() { ended <- d.Run(b.Context()) }()
			for d.Stats().Delivered < uint64(b.N) {
				time.Sleep(50 * time.Millisecond)
			}
			b.ResetTimer()
			mended.Store(true)
			if err := <-ended; err != nil {
				b.Fatal(err)
			}
		})
	}
}
