package link

import (
	"fmt"
	"net"
	"testing"

	. "github.com/weirflow/weir/internal/testenv"
)

func BenchmarkWrite(b *testing.B) {
	for _, size := range []int{1, 64, 16 << 10, 1 << 20} {
		b.Run(fmt.Sprintf("bytes=%d", size), func(b *testing.B) {
			listener := Must(net.Listen("tcp", "127.0.0.1:0"))
			defer listener.Close()
			w := Must(Must(New(Config{})).NewWriter(Must(net.Dial("tcp", listener.Addr().String()))))
			defer w.Close()
			go func(reader net.Conn) {
				defer reader.Close()
				buffer := make([]byte, 256<<10)
				for err := error(nil); err == nil; {
					_, err = reader.Read(buffer)
				}
			}(Must(listener.Accept()))
			b.SetBytes(int64(size))
			b.ReportAllocs()
			for b.Loop() {
				Must(w.Write(b.Context(), Normal, zeros[:size]))
			}
		})
	}
}
