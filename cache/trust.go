package cache

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// trust bounds how late an instance may be in learning of a change. Each source
// of news, a shared tier or a feed, says up to when it has reported everything.
// An entry is trusted until the source's MaxLag after that, or after the entry
// began if that is later. So no change that it misses is older than MaxLag.
type trust struct {
	current atomic.Pointer[horizon]

	mu    sync.Mutex
	until []instant // for each source
}

// A horizon must be read before what it is applied to. One read later could rest
// on news that dropped that very entry.
type horizon struct {
	all    instant // until when every entry is trusted
	maxLag time.Duration
}

func (h *horizon) of(o origin) instant { return max(h.all, o.began+h.maxLag) }

func newTrust() *trust {
	t := new(trust)
	t.current.Store(&horizon{all: forever, maxLag: maxSpan})
	return t
}

func (t *trust) horizon() *horizon { return t.current.Load() }

// depend adds a source, which calls heard with the time up to which it has reported.
func (t *trust) depend(maxLag time.Duration) (heard func(instant)) {
	t.mu.Lock()
	defer t.mu.Unlock()
	source := len(t.until)
	t.until = append(t.until, 0)
	t.current.Store(&horizon{maxLag: min(maxLag, t.horizon().maxLag)})
	return func(at instant) {
		t.mu.Lock()
		defer t.mu.Unlock()
		t.until[source] = at + maxLag
		t.current.Store(&horizon{all: slices.Min(t.until), maxLag: t.horizon().maxLag})
	}
}
