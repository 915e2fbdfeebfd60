package relay

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"iter"
	"os"
	"path/filepath"
	"sync"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/journal"
)

const (
	// maxDeadBytes bounds each store of dead letters. A full one pushes back.
	maxDeadBytes = 1 << 30
	// operatorReader has committed the letters that were retried, and sought past
	// those that were purged. Its backlog is the letters still held.
	operatorReader = "operator"
)

// A localDead is a journal of dead letters that is created with the first one,
// since most streams never have any.
type localDead struct {
	dir    string
	ofSink bool

	mu      sync.Mutex
	journal *journal.Journal
}

func (b *localBuffer) deadLetters(sink string) (_ deadStore, err error) {
	d := &localDead{dir: filepath.Join(b.dir, "sinks", sink, "dead"), ofSink: true}
	var store deadStore = d
	if sink == "" {
		d.dir, d.ofSink, store = filepath.Join(b.dir, "rejected"), false, localRejects{d, b}
	}
	b.dead[sink] = d
	if _, missing := os.Stat(d.dir); !errors.Is(missing, fs.ErrNotExist) {
		_, err = d.open()
	}
	return store, err
}

func (d *localDead) open() (_ *journal.Journal, err error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.journal == nil {
		// The disk's reserve is there so that these can still be written.
		d.journal, err = journal.Open(d.dir, journal.Config{MaxBytes: maxDeadBytes, Retain: 1, Reserve: -1})
	}
	return d.journal, err
}

func (d *localDead) opened() *journal.Journal {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.journal
}

func (d *localDead) Append(ctx context.Context, batch weir.Batch) (weir.Receipt, error) {
	j, err := d.open()
	if err != nil {
		return weir.Receipt{}, err
	}
	if d.ofSink && batch.Scope != "" {
		// A replayed event that is rejected gets a new letter, once its old one has gone.
		batch.Scope = fmt.Sprint(d.stats().position, " ", batch.Scope)
	}
	return j.Append(ctx, batch)
}

type deadStats struct {
	ever, held, purged uint64
	duplicates         uint64 // as they turned out to be when retried
	position           uint64 // of the first letter held
	size               int64
}

func (d *localDead) stats() deadStats {
	j := d.opened()
	if j == nil {
		return deadStats{}
	}
	stats := j.Stats()
	operator, operated := stats.Readers[operatorReader]
	held := j.Count(operator.Position, stats.Next)
	if !operated {
		operator.Skipped = stats.Next - held // Given up by a repair.
	}
	return deadStats{
		ever: stats.Next, held: held, purged: operator.Skipped, duplicates: operator.Duplicates,
		position: operator.Position, size: stats.Size,
	}
}

func (d *localDead) All(context.Context) iter.Seq2[weir.Message, error] {
	if j := d.opened(); j != nil {
		return j.Messages(d.stats().position)
	}
	return weir.BatchOf().Messages
}

func (d *localDead) Take(ctx context.Context, use func(weir.Source) error) error {
	return d.operate(func(reader weir.Reader, stats deadStats) error {
		// The source ends by counting, so the reader must not leave out what an
		// interrupted retry got done beyond its position.
		if err := reader.SeekOffset(ctx, 0, stats.position); err != nil {
			return err
		}
		return use(&sourceUntil{Reader: reader, left: stats.held})
	})
}

func (d *localDead) Purge(ctx context.Context) (purged uint64, err error) {
	err = d.operate(func(reader weir.Reader, stats deadStats) error {
		purged = stats.held
		return reader.SeekOffset(ctx, 0, stats.ever)
	})
	return purged, err
}

// operate calls use, if any letters are held, with a reader and where they are.
func (d *localDead) operate(use func(weir.Reader, deadStats) error) error {
	stats := d.stats()
	if stats.held == 0 {
		return nil
	}
	reader, err := d.opened().Reader(operatorReader)
	if err != nil {
		return err
	}
	defer reader.Close()
	return use(reader, stats)
}

func (d *localDead) close() error {
	if j := d.opened(); j != nil {
		return j.Close()
	}
	return nil
}

// A sourceUntil ends after so many messages.
type sourceUntil struct {
	weir.Reader
	left uint64
}

func (s *sourceUntil) Fetch(ctx context.Context, limit weir.Size) (weir.Run, error) {
	if s.left == 0 {
		return weir.Run{}, io.EOF
	}
	limit.Count = int(min(uint64(limit.Count), s.left))
	run, err := s.Reader.Fetch(ctx, limit)
	s.left -= uint64(len(run.Messages))
	return run, err
}
