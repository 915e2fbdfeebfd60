package ingest

import (
	"context"
	"errors"
	"math/bits"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/internal/disk"
	"github.com/weirflow/weir/journal"
	"github.com/weirflow/weir/limit"
)

// A budget is a share of memory, given out in order of asking. Low priority may have
// half of it and normal three quarters, so the higher always finds some that the
// lower could not take.
type budget struct {
	total int
	// A taker passes through the tier of its priority, and each one above.
	tiers [limit.High - limit.Low + 1]tier
}

type tier struct {
	*semaphore.Weighted
	size int64
}

func newBudget(total int64) budget {
	b := budget{total: int(total)}
	for i, size := range [...]int64{total / 2, total * 3 / 4, total} {
		b.tiers[i] = tier{semaphore.NewWeighted(size), size}
	}
	return b
}

func (b *budget) tiersOf(p limit.Priority) []tier { return b.tiers[p-limit.Low:] }

// pass takes n bytes of each tier or of none. Work that needs more than a tier has it alone.
func pass(tiers []tier, n int64, take func(tier, int64) bool) bool {
	for i, t := range tiers {
		if !take(t, min(n, t.size)) {
			leave(tiers[:i], n)
			return false
		}
	}
	return true
}

func leave(tiers []tier, n int64) {
	for _, t := range tiers {
		t.Release(min(n, t.size))
	}
}

func (b *budget) tryTake(p limit.Priority, n int64) bool {
	return pass(b.tiersOf(p), n, tier.TryAcquire)
}
func (b *budget) give(p limit.Priority, n int64) { leave(b.tiersOf(p), n) }

var errMemoryFull = errors.New("the relay's memory budget is in use")

// reserve waits for n bytes.
func (b *budget) reserve(ctx context.Context, p limit.Priority, n int) (release func(), err error) {
	if !pass(b.tiersOf(p), int64(n), func(t tier, n int64) bool { return t.Acquire(ctx, n) == nil }) {
		return nil, weir.Busy(time.Second, errMemoryFull)
	}
	return func() { b.give(p, int64(n)) }, nil
}

// Reserve is the free disk space that a stream of that priority leaves alone.
func Reserve(space disk.Space, p limit.Priority) int64 { return 2 * space.Reserve() >> (p - limit.Low) }

// CheckDisk returns a busy error unless dir can take more bytes and keep its reserve.
func CheckDisk(dir string, p limit.Priority, more int64) error {
	space, err := disk.OS.Space(dir)
	if err == nil && space.Free-more < Reserve(space, p) {
		err = journal.ErrDiskFull
	}
	if err != nil {
		return weir.Busy(time.Second, err)
	}
	return nil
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
