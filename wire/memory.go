package wire

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/internal/await"
	"github.com/weirflow/weir/limit"
)

// Memory comes back as fast as appends finish, so its refusal asks for little patience.
var errMemoryFull = weir.Busy(50*time.Millisecond, errors.New("the server's memory for batches is in use"))

// memory shares out the bytes that a server may hold. A batch is refused
// rather than kept waiting, because it comes on a connection that others share.
type memory struct {
	total int

	mu   sync.Mutex
	used int
	held map[account]int
	line []*claim // in order of arrival
}

type claim struct {
	holder  holder
	bytes   int
	granted await.Nudge
}

// A holder is one direction of one stream, over all connections.
type holder struct {
	stream   string
	priority limit.Priority
	outbound bool
}

// An account is a holder's large batches, or its others. Were they counted together, a
// large one would have to wait until the stream's other producers all fell silent.
type account struct {
	holder
	large bool
}

func newMemory(total int) *memory { return &memory{total: total, held: map[account]int{}} }

func (m *memory) account(h holder, n int) account { return account{h, n > m.total/6} }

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

// take reports whether h has been given n more bytes.
func (m *memory) take(h holder, n int) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.fit(h, n)
}

// await is take that waits. It has taken nothing if it returns an error.
func (m *memory) await(ctx context.Context, h holder, n int) error {
	c := &claim{h, n, await.NewNudge()}
	m.mu.Lock()
	m.line = append(m.line, c)
	m.serveLine()
	m.mu.Unlock()
	err := c.granted.Wait(ctx)

	m.mu.Lock()
	defer m.mu.Unlock()
	place := slices.Index(m.line, c)
	if place < 0 {
		return nil
	}
	m.line = slices.Delete(m.line, place, place+1)
	return err
}

func (m *memory) serveLine() {
	m.line = slices.DeleteFunc(m.line, func(c *claim) (served bool) {
		if served = m.fit(c.holder, c.bytes); served {
			c.granted.Send()
		}
		return served
	})
}

// fit gives h n more bytes if it may have them. Beyond its first batch an account
// gets at most a third, and no more than it leaves for its peers, so that one
// that is stalled does not shut them out.
func (m *memory) fit(h holder, n int) bool {
	a := m.account(h, n)
	left, held := m.ceiling(h.priority)-m.used-n, m.held[a]
	if left < 0 || held > 0 && held+n > min(left, m.total/3) {
		return false
	}
	m.used += n
	m.held[a] += n
	return true
}

func (m *memory) give(h holder, n int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.used -= n
	a := m.account(h, n)
	if m.held[a] -= n; m.held[a] == 0 {
		delete(m.held, a)
	}
	m.serveLine()
}

func (m *memory) inUse() int {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.used
}
