package link_test

import (
	"bytes"
	"encoding/binary"
	"io"
	"math/rand/v2"
	"net"
	"sync"
	"testing"

	. "github.com/weirflow/weir/internal/testenv"
	"github.com/weirflow/weir/link"
)

func TestSmoke(t *testing.T) {
	for _, rate := range []float64{0, 50e6} {
		l := Must(link.New(link.Config{Rate: rate}))
		ln := Must(l.Admit(Must(net.Listen("tcp", "127.0.0.1:0")), link.Admission{}))
		peer := Must(net.Dial("tcp", ln.Addr().String()))
		w := Must(l.NewWriter(Must(ln.Accept())))
		var wg sync.WaitGroup
		for c := link.Urgent; c <= link.Low; c++ {
			wg.Go(func() {
				for i := range 2000 {
					n := rand.IntN(1 << rand.IntN(17))
					Must(w.Write(t.Context(), c, binary.BigEndian.AppendUint32([]byte{byte(c)}, uint32(n)), bytes.Repeat([]byte{byte(i)}, n)))
				}
			})
		}
		go func() { wg.Wait(); _ = w.Flush(t.Context()); w.Close() }()
		all := Must(io.ReadAll(peer))
		next := map[byte]int{}
		for len(all) > 0 {
			n := int(binary.BigEndian.Uint32(all[1:]))
			Equal(t, "body", bytes.Count(all[5:5+n], []byte{byte(next[all[0]])}), n)
			next[all[0]]++
			all = all[5+n:]
		}
		Equal(t, "n", next[1], 2000)
		Equal(t, "q", l.Stats().Queued, 0)
	}
}
