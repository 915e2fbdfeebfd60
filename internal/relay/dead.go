package relay

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"iter"
	"os"
	"sync"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/deliver"
	"github.com/weirflow/weir/journal"
)

const (
	// maxDeadBytes bounds each store of dead letters. A full one pushes back.
	maxDeadBytes = 1 << 30
	// operatorReader has committed the letters that were retried, and sought past
	// those that were purged. Its backlog is the letters still held.
	operatorReader = "operator"
)

// A deadStore is a journal of dead letters that is created with the first one,
// since most streams never have any.
type deadStore struct {
	dir    string
	ofSink bool

	mu      sync.Mutex
	journal *journal.Journal
}

func (d *deadStore) openIfPresent() error {
	if _, err := os.Stat(d.dir); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	_, err := d.open()
	return err
}

func (d *deadStore) open() (_ *journal.Journal, err error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.journal == nil {
		// The disk's reserve is there so that these can still be written.
		d.journal, err = journal.Open(d.dir, journal.Config{MaxSize: maxDeadBytes, Retain: 1, Reserve: -1})
	}
	return d.journal, err
}

func (d *deadStore) opened() *journal.Journal {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.journal
}

func (d *deadStore) Append(ctx context.Context, batch weir.Batch) (weir.Receipt, error) {
	j, err := d.open()
	if err != nil {
		return weir.Receipt{}, err
	}
	if d.ofSink && batch.Producer != "" {
		// Once its letter has gone, a replayed event that is rejected needs a new one.
		batch.Producer = fmt.Sprint(d.stats().position, " ", batch.Producer)
	}
	return j.Append(ctx, batch)
}

type deadStats struct {
	ever, held, purged uint64
	duplicates         uint64 // as they turned out to be when retried
	position           uint64 // of the first letter held
	size               int64
}

func (d *deadStore) stats() deadStats {
	j := d.opened()
	if j == nil {
		return deadStats{}
	}
	stats := j.Stats()
	operator := stats.Readers[operatorReader]
	return deadStats{
		ever: stats.Next, held: stats.Next - operator.Position, purged: operator.Skipped, duplicates: operator.Duplicates,
		position: operator.Position, size: stats.Size,
	}
}

func (d *deadStore) letters() iter.Seq2[weir.Message, error] {
	if j := d.opened(); j != nil {
		return j.Messages(d.stats().position)
	}
	return weir.BatchOf().Messages
}

// operate calls use, if any letters are held, with a reader at the first of them.
func (d *deadStore) operate(use func(reader weir.Reader, end uint64) error) error {
	stats := d.stats()
	if stats.held == 0 {
		return nil
	}
	reader, err := d.opened().Reader(operatorReader)
	if err != nil {
		return err
	}
	defer reader.Close()
	return use(reader, stats.ever)
}

func (d *deadStore) close() error {
	if j := d.opened(); j != nil {
		return j.Close()
	}
	return nil
}

// A letterSource is the messages of the letters before end.
type letterSource struct {
	weir.Reader
	next, end uint64
}

func (s *letterSource) Fetch(ctx context.Context, limit weir.Size) (weir.Run, error) {
	if s.next >= s.end {
		return weir.Run{}, io.EOF
	}
	limit.Count = int(min(uint64(limit.Count), s.end-s.next))
	run, err := s.Reader.Fetch(ctx, limit)
	for i, m := range run.Messages {
		run.Messages[i], s.next = deliver.Unpack(m).Message, m.Offset+1
	}
	return run, err
}

// rejectedAgain keeps a retried letter's new letter from passing for the old one.
type rejectedAgain struct{ store *deadStore }

func (r rejectedAgain) Append(ctx context.Context, batch weir.Batch) (weir.Receipt, error) {
	batch.Producer = "again " + batch.Producer
	return r.store.Append(ctx, batch)
}
