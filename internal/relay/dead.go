package relay

import (
	"context"
	"errors"
	"io/fs"
	"iter"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/internal/api"
	"github.com/weirflow/weir/internal/config"
	"github.com/weirflow/weir/internal/disk"
	"github.com/weirflow/weir/journal"
)

// maxDeadBytes bounds each store of dead letters. A full one pushes back.
const maxDeadBytes = 1 << 30

// A deadStore is a journal of dead letters that is created with the first one,
// since most streams never have any.
type deadStore struct {
	dir string

	mu      sync.Mutex
	journal *journal.Journal
}

func (s *stream) openDeadStores(sinks map[string]config.Sink) error {
	names, err := disk.OS.List(filepath.Join(s.dir, "dead"))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	s.dead[""] = &deadStore{dir: filepath.Join(s.dir, "rejected")}
	for _, name := range slices.AppendSeq(names, maps.Keys(sinks)) {
		if api.CheckName("sink", name) == nil {
			s.dead[name] = &deadStore{dir: filepath.Join(s.dir, "dead", name)}
		}
	}
	for _, store := range s.dead {
		if _, err := os.Stat(store.dir); errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if _, err := store.open(); err != nil {
			return err
		}
	}
	return nil
}

func (d *deadStore) open() (_ *journal.Journal, err error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.journal == nil {
		// The disk's reserve is there so that these can still be written.
		d.journal, err = journal.Open(d.dir, journal.Config{MaxSize: maxDeadBytes, Reserve: -1})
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
	return j.Append(ctx, batch)
}

// stats is zero for a store that is nil or was never used.
func (d *deadStore) stats() journal.Stats {
	if d == nil || d.opened() == nil {
		return journal.Stats{}
	}
	return d.opened().Stats()
}

func (d *deadStore) letters() iter.Seq2[weir.Message, error] {
	if j := d.opened(); j != nil {
		return j.Messages(0)
	}
	return weir.BatchOf().Messages
}

func (d *deadStore) close() error {
	if j := d.opened(); j != nil {
		return j.Close()
	}
	return nil
}
