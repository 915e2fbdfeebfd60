package behind

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/internal/await"
	"github.com/weirflow/weir/journal"
)

const (
	// startReader is the reader whose position is where a replay starts.
	startReader     = "start"
	checkpointEvery = 250 * time.Millisecond
	// diskPatience is how long an append waits for space on a full disk.
	diskPatience = 5 * time.Second
)

// A log keeps the backlog in a journal. One goroutine appends and then applies,
// so the backlog learns of writes in the order in which a replay would.
//
// A replay is everything from a position on. So if it has one write of a key, it
// has all the later ones, and cannot take a key back to an older value.
type log[K comparable] struct {
	journal *journal.Journal
	start   weir.Reader
	backlog *backlog[K]

	wake             await.Nudge
	closing, stopped chan struct{}

	mu      sync.Mutex
	next    *group[K] // Nil if nothing is waiting.
	closed  bool
	failure error // Of the last checkpoint.

	// These belong to the goroutine.
	position, saved, end uint64
	skipped              int64 // What backlog.logged was at position.
	settled              int64 // What backlog.settled was at the last advance.
}

// A group is the records that share an append.
type group[K comparable] struct {
	records  []record[K]
	reserved int
	done     chan struct{}
	err      error
}

// openLog replays what is in dir into b.
func openLog[K comparable](dir string, b *backlog[K], parse func(weir.Message) (record[K], error)) (*log[K], error) {
	// The journal needs a few times maxBytes, and frees a sixteenth of its size at a time.
	j, start, err := openJournal(dir, 16*min(max(int64(b.maxBytes), 64<<20), 1<<40))
	if err != nil {
		return nil, err
	}
	l := &log[K]{
		journal: j, start: start, backlog: b, position: startOf(j), saved: startOf(j), end: j.Stats().Next,
		wake: await.NewNudge(), closing: make(chan struct{}), stopped: make(chan struct{}),
	}
	for m, err := range j.Messages(l.position) {
		var r record[K]
		if err == nil {
			r, err = parse(m)
		}
		if err != nil {
			return nil, errors.Join(fmt.Errorf("replay %s: %w", dir, err), j.Close())
		}
		b.apply(m.Offset, []record[K]{r}, 0)
	}
	go l.run()
	return l, nil
}

// openJournal opens a journal that keeps nothing before the position of start.
func openJournal(dir string, maxSize int64) (j *journal.Journal, start weir.Reader, err error) {
	if j, err = journal.Open(dir, journal.Config{MaxBytes: maxSize, Retain: time.Nanosecond}); err != nil {
		return nil, nil, err
	}
	if start, err = j.Reader(startReader); err != nil {
		return nil, nil, errors.Join(err, j.Close())
	}
	return j, start, nil
}

func startOf(j *journal.Journal) uint64 { return j.Stats().Readers[startReader].Position }

// submit returns once records are durable and in the backlog, or have failed.
func (l *log[K]) submit(records []record[K], reserved int) error {
	l.mu.Lock()
	if l.closed {
		l.mu.Unlock()
		return weir.ErrClosed
	}
	if l.next == nil {
		l.next = &group[K]{done: make(chan struct{})}
		l.wake.Send()
	}
	g := l.next
	g.records, g.reserved = append(g.records, records...), g.reserved+reserved
	l.mu.Unlock()
	<-g.done
	return g.err
}

func (l *log[K]) run() {
	defer close(l.stopped)
	ticker := time.NewTicker(checkpointEvery)
	defer ticker.Stop()
	for {
		select {
		case <-l.wake:
			l.gather()
			l.commit()
			if l.wasteful() {
				l.checkpoint()
			}
		case <-ticker.C:
			l.checkpoint()
		case <-l.closing:
			l.commit()
			l.checkpoint()
			return
		}
	}
}

// gather gives way while the group grows. The last one's writers are on their way
// back, and if the first of them began a commit, each would wait for two syncs.
func (l *log[K]) gather() {
	const mostYields = 16
	for range mostYields {
		if before := l.gathered(); !await.Yield() || l.gathered() == before {
			return
		}
	}
}

func (l *log[K]) gathered() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.next == nil {
		return 0
	}
	return len(l.next.records)
}

func (l *log[K]) commit() {
	l.mu.Lock()
	g := l.next
	l.next = nil
	l.mu.Unlock()
	if g == nil {
		return
	}
	var offset uint64
	if offset, g.err = l.append(g.records); g.err != nil {
		g.records = nil
	}
	l.backlog.apply(offset, g.records, g.reserved)
	close(g.done)
}

func (l *log[K]) append(records []record[K]) (offset uint64, err error) {
	ctx, cancel := context.WithTimeout(context.Background(), diskPatience)
	defer cancel()
	receipt, err := l.journal.Append(ctx, weir.Batch{Messages: func(yield func(weir.Message, error) bool) {
		for i := range records {
			if !yield(weir.Message{Key: records[i].name, Body: records[i].body}, nil) {
				return
			}
		}
	}})
	if err == nil {
		l.end = receipt.Offset + uint64(len(records))
	}
	return receipt.Offset, err
}

// close finishes the appends that are waiting.
func (l *log[K]) close() error {
	l.mu.Lock()
	l.closed = true
	l.mu.Unlock()
	close(l.closing)
	<-l.stopped
	return errors.Join(l.failure, l.journal.Close())
}
