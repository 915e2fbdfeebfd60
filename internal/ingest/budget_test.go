package ingest

import (
	"bytes"
	"encoding/binary"
	"errors"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weirflow/weir"
	. "github.com/weirflow/weir/internal/testenv"
	"github.com/weirflow/weir/limit"
)

func TestLowerPriorityIsRefusedMemoryFirst(t *testing.T) {
	priorities := []limit.Priority{limit.Low, limit.Normal, limit.High}
	for _, greedy := range priorities {
		synctest.Test(t, func(t *testing.T) {
			in := Must(Open(t.TempDir(), 1<<20))
			for in.working.all.tryTake(greedy, 1<<10) {
			}
			for _, p := range priorities {
				request, err := in.Receive(Body{Reader: strings.NewReader(`{"pad":"` + strings.Repeat("x", 20_000) + `"}`), Length: -1, Priority: p})
				Equal(t, p.String()+" is refused once "+greedy.String()+" has all it can", errors.Is(err, errMemoryFull), p <= greedy)
				if err == nil {
					request.Close()
				}
			}
		})
	}
}

func TestSmallBodiesAndPlainRefusalsDoNotWaitBehindLargeOnes(t *testing.T) {
	small, large := []byte(strings.Repeat(usual+"\n", 500)), bytes.Repeat([]byte(" "), 2*smallBody)
	encodings := []string{"gzip", "deflate", "snappy", "x-snappy-framed"}
	wideWindow := []byte("\x28\xb5\x2f\xfd\x00\x70\x01\x00\x00")
	declared := binary.LittleEndian.AppendUint32([]byte("\x28\xb5\x2f\xfd\x80\x00"), MaxBody+1)
	synctest.Test(t, func(t *testing.T) {
		in, began := Must(Open(t.TempDir(), 20<<20)), time.Now()
		slow := Request{body: spool{intake: in}}
		Equal(t, "error", slow.reserve(maxWindow, MaxBody), nil)
		waiting := make(chan error, len(encodings))
		for _, name := range encodings {
			go func() { waiting <- receive(in, compress(name, large), Body{Encoding: name}).err }()
			synctest.Wait()
		}
		Equal(t, "large bodies done", len(waiting), 0)

		Equal(t, "plain events", len(receive(in, small, Body{}).Good), 500)
		for _, name := range encodings {
			Equal(t, name, len(receive(in, compress(name, small), Body{Encoding: name}).Good), 500)
		}
		for i, c := range [][]byte{wideWindow, declared, binary.AppendUvarint(nil, MaxBody+1)} {
			Equal(t, "too large", errors.Is(receive(in, c, Body{Encoding: []string{"zstd", "zstd", "snappy"}[i]}).err, weir.ErrTooLarge), true)
		}
		Equal(t, "waited", time.Since(began), 0)

		slow.unreserve()
		for range encodings {
			Equal(t, "a large body's error", <-waiting, nil)
		}
		checkNothingIsHeld(t, in)
	})

	// zstd's decoders are shared, and so cannot be used in a bubble.
	in := Must(Open(t.TempDir(), 20<<20))
	Equal(t, "error", (&Request{body: spool{intake: in}}).reserve(maxWindow, MaxBody), nil)
	Equal(t, "zstd", len(receive(in, compress("zstd", small), Body{Encoding: "zstd"}).Good), 500)
}
