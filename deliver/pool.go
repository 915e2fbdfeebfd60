package deliver

import (
	"context"
	"errors"
	"sync/atomic"
	"time"
	"unsafe"

	"golang.org/x/sync/semaphore"

	"github.com/weirflow/weir"
)

const (
	// longestWait is that of a delivery with a reserve for a loan, and of a loan for messages.
	longestWait = 3 * time.Second
	// overdraft is for messages that fit no reserve, while the pool is in use.
	overdraft = 16 << 20
)

// A Pool is memory for the windows of many deliveries. Split among hundreds, it would
// leave each with batches too small to be fast, while most are idle.
//
// A delivery borrows for each fetch, and repays as it commits. Those with a backlog wait
// their turn, since large batches in turn cost less than small ones at once. When slower
// sinks have the pool, a delivery goes on within its [Config.Reserve]. Messages that are
// too large for that may overdraw the pool by 16 MiB in all, and then wait.
type Pool struct {
	size            int64
	free, overdraft *semaphore.Weighted
	loans           atomic.Int64 // made so far
}

// NewPool returns a pool of so many bytes, in which a message also counts its struct.
func NewPool(bytes int64) (*Pool, error) {
	if bytes < 1 {
		return nil, errors.New("deliver: a Pool needs a positive size")
	}
	return &Pool{size: bytes, free: semaphore.NewWeighted(bytes), overdraft: semaphore.NewWeighted(overdraft)}, nil
}

// WindowOf returns a window that takes so many bytes of a pool. It gives a third to
// the structs, which suits messages of a few hundred bytes.
func WindowOf(bytes int64) weir.Size {
	return weir.Size{Count: max(int(bytes)/3/messageOverhead, 1), Bytes: max(int(bytes)/3*2, 1)}
}

const messageOverhead = int(unsafe.Sizeof(weir.Message{}))

func costOf(size weir.Size) int64 { return int64(size.Bytes + size.Count*messageOverhead) }

// A pause is a delivery's wait for room in its window: the time that its sink takes.
type pause struct {
	began       time.Time // zero if there was none
	loansBefore int64
}

func (p *Pool) pause() pause {
	if p == nil {
		return pause{}
	}
	return pause{time.Now(), p.loans.Load()}
}

// awaitTurn stands in line for as long as that moves by a loan in each pause. A loan
// outweighs a reserve by about the length of the line, so a slower one is not worth it.
func (p *Pool) awaitTurn(ctx context.Context, bytes int64, since pause) (ok bool) {
	if since.began.IsZero() || p.loans.Load() == since.loansBefore {
		return false
	}
	ctx, cancel := context.WithTimeout(ctx, longestWait)
	defer cancel()
	step := time.Since(since.began)
	var review func()
	review = func() {
		worth := step * time.Duration(1+p.loans.Load()-since.loansBefore)
		if left := worth - time.Since(since.began); left > 0 && ctx.Err() == nil {
			time.AfterFunc(min(left, longestWait), review)
		} else {
			cancel()
		}
	}
	review()
	return p.free.Acquire(ctx, bytes) == nil
}

// A loan is what a delivery has of a pool.
type loan struct {
	pool                *Pool
	reserve             int64
	borrowed, overdrawn int64
	// arriving is the cost of the fetch that is under way, or not yet in the window.
	arriving int64
}

// repay gives back what a window that holds used has no need of.
func (l *loan) repay(used weir.Size) {
	if spare := l.borrowed + l.overdrawn - max(costOf(used)+l.arriving-l.reserve, 0); spare > 0 {
		first := min(spare, l.overdrawn)
		l.overdrawn, l.borrowed = l.overdrawn-first, l.borrowed-(spare-first)
		l.pool.overdraft.Release(first)
		l.pool.free.Release(spare - first)
	}
}

// forfeit gives back everything, as the delivery stops.
func (l *loan) forfeit() {
	l.arriving = 0
	l.repay(weir.Size{})
}

// borrow asks the pool for room for a fetch. It must be called without mu.
func (d *Delivery) borrow(room weir.Size, next int, since pause) (ok bool) {
	pool, reserved := d.cfg.Pool, d.cfg.Reserve != weir.Size{}
	d.mu.Lock()
	trusted := !reserved || d.pace.failures == 0
	d.mu.Unlock()
	cost := min(max(costOf(room), int64(next)), costOf(d.cfg.Window), pool.size)
	if ok = trusted && pool.free.TryAcquire(cost); !ok {
		// The window is now as full as it can be, which may be a reason to park.
		d.report(func() { d.window.limit = d.cfg.Reserve })
		if reserved {
			ok = trusted && pool.awaitTurn(d.running, cost, since)
		} else {
			ok = pool.free.Acquire(d.running, cost) == nil
		}
	}
	if ok {
		pool.loans.Add(1)
		d.mu.Lock()
		defer d.mu.Unlock()
		d.window.limit, d.window.arriving = d.cfg.Window, cost
		d.window.borrowed += cost
	}
	return ok
}

// overdraw finds memory for the next message, if it would not fit the reserve. It must
// be called without mu.
func (d *Delivery) overdraw(next int) (ok bool) {
	if next <= d.cfg.Reserve.Bytes {
		return true
	}
	cost := min(int64(next), overdraft)
	ctx, cancel := context.WithTimeout(d.running, longestWait)
	defer cancel()
	if d.cfg.Pool.overdraft.Acquire(ctx, cost) != nil {
		return false
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.window.overdrawn, d.window.arriving = d.window.overdrawn+cost, int64(next)
	return true
}

// expect says how much is on its way to the window. It must be called without mu.
func (d *Delivery) expect(msgs []weir.Message) {
	if d.cfg.Pool != nil {
		d.mu.Lock()
		defer d.mu.Unlock()
		d.window.arriving = costOf(weir.SizeOf(msgs))
		d.window.repay(d.window.used)
	}
}
