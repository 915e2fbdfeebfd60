package feed_test

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/change"
	"github.com/weirflow/weir/deliver"
	. "github.com/weirflow/weir/internal/testenv"
)

// consume delivers a feed's messages to take until there have been n.
func (f *fixture) consume(n int, take func(weir.Message)) {
	source := Must(f.open(f.cfg))
	defer source.Close()
	ctx, stop := context.WithCancel(f.t.Context())
	defer stop()
	sink := weir.SinkFunc(func(_ context.Context, msgs []weir.Message) error {
		for _, m := range msgs {
			take(m)
		}
		if n -= len(msgs); n <= 0 {
			stop()
		}
		return nil
	})
	Equal(f.t, "Run", Must(deliver.Open(source, sink, deliver.Config{})).Run(ctx), nil)
}

// BenchmarkBacklog reads one transaction of b.N rows. Give it -benchtime Nx.
func BenchmarkBacklog(b *testing.B) {
	for name, k := range kinds {
		b.Run(name, func(b *testing.B) {
			server := k.start(b)
			for _, size := range []int{20, 1<<20 - 1000} {
				b.Run(fmt.Sprint(size, "B"), func(b *testing.B) {
					f := newFixture(b, k, server)
					f.started().Close()
					f.exec(f.fill(b.N, size))
					b.SetBytes(int64(size))
					b.ReportAllocs()
					b.ResetTimer()
					f.consume(b.N, func(weir.Message) {})
				})
			}
		})
	}
}

// BenchmarkLatency commits a row each millisecond, and times each from when its INSERT
// is sent until its event is in a sink. Give it -benchtime Nx.
func BenchmarkLatency(b *testing.B) {
	for name, k := range kinds {
		server := k.start(b)
		b.Run(name, func(b *testing.B) {
			const writers = 16
			f := newFixture(b, k, server)
			f.DB.SetMaxIdleConns(writers)
			f.started().Close()
			start := time.Now().Add(300 * time.Millisecond)
			sent := make([]atomic.Int64, b.N)
			var writing sync.WaitGroup
			for w := range writers {
				writing.Go(func() {
					for i := w; i < b.N; i += writers {
						time.Sleep(time.Until(start.Add(time.Duration(i) * time.Millisecond)))
						sent[i].Store(int64(time.Since(start)))
						Must(f.DB.Exec(fmt.Sprintf("INSERT INTO users VALUES (%d, 'a')", i)))
					}
				})
			}
			var delays []time.Duration
			f.consume(b.N, func(m weir.Message) {
				id, _ := Must(change.Parse(m.Body)).Key.Text("id")
				delays = append(delays, time.Since(start)-time.Duration(sent[Must(strconv.Atoi(id))].Load()))
			})
			writing.Wait()
			slices.Sort(delays)
			b.ReportMetric(float64(b.N)/time.Since(start).Seconds(), "commits/s")
			b.ReportMetric(delays[b.N/2].Seconds()*1000, "p50-ms")
			b.ReportMetric(delays[b.N*99/100].Seconds()*1000, "p99-ms")
		})
	}
}
