package wire

import (
	"testing"

	"github.com/weirflow/weir/internal/testenv"
)

func TestBusyStreamHasRoomForALargeBatch(t *testing.T) {
	const small, large = 200 << 10, 1<<20 + batchOverhead
	m, busy := newMemory(4<<20/8*7), holder{stream: "busy"}
	taken := 0
	for m.take(busy, small) {
		taken++
	}
	testenv.Equal(t, "a large batch fits", m.take(busy, large), true)
	testenv.Equal(t, "a second fits", m.take(busy, large), false)
	testenv.Equal(t, "another stream's fits", m.take(holder{stream: "other"}, small), true)

	m.give(busy, large)
	for range taken {
		m.give(busy, small)
	}
	testenv.Equal(t, "bytes and accounts left", [...]int{m.inUse(), len(m.held)}, [...]int{small, 1})
}
