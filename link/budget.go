package link

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
)

// A budget bounds the bytes queued in all writers. It is handed out in tiers, so
// that those with a backlog cannot take what others need to send anything at all.
type budget struct {
	limit   int64
	used    atomic.Int64
	waiting atomic.Bool // Mirrors len(line) > 0.

	mu   sync.Mutex
	line []*claim
}

// A tier is how many sixteenths of the budget a message may fill.
type tier int64

const (
	backlogTier tier = 8  // Its class already holds something.
	firstTier   tier = 15 // Its class is empty.
	urgentTier  tier = 16
)

type claim struct {
	bytes   int
	tier    tier
	granted chan struct{}
}

func (b *budget) ceiling(t tier) int64 { return b.limit / 16 * int64(t) }
func (b *budget) largest() int         { return int(b.limit / 4) }
func (b *budget) short() bool          { return b.waiting.Load() || b.used.Load() > b.ceiling(backlogTier) }

// take pays for n bytes if there is room now. Only urgent bytes pass those who wait.
func (b *budget) take(n int, t tier) bool {
	return (t == urgentTier || !b.waiting.Load()) && b.fit(n, t)
}

func (b *budget) fit(n int, t tier) bool {
	for {
		used := b.used.Load()
		if used+int64(n) > b.ceiling(t) {
			return false
		}
		if b.used.CompareAndSwap(used, used+int64(n)) {
			return true
		}
	}
}

// wait pays for n bytes in order of arrival. It pays nothing if ctx ends or gone
// is closed first.
func (b *budget) wait(ctx context.Context, gone <-chan struct{}, n int, t tier) (paid bool) {
	c := &claim{bytes: n, tier: t, granted: make(chan struct{})}
	b.mu.Lock()
	place := len(b.line)
	for place > 0 && b.line[place-1].tier < t {
		place--
	}
	b.line = slices.Insert(b.line, place, c)
	b.waiting.Store(true) // Before looking for room, so that no release is missed.
	b.grant()
	b.mu.Unlock()

	select {
	case <-c.granted:
		return true
	case <-ctx.Done():
	case <-gone:
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	place = slices.Index(b.line, c)
	if place >= 0 {
		b.line = slices.Delete(b.line, place, place+1)
		b.grant()
	}
	return place < 0
}

func (b *budget) release(n int) {
	b.used.Add(-int64(n))
	if b.waiting.Load() {
		b.mu.Lock()
		defer b.mu.Unlock()
		b.grant()
	}
}

// grant needs mu.
func (b *budget) grant() {
	for len(b.line) > 0 && b.fit(b.line[0].bytes, b.line[0].tier) {
		close(b.line[0].granted)
		b.line[0], b.line = nil, b.line[1:]
	}
	b.waiting.Store(len(b.line) > 0)
}
