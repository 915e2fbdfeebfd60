package journal

import (
	"fmt"
	"io"
	"path/filepath"
	"testing"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/internal/disk"
	"github.com/weirflow/weir/queue"
)

func BenchmarkAppend(b *testing.B) {
	for _, c := range []struct{ count, size int }{{1, 200}, {500, 200}, {10_000, 8}, {1, 1 << 20}} {
		b.Run(fmt.Sprintf("%dx%dB", c.count, c.size), func(b *testing.B) {
			j := must(Open(b.TempDir(), Config{MaxSize: 1 << 30, Overflow: queue.DropOldest}))
			defer j.Close()
			batch := numbered(0, c.count, c.size)
			b.SetBytes(int64(c.count * c.size))
			b.SetParallelism(8)
			b.ReportAllocs()
			b.RunParallel(func(pb *testing.PB) {
				for pb.Next() {
					must(j.Append(b.Context(), batch))
				}
			})
			b.ReportMetric(float64(b.N*c.count)/b.Elapsed().Seconds(), "messages/s")
		})
	}
}

// BenchmarkBacklog reads 400 MB from the page cache, and from the disk as a
// backlog larger than memory is read.
func BenchmarkBacklog(b *testing.B) {
	const batches, count, size = 4000, 500, 200
	j := must(Open(b.TempDir(), Config{}))
	defer j.Close()
	fill(b, j, batches, count, size)
	r := must(j.Reader("r"))
	for _, c := range []struct {
		name    string
		prepare func(disk.File, int64)
	}{
		{"cached", func(f disk.File, size int64) { must(io.Copy(io.Discard, io.NewSectionReader(f, 0, size))) }},
		{"uncached", disk.File.Uncache},
	} {
		b.Run(c.name, func(b *testing.B) {
			for b.Loop() {
				b.StopTimer()
				for _, path := range must(filepath.Glob(filepath.Join(j.dir, "*"+segmentSuffix))) {
					file := must(disk.OS.Open(path))
					c.prepare(file, must(file.Size()))
					file.Close()
				}
				check(b, r.SeekOffset(b.Context(), 0, 0))
				b.StartTimer()
				for fetched := 0; fetched < batches*count; {
					fetched += len(must(r.Fetch(b.Context(), weir.Size{Count: 5000, Bytes: 2 << 20})).Messages)
				}
			}
			b.ReportMetric(float64(b.N*batches*count)/b.Elapsed().Seconds(), "messages/s")
		})
	}
}
