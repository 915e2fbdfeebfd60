package feed

import (
	"context"
	"reflect"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weirflow/weir/internal/await"
)

// A mark is how far a feed has come.
type mark struct {
	cursor
	caughtUp time.Time
}

// A probe says where the log ended at some time.
type probe struct {
	at  time.Time
	end Position
}

// A ledger turns the offsets that a consumer commits into a place in the log.
// Progress that comes with no message, as on an idle table, is credited to the last
// message, or at once if all are committed.
type ledger struct {
	store    store
	caughtUp atomic.Pointer[time.Time]

	saving sync.Mutex // taken before mu
	mu     sync.Mutex
	saved  cursor
	done   mark
	// pending has, for each message from done.Offset on, the mark that its commit reaches.
	pending []mark
	emptied await.Nudge
	probe   *probe // the oldest that has not been reached
}

func newLedger(s store, c cursor) *ledger {
	return &ledger{store: s, saved: c, done: mark{cursor: c}, emptied: await.NewNudge()}
}

// head is the mark of all that has been read.
func (l *ledger) head() *mark {
	if n := len(l.pending); n > 0 {
		return &l.pending[n-1]
	}
	return &l.done
}

// add notes a message, whose commit reaches c.
func (l *ledger) add(c cursor) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.pending = append(l.pending, mark{c, l.head().caughtUp})
}

// retract undoes an add whose message could not be handed on.
func (l *ledger) retract() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.pending = l.pending[:max(len(l.pending)-1, 0)]
}

// move notes progress without a message.
func (l *ledger) move(c cursor) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.head().cursor = c
	l.credit()
}

// expect has the feed count as caught up to a probe once it has committed that far.
func (l *ledger) expect(p probe) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.probe == nil {
		l.probe = &p
	}
	l.credit()
}

func (l *ledger) credit() {
	if head := l.head(); l.probe != nil && !head.Position.Before(l.probe.end) {
		head.caughtUp, l.probe = l.probe.at, nil
		l.publish()
	}
}

func (l *ledger) publish() { l.caughtUp.Store(new(l.done.caughtUp)) }

// commit notes that the messages before an offset are done.
func (l *ledger) commit(next uint64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	n := min(next-l.done.Offset, uint64(len(l.pending)))
	if next <= l.done.Offset || n == 0 {
		return
	}
	l.done, l.pending = l.pending[n-1], l.pending[n:]
	l.publish()
	if len(l.pending) == 0 {
		l.emptied.Send()
	}
}

// drain waits until every message is committed, and that is durable.
func (l *ledger) drain(ctx context.Context) error {
	for l.waiting() > 0 {
		if err := l.emptied.Wait(ctx); err != nil {
			return err
		}
	}
	return l.save()
}

// latest returns the cursor of all that has been read.
func (l *ledger) latest() cursor {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.head().cursor
}

func (l *ledger) waiting() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return len(l.pending)
}

// rewind drains the ledger for a new connection, and returns where to start.
func (l *ledger) rewind(ctx context.Context) (cursor, error) {
	err := l.drain(ctx)
	l.mu.Lock()
	defer l.mu.Unlock()
	l.probe = nil // It may be of another server.
	return l.done.cursor, err
}

func (l *ledger) save() error {
	l.saving.Lock()
	defer l.saving.Unlock()
	l.mu.Lock()
	done, saved := l.done.cursor, l.saved
	l.mu.Unlock()
	if reflect.DeepEqual(done, saved) {
		return nil
	}
	if err := l.store.save(done); err != nil {
		return err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.saved = done
	return nil
}

func (l *ledger) durable() Position {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.saved.Position
}
