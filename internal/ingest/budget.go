package ingest

import (
	"context"
	"errors"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/weirflow/weir"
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

// take waits for n bytes.
func (b *budget) take(ctx context.Context, p limit.Priority, n int64) error {
	if !pass(b.tiersOf(p), n, func(t tier, n int64) bool { return t.Acquire(ctx, n) == nil }) {
		return weir.Busy(time.Second, errMemoryFull)
	}
	return nil
}

// smallBody is the most that a body may be, as sent and once decoded, and not queue with large ones.
const smallBody = 1 << 20

// A workshop is a budget that is waited for. Large jobs queue outside it for a part of it,
// so a small one finds room, and at worst waits for those that have begun.
type workshop struct{ all, large budget }

func newWorkshop(total int64) workshop { return workshop{newBudget(total), newBudget(total * 3 / 5)} }

// A job is a claim on a workshop.
type job struct {
	priority limit.Priority
	memory   int64
	large    bool
}

// inside is what a job takes of the whole. A large one that needs more than its part has that alone.
func (w *workshop) inside(j job) int64 {
	if j.large {
		return min(j.memory, w.large.tiersOf(j.priority)[0].size)
	}
	return j.memory
}

// begin calls wait only if there is no room at once.
func (w *workshop) begin(j job, wait func() context.Context) error {
	take := func(b *budget, n int64) error {
		if b.tryTake(j.priority, n) {
			return nil
		}
		return b.take(wait(), j.priority, n)
	}
	if j.large {
		if err := take(&w.large, j.memory); err != nil {
			return err
		}
	}
	err := take(&w.all, w.inside(j))
	if err != nil && j.large {
		w.large.give(j.priority, j.memory)
	}
	return err
}

func (w *workshop) end(j job) {
	w.all.give(j.priority, w.inside(j))
	if j.large {
		w.large.give(j.priority, j.memory)
	}
}
