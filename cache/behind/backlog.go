package behind

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/internal/await"
)

// ErrFull is the cause of a busy error when the database has fallen [Config.MaxBytes] behind.
var ErrFull = errors.New("too many writes are unflushed")

// A backlog is the writes that are in the journal, and neither flushed nor rejected.
//
// A key's older writes are kept until a newer one is flushed, since that may
// instead be rejected.
type backlog[K comparable] struct {
	maxBytes int
	linger   time.Duration

	mu      sync.Mutex
	closed  bool
	entries map[K]*entry[K]
	held    weir.Size
	end     uint64 // Every write is before this offset.
	// reserved is the cost of writes on their way to the journal, and logged the
	// cost of all that have ever been added.
	reserved int
	logged   int64
	freed    await.Signal // Raised when there is more room.
	flushes  []*flushWait
	counts   Counts

	// An entry is either waiting or has a ticket: see tickets.go.
	waiting    []*entry[K]
	due        time.Time // When those waiting are handed out.
	ready      await.Nudge
	tickets    map[uint64]*entry[K]
	nextTicket uint64
}

type entry[K comparable] struct {
	writes []write[K] // Oldest first.
	tried  write[K]   // The last that was given to the database.
	// refused hides tried from loads while its rejection is being recorded.
	refused bool
	// keyTrouble lasts until the key is flushed, and writeTrouble while the same write is tried.
	keyTrouble, writeTrouble trouble
}

type write[K comparable] struct {
	record[K]
	offset uint64
	after  int64 // What backlog.logged was before it.
}

// A flushWait counts down the writes before an offset.
type flushWait struct {
	before uint64
	left   int
	done   chan struct{}
}

func newBacklog[K comparable](maxBytes int, linger time.Duration) *backlog[K] {
	return &backlog[K]{
		maxBytes: maxBytes, linger: linger,
		entries: map[K]*entry[K]{}, tickets: map[uint64]*entry[K]{}, ready: await.NewNudge(),
	}
}

// reserve waits for any room at all, not for cost, so that small writes cannot starve a large one.
func (b *backlog[K]) reserve(ctx context.Context, cost int) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	for !b.closed && b.held.Bytes+b.reserved >= b.maxBytes {
		if ctx.Err() != nil {
			return weir.Busy(time.Second, fmt.Errorf("%w (%w)", ErrFull, context.Cause(ctx)))
		}
		await.Unlocked(ctx, &b.mu, b.freed.Next())
	}
	if b.closed {
		return weir.ErrClosed
	}
	b.reserved += cost
	return nil
}

// apply takes in records that are in the journal from offset on, and ends their reservation.
func (b *backlog[K]) apply(offset uint64, records []record[K], reserved int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for i, r := range records {
		switch r.kind() {
		case kindSet, kindDelete:
			b.add(r, offset+uint64(i))
		case kindCarried:
			original, body := r.reference()
			b.add(record[K]{r.key, r.name, body}, original)
		case kindRejected:
			rejected, _ := r.reference()
			b.reject(r.key, rejected)
		}
	}
	b.end = max(b.end, offset+uint64(len(records)))
	if b.reserved -= reserved; b.held.Bytes+b.reserved < b.maxBytes {
		b.freed.Raise()
	}
	if b.held.Bytes > b.maxBytes/2 {
		b.hurry()
	}
}

func (e *entry[K]) find(offset uint64) (i int, found bool) {
	if n := len(e.writes); n == 0 || e.writes[n-1].offset < offset {
		return n, false // A new write need not search a hot key's thousands.
	}
	return slices.BinarySearchFunc(e.writes, offset, func(w write[K], offset uint64) int { return cmp.Compare(w.offset, offset) })
}

// add needs mu, like every method that does not take it.
func (b *backlog[K]) add(r record[K], offset uint64) {
	e := b.entries[r.key]
	if e == nil {
		e = new(entry[K])
		b.entries[r.key] = e
		b.enqueue(e)
	}
	if i, found := e.find(offset); !found {
		e.writes = slices.Insert(e.writes, i, write[K]{record: r, offset: offset, after: b.logged})
		b.held = b.held.Add(weir.Size{Count: 1, Bytes: r.cost()})
		b.logged += int64(r.cost())
	}
}

func (b *backlog[K]) reject(key K, offset uint64) {
	if e := b.entries[key]; e != nil {
		if i, found := e.find(offset); found {
			e.refused = false
			b.remove(e, i, i+1)
		}
	}
}

// remove drops some of an entry's writes, and the entry with the last of them.
func (b *backlog[K]) remove(e *entry[K], from, to int) {
	for _, w := range e.writes[from:to] {
		b.held = b.held.Sub(weir.Size{Count: 1, Bytes: w.cost()})
		for _, f := range b.flushes {
			if w.offset < f.before {
				if f.left--; f.left == 0 {
					close(f.done)
				}
			}
		}
	}
	if to-from == len(e.writes) {
		delete(b.entries, e.writes[0].key)
	}
	// A key that was once hot must not keep a long array that nothing accounts for.
	if e.writes = slices.Delete(e.writes, from, to); len(e.writes) < cap(e.writes)/4 {
		e.writes = slices.Clone(e.writes)
	}
	b.freed.Raise()
}

// split returns the newest write of those keys that have one, and the other keys.
func (b *backlog[K]) split(keys []K) (unflushed []record[K], others []K, err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.closed {
		return nil, nil, weir.ErrClosed
	}
	for _, key := range keys {
		if r, ok := b.entries[key].visible(); ok {
			unflushed = append(unflushed, r)
		} else {
			others = append(others, key)
		}
	}
	return unflushed, others, nil
}

func (e *entry[K]) visible() (r record[K], ok bool) {
	if e == nil {
		return r, false
	}
	for _, w := range slices.Backward(e.writes) {
		if !e.refused || w.offset != e.tried.offset {
			return w.record, true
		}
	}
	return r, false
}

// settled returns the cost of all the writes that have left the backlog.
func (b *backlog[K]) settled() int64 {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.logged - int64(b.held.Bytes)
}

// all ranges over the writes, with mu held.
func (b *backlog[K]) all(yield func(*write[K]) bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, e := range b.entries {
		for i := range e.writes {
			if !yield(&e.writes[i]) {
				return
			}
		}
	}
}

// drain waits until the writes that are held now are gone.
func (b *backlog[K]) drain(ctx context.Context, stopped <-chan struct{}) error {
	b.mu.Lock()
	f := &flushWait{before: b.end, left: b.held.Count, done: make(chan struct{})}
	if f.left == 0 {
		b.mu.Unlock()
		return nil
	}
	b.flushes = append(b.flushes, f)
	b.hurry()
	b.mu.Unlock()
	defer func() {
		b.mu.Lock()
		defer b.mu.Unlock()
		b.flushes = slices.DeleteFunc(b.flushes, func(other *flushWait) bool { return other == f })
	}()
	select {
	case <-f.done:
		return nil
	case <-stopped:
		return weir.ErrClosed
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func (b *backlog[K]) close() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.closed = true
	b.freed.Raise()
}
