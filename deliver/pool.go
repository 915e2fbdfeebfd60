package deliver

import (
	"context"
	"errors"
	"sync"
	"time"
	"unsafe"

	"golang.org/x/sync/semaphore"

	"github.com/weirflow/weir"
)

const (
	// A pool is brisk while as much as it holds comes back in this time.
	briskTurn = 250 * time.Millisecond
	// longestWait is that of a delivery with a reserve, for a loan.
	longestWait = time.Second
)

// A Pool is memory for the windows of many deliveries. Split among hundreds, it would
// leave each with batches too small to be fast, while most are idle.
//
// A delivery borrows for each fetch, and repays as it commits. One with a backlog waits
// its turn while loans come back briskly, since large batches in turn cost less than small
// ones at once. When slow sinks have the pool, it goes on with its [Config.Reserve].
type Pool struct {
	size int64
	free *semaphore.Weighted

	mu        sync.Mutex
	repaid    int64 // since turnBegan
	turnBegan time.Time
	// briskFor is how long its turns have been brisk, and so are trusted to stay so.
	briskFor time.Duration
}

// NewPool returns a pool of so many bytes, in which a message also counts its struct.
func NewPool(bytes int64) (*Pool, error) {
	if bytes < 1 {
		return nil, errors.New("deliver: a Pool needs a positive size")
	}
	return &Pool{size: bytes, free: semaphore.NewWeighted(bytes)}, nil
}

// WindowOf returns a window that takes so many bytes of a pool. It gives a third to
// the structs, which suits messages of a few hundred bytes.
func WindowOf(bytes int64) weir.Size {
	return weir.Size{Count: max(int(bytes)/3/messageOverhead, 1), Bytes: max(int(bytes)/3*2, 1)}
}

const messageOverhead = int(unsafe.Sizeof(weir.Message{}))

func costOf(size weir.Size) int64 { return int64(size.Bytes + size.Count*messageOverhead) }

// turn notes that a loan came back after use, as one that was merely too large did not.
func (p *Pool) turn(repaid int64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.repaid += repaid; p.repaid >= p.size {
		now := time.Now()
		if took := now.Sub(p.turnBegan); took < briskTurn {
			p.briskFor = min(p.briskFor+took, briskTurn)
		} else {
			p.briskFor = 0
		}
		p.repaid, p.turnBegan = 0, now
	}
}

// patience is how long the next turn is worth waiting for.
func (p *Pool) patience() time.Duration {
	p.mu.Lock()
	defer p.mu.Unlock()
	return time.Until(p.turnBegan.Add(p.briskFor))
}

// awaitTurn takes so many bytes, unless the pool is slow to give them.
func (p *Pool) awaitTurn(ctx context.Context, bytes int64) (ok bool) {
	ctx, cancel := context.WithTimeout(ctx, longestWait)
	defer cancel()
	for patience := p.patience(); !ok && patience > 0 && ctx.Err() == nil; patience = p.patience() {
		turn, cancel := context.WithTimeout(ctx, patience)
		ok = p.free.Acquire(turn, bytes) == nil
		cancel()
	}
	return ok
}

// A loan is what a delivery has of a pool.
type loan struct {
	pool     *Pool
	reserve  int64
	borrowed int64
	// arriving is the cost of the fetch that is under way, or not yet in the window.
	arriving int64
}

// repay gives back what a window that holds used has no need of, and returns how much.
func (l *loan) repay(used weir.Size) int64 {
	spare := l.borrowed - max(costOf(used)+l.arriving-l.reserve, 0)
	if spare <= 0 {
		return 0
	}
	l.borrowed -= spare
	l.pool.free.Release(spare)
	return spare
}

// forfeit gives back everything, as the delivery stops.
func (l *loan) forfeit() {
	l.arriving = 0
	l.repay(weir.Size{})
}

// borrow asks the pool for room for a fetch. It must be called without mu.
func (d *Delivery) borrow(room weir.Size, last lastFetch) (ok bool) {
	pool, reserved := d.cfg.Pool, d.cfg.Reserve != weir.Size{}
	d.mu.Lock()
	failing := d.pace.failures > 0
	d.mu.Unlock()
	// After a message that was too large for any fetch, there may be more.
	cost := min(max(costOf(room), costOf(last.size)), costOf(d.cfg.Window), pool.size)
	if ok = !(reserved && failing) && pool.free.TryAcquire(cost); !ok {
		// The window is now as full as it can be, which may be a reason to park.
		d.report(func() { d.window.limit = d.cfg.Reserve })
		switch {
		case !reserved:
			ok = pool.free.Acquire(d.running, cost) == nil
		case last.leftMore() && !failing:
			ok = pool.awaitTurn(d.running, cost)
		}
	}
	if ok {
		d.mu.Lock()
		defer d.mu.Unlock()
		d.window.limit, d.window.arriving = d.cfg.Window, cost
		d.window.borrowed += cost
	}
	return ok
}

// expect says how much is on its way to the window. It must be called without mu.
func (d *Delivery) expect(size weir.Size) {
	if d.cfg.Pool != nil {
		d.mu.Lock()
		defer d.mu.Unlock()
		d.window.arriving = costOf(size)
		d.window.repay(d.window.used)
	}
}
