package wire_test

import (
	"fmt"
	"sync"
	"sync/atomic"
	"testing"

	. "github.com/weirflow/weir/internal/testenv"
	"github.com/weirflow/weir/wire"
)

func BenchmarkPublish(b *testing.B) {
	for _, c := range []struct{ callers, size int }{{1, 200}, {16, 200}, {256, 200}, {4096, 200}, {256, 16 << 10}, {16, 1 << 20}} {
		b.Run(fmt.Sprintf("callers=%d/bytes=%d", c.callers, c.size), func(b *testing.B) {
			client := Must(wire.NewClient(wire.ClientConfig{Address: serveTCP(b, wire.ServerConfig{})}))
			defer client.Close()
			p, m := Must(client.Producer("s", 0)), sized(c.size)
			var begun atomic.Int64
			var callers sync.WaitGroup
			b.SetBytes(int64(c.size))
			b.ReportAllocs()
			b.ResetTimer()
			for range c.callers {
				callers.Go(func() {
					for begun.Add(1) <= int64(b.N) {
						Must(p.Publish(b.Context(), m))
					}
				})
			}
			callers.Wait()
			b.StopTimer()
		})
	}
}
