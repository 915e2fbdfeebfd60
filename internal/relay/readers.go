package relay

import (
	"cmp"
	"slices"
	"sync"
	"time"

	"github.com/weirflow/weir/internal/api"
)

const (
	// slowAfter is for how long a reader must be found keeping the relay waiting.
	slowAfter = 3 * time.Second
	// maxSlowReaders is how many the status names.
	maxSlowReaders = 10
)

type reader struct{ address, stream string }

// readers finds the slow ones by looking, once a second, at whom the relay is waiting for.
type readers struct {
	mu      sync.Mutex
	writing map[*listing]reader
	since   map[reader]time.Time
}

// awaiting notes that a listing waits for its client, until done is called.
func (rs *readers) awaiting(l *listing) (done func()) {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	if rs.writing == nil {
		rs.writing = map[*listing]reader{}
	}
	rs.writing[l] = l.reader
	return func() {
		rs.mu.Lock()
		defer rs.mu.Unlock()
		delete(rs.writing, l)
	}
}

func (rs *readers) look(subscribers *wireServer) {
	now, since := time.Now(), map[reader]time.Time{}
	rs.mu.Lock()
	defer rs.mu.Unlock()
	found := func(r reader) { since[r] = cmp.Or(rs.since[r], now) }
	for _, r := range rs.writing {
		found(r)
	}
	if subscribers != nil {
		for _, s := range subscribers.Awaited() {
			found(reader{s.Addr.String(), s.Stream})
		}
	}
	rs.since = since
}

// slow returns them all, the slowest first.
func (rs *readers) slow() (slow []api.SlowReader) {
	now := time.Now()
	rs.mu.Lock()
	defer rs.mu.Unlock()
	for r, since := range rs.since {
		if waited := now.Sub(since); waited >= slowAfter {
			slow = append(slow, api.SlowReader{Address: r.address, Stream: r.stream, Seconds: waited.Seconds()})
		}
	}
	slices.SortFunc(slow, func(a, b api.SlowReader) int {
		return cmp.Or(cmp.Compare(b.Seconds, a.Seconds), cmp.Compare(a.Address, b.Address), cmp.Compare(a.Stream, b.Stream))
	})
	return slow
}
