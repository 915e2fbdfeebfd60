package relay

import (
	"context"
	"errors"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/weirflow/weir/deliver"
	"github.com/weirflow/weir/internal/api"
	"github.com/weirflow/weir/internal/config"
	"github.com/weirflow/weir/internal/disk"
	"github.com/weirflow/weir/journal"
)

// defaultSink is the name of the sink that a stream has if it is given none.
const defaultSink = "default"

// A stream is a journal, the sinks that read it and the events it rejected.
type stream struct {
	name     string
	dir      string
	journal  *journal.Journal
	sinks    map[string]*sink // those in the config, and former ones that left something
	rejected *deadStore

	stop       context.CancelFunc
	deliveries sync.WaitGroup
	oversized  sync.Mutex // guards the directory of rejected events that are too large
	operating  sync.Mutex // one operator's command at a time

	refused atomic.Uint64
	rate    meter
	blocked string // as last logged
}

// newStream opens a stream's files and starts its deliveries.
func (r *Relay) newStream(name string) (_ *stream, err error) {
	cfg := r.cfg.Streams[name]
	s := &stream{name: name, dir: filepath.Join(r.streamsDir(), name), sinks: map[string]*sink{}}
	if s.journal, err = journal.Open(filepath.Join(s.dir, "journal"), cfg.Buffer); err != nil {
		return nil, err
	}
	var running context.Context
	running, s.stop = context.WithCancel(r.delivering)
	defer func() {
		if err != nil {
			s.stop()
		} else {
			r.observe(s) // Rates count from here.
		}
		// Even a delivery that is not wanted is run, since that is what closes its files.
		for _, k := range s.sinks {
			s.deliveries.Go(func() {
				if err := k.run(running); err != nil {
					r.log.Error("delivery stopped", "stream", name, "sink", k.name, "error", err)
				}
			})
		}
		if err != nil {
			err = errors.Join(err, s.close())
		}
	}()

	s.rejected = &deadStore{dir: filepath.Join(s.dir, "rejected")}
	if err := s.rejected.openIfPresent(); err != nil {
		return nil, err
	}
	configured := cfg.Sinks
	if len(configured) == 0 {
		configured = map[string]config.Sink{defaultSink: {Type: config.SQLite}}
	}
	stored, err := disk.OS.List(filepath.Join(s.dir, "sinks"))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	for _, sinkName := range slices.Concat(stored, slices.Collect(maps.Keys(configured)), slices.Collect(maps.Keys(s.journal.Stats().Readers))) {
		if s.sinks[sinkName] != nil || api.CheckName("sink", sinkName) != nil {
			continue
		}
		k := newSink(s, sinkName)
		s.sinks[sinkName] = k
		if err := k.dead.openIfPresent(); err != nil {
			return nil, err
		}
		if sinkConfig, ok := configured[sinkName]; ok {
			if err := r.connect(s, k, cfg, sinkConfig); err != nil {
				return nil, err
			}
		}
	}
	// Only now that the new sinks hold what is retained may the old ones let go of it.
	return s, r.reviewFormerSinks(s)
}

// reviewFormerSinks lets go of sinks that have left the config with nothing
// owed to them. One with a backlog keeps it until an operator says otherwise.
func (r *Relay) reviewFormerSinks(s *stream) (err error) {
	for name, reader := range s.journal.Stats().Readers {
		k := s.sinks[name]
		if k == nil || k.delivery != nil {
			continue
		}
		if k.leftParked, err = deliver.CountParked(k.parkDir()); err != nil {
			return err
		}
		if backlog := reader.Backlog + uint64(k.leftParked); backlog > 0 {
			r.log.Warn("sink is "+formerSinkAdvice(s.name, name), "stream", s.name, "sink", name, "backlog", backlog)
			continue
		}
		r.log.Info("forgetting a sink that left the config with no backlog", "stream", s.name, "sink", name)
		if err := s.journal.Forget(name); err != nil {
			return err
		}
	}
	return nil
}

func formerSinkAdvice(stream, sink string) string {
	return "no longer in the config, and its backlog is kept: put it back, or run: weir sink forget " + stream + " " + sink
}

func (s *stream) close() error {
	s.stop()
	s.deliveries.Wait()
	err := errors.Join(s.journal.Close(), s.rejected.close())
	for _, k := range s.sinks {
		err = errors.Join(err, k.close())
	}
	return err
}
