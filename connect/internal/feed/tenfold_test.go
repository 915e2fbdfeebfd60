//go:build unix

package feed_test

import (
	"fmt"
	"runtime"
	"runtime/metrics"
	"testing"
	"time"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/connect/internal/feed"
	. "github.com/weirflow/weir/internal/testenv"
)

// A load leaves work of size n for a feed, and returns how many events that makes.
type load struct {
	name    string
	usual   int
	prepare func(f *fixture, n int) (events int)
}

var loads = []load{
	{"rows", 20_000, func(f *fixture, n int) int {
		f.takeResets()
		f.exec(f.fill(n, 100))
		return n
	}},
	{"backlog", 2000, func(f *fixture, n int) int {
		f.takeResets()
		for i := range n {
			f.exec(fmt.Sprintf("INSERT INTO users VALUES (%d, 'a')", i))
		}
		return n
	}},
	{"row-bytes", 90_000, func(f *fixture, n int) int { return f.wideRows(50, n) }},
	{"trimmed-row-bytes", 1_200_000, func(f *fixture, n int) int { return f.wideRows(4, n) }},
	{"tables-first-start", 50, func(f *fixture, n int) int {
		f.addTables(n)
		return n
	}},
	{"tables-written", 50, func(f *fixture, n int) int {
		f.addTables(n)
		f.takeResets()
		for range 10 {
			f.onEachTable("INSERT INTO %s (id) SELECT count(*) FROM %[1]s")
		}
		return 10 * n
	}},
	{"tables-altered", 20, func(f *fixture, n int) int {
		f.addTables(n)
		f.takeResets()
		f.onEachTable("ALTER TABLE %s ADD age int")
		return n
	}},
}

func (f *fixture) takeResets() { f.consume(len(f.cfg.Tables), func(weir.Message) {}) }

func (f *fixture) wideRows(rows, size int) int {
	f.takeResets()
	f.exec(f.fill(rows, size))
	return rows
}

func (f *fixture) addTables(n int) {
	schema, _ := feed.Split(f.cfg.Tables[0])
	f.cfg.Tables = nil
	for i := range n {
		f.cfg.Tables = append(f.cfg.Tables, fmt.Sprint(schema, ".t", i))
	}
	f.onEachTable("CREATE TABLE %s (id int PRIMARY KEY, a int, b int)")
}

func (f *fixture) onEachTable(format string) {
	for _, table := range f.cfg.Tables {
		f.exec(fmt.Sprintf(format, table))
	}
}

// peakHeap returns the most bytes that objects took while work ran, garbage included.
func peakHeap(work func()) (peak uint64) {
	runtime.GC()
	done := make(chan struct{})
	go func() {
		defer close(done)
		work()
	}()
	sample := []metrics.Sample{{Name: "/memory/classes/heap/objects:bytes"}}
	for tick := time.Tick(2 * time.Millisecond); ; {
		metrics.Read(sample)
		peak = max(peak, sample[0].Value.Uint64())
		select {
		case <-tick:
		case <-done:
			return peak
		}
	}
}

// BenchmarkTenfold connects a feed and delivers each load, at its usual size and at ten
// times that. Give it a -benchtime of 1x.
func BenchmarkTenfold(b *testing.B) {
	for name, k := range kinds {
		b.Run(name, func(b *testing.B) {
			server := k.start(b, k.settings...)
			for _, l := range loads {
				for _, n := range []int{l.usual, 10 * l.usual} {
					b.Run(fmt.Sprint(l.name, "/", n), func(b *testing.B) {
						f := newFixture(b, k, server)
						events := l.prepare(f, n)
						b.ResetTimer()
						peak := peakHeap(func() {
							Timed(b, "work", n, func() { f.consume(events, func(weir.Message) {}) })
						})
						b.ReportMetric(float64(peak)/(1<<20), "peak-MiB")
					})
				}
			}
		})
	}
}
