package httplimit

import (
	"sync"
	"time"

	"github.com/weirflow/weir/limit"
)

// patience is how often a request is checked for waiting on its client.
const patience = 100 * time.Millisecond

// A slot is a request's permit. It is given back if the request is found waiting
// on its client, since a few slow clients could otherwise take up the whole limit,
// and their pace would pass for the server's.
type slot struct {
	mu      sync.Mutex
	permit  limit.Permit
	ended   bool
	waiting int         // Reads and writes under way.
	watch   *time.Timer // Nil before the first of them.
}

// onClient runs a read or a write that the client could hold up.
func onClient[N int | int64](s *slot, transfer func() (N, error)) (N, error) {
	s.addWaiting(1)
	defer s.addWaiting(-1)
	return transfer()
}

func (s *slot) addWaiting(n int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.waiting += n
	if s.watch == nil && !s.ended {
		s.watch = time.AfterFunc(patience, s.check)
	}
}

// check samples, so that a client that trickles is found like one that stalls.
func (s *slot) check() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.waiting > 0 {
		s.permit.Discard()
	} else if !s.ended {
		s.watch.Reset(patience)
	}
}

func (s *slot) release(result error) { s.end(func() { s.permit.Release(result) }) }

func (s *slot) discard() { s.end(s.permit.Discard) }

func (s *slot) end(giveBack func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	giveBack()
	if !s.ended && s.watch != nil {
		s.watch.Stop()
	}
	s.ended = true
}
