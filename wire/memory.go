package wire

import (
	"errors"
	"sync"
	"time"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/limit"
)

// memoryRetry is short, since memory comes back as fast as appends finish.
const memoryRetry = 50 * time.Millisecond

var errMemoryFull = weir.Busy(memoryRetry, errors.New("the server's memory for batches is in use"))

// memory shares out the bytes that a server may hold. It refuses and never
// waits, because the caller is the reader of a connection that others share.
type memory struct {
	total int

	mu   sync.Mutex
	used int
	held map[holder]int
}

// A holder is one direction of one stream, over all connections.
type holder struct {
	stream   string
	priority limit.Priority
	outbound bool
}

func newMemory(total int) *memory { return &memory{total: total, held: map[holder]int{}} }

// ceiling is how full memory may be once a holder of that priority has been served.
func (m *memory) ceiling(priority limit.Priority) int {
	switch {
	case priority < limit.Normal:
		return m.total / 2
	case priority == limit.Normal:
		return m.total / 4 * 3
	}
	return m.total
}

// largest is the most that any holder can have at once when memory is empty.
func (m *memory) largest() int { return m.ceiling(limit.Low) }

// take reports whether h may have n more bytes. Beyond its first batch a holder
// gets at most a third, and no more than it leaves for its peers, so that one
// that is stalled shuts out nobody.
func (m *memory) take(h holder, n int) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	left, held := m.ceiling(h.priority)-m.used-n, m.held[h]
	if left < 0 || held > 0 && held+n > min(left, m.total/3) {
		return false
	}
	m.used += n
	m.held[h] += n
	return true
}

func (m *memory) give(h holder, n int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.used -= n
	if m.held[h] -= n; m.held[h] == 0 {
		delete(m.held, h)
	}
}

func (m *memory) inUse() int {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.used
}
