package ingest

import (
	"context"
	"errors"
	"math/bits"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/weirflow/weir"
)

// A budget is a share of memory, given out in order of asking.
type budget struct {
	bytes *semaphore.Weighted
	total int
}

func newBudget(total int64) budget { return budget{semaphore.NewWeighted(total), int(total)} }

var errMemoryFull = errors.New("the relay's memory budget is in use")

// reserve waits for n bytes. Work that needs more than there is runs alone.
func (b budget) reserve(ctx context.Context, n int) (release func(), err error) {
	n = min(n, b.total)
	if b.bytes.Acquire(ctx, int64(n)) != nil {
		return nil, weir.Busy(time.Second, errMemoryFull)
	}
	return func() { b.bytes.Release(int64(n)) }, nil
}

// buffers holds a pool for each power of two.
var buffers [bits.UintSize]sync.Pool

func roundUp(n int) int { return 1 << bits.Len(uint(max(n, minBuffer)-1)) }

// getBuffer returns an empty buffer whose capacity is size, a power of two.
func getBuffer(size int) []byte {
	if b, ok := buffers[bits.Len(uint(size))].Get().(*[]byte); ok {
		return (*b)[:0]
	}
	return make([]byte, 0, size)
}

func putBuffer(b []byte) { buffers[bits.Len(uint(cap(b)))].Put(&b) }
