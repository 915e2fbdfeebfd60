package relay

import (
	"context"
	"errors"
	"maps"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/weirflow/weir/deliver"
	"github.com/weirflow/weir/internal/config"
)

// defaultSink is the name of the sink that a stream has if it is given none.
const defaultSink = "default"

// A stream is a buffer, the sources that feed it, the sinks that read it and the
// events that it rejected.
type stream struct {
	name     string
	dir      string
	buffer   buffer
	sources  map[string]*source
	sinks    map[string]*sink // those in the config, and former ones that left something
	rejected deadStore

	// life ends as the stream begins to close, and inUse then waits for its users.
	life  context.Context
	inUse sync.RWMutex

	stopSources, stop context.CancelFunc
	running           sync.WaitGroup
	operating         sync.Mutex // one operator's command at a time

	refused atomic.Uint64
	rate    meter
	waiting meter  // bytes, in the buffer or parked
	blocked string // as last logged

	unblockedAt atomic.Int64 // when it was last seen to take events, by [clock]
}

// newStream opens a stream's buffer and starts its deliveries.
func (r *Relay) newStream(name string) (_ *stream, err error) {
	cfg := r.configured[name]
	s := &stream{name: name, dir: filepath.Join(r.streamsDir(), name), sources: map[string]*source{}, sinks: map[string]*sink{}}
	if cfg.Shared == nil {
		s.buffer, err = openLocal(s.dir, cfg)
	} else if err = checkNothingLeft(s.dir, cfg); err == nil {
		s.buffer, err = openShared(name, cfg, r.memory)
	}
	if err != nil {
		return nil, err
	}
	if err = r.assemble(s, cfg); err == nil {
		r.observe(s) // Rates count from here.
	}
	// Even a delivery that is not wanted is run, since that is what closes its files.
	r.start(s, err == nil)
	if err != nil {
		return nil, errors.Join(err, s.close())
	}
	return s, nil
}

func (r *Relay) assemble(s *stream, cfg config.Stream) (err error) {
	if s.rejected, err = s.buffer.deadLetters(""); err != nil {
		return err
	}
	configured := sinksOf(cfg)
	names, err := s.buffer.knownSinks()
	if err != nil {
		return err
	}
	for _, name := range slices.AppendSeq(names, maps.Keys(configured)) {
		if s.sinks[name] != nil {
			continue
		}
		if s.sinks[name], err = newSink(s, name); err != nil {
			return err
		}
		if sinkConfig, ok := configured[name]; ok {
			if err := r.connect(s, s.sinks[name], cfg, sinkConfig); err != nil {
				return err
			}
		}
	}
	// Only now that the new sinks hold what is retained may the old ones let go of it.
	if err := s.buffer.reviewFormerSinks(s, r.log); err != nil {
		return err
	}
	for name := range cfg.Sources {
		if cfg.Sources[name].Listen != "" {
			p, err := r.port(portName{s.name, name}, cfg.Sources[name])
			if err != nil {
				return err
			}
			s.sources[name] = &source{from: origin{source: p.source, port: p}, delivery: p.delivery, state: string(deliver.OK)}
			continue
		}
		from, err := openOrigin(cfg.Sources[name], filepath.Join(s.dir, "sources", name), keyColumns(cfg), r.memory, s.buffer.hasRoom, s.rejected)
		if err != nil {
			return err
		}
		f, err := newSource(s, from, r.memory.window())
		if err != nil {
			return errors.Join(err, from.source.Close())
		}
		s.sources[name] = f
	}
	return nil
}

func sinksOf(cfg config.Stream) map[string]config.Sink {
	if len(cfg.Sinks) == 0 {
		return map[string]config.Sink{defaultSink: config.DefaultSink()}
	}
	return cfg.Sinks
}

func (r *Relay) start(s *stream, wanted bool) {
	var receiving context.Context
	s.life, s.stop = context.WithCancel(r.delivering)
	receiving, s.stopSources = context.WithCancel(s.life)
	if !wanted {
		s.stop()
	}
	run := func(ctx context.Context, kind, name string, job func(context.Context) error) {
		s.running.Go(func() {
			if err := job(ctx); err != nil {
				r.log.Error("delivery stopped", "stream", s.name, kind, name, "error", err)
			}
		})
	}
	for name, k := range s.sinks {
		run(s.life, "sink", name, k.run)
		if wanted && k.invalidator != nil {
			run(s.life, "sink", name, k.invalidator.run)
		}
	}
	for name, f := range s.sources {
		if f.from.port == nil {
			run(receiving, "source", name, f.run)
		}
	}
}

// hold keeps the stream open until release, unless it has begun to close.
func (s *stream) hold() (open bool) { return s.inUse.TryRLock() }
func (s *stream) release()          { s.inUse.RUnlock() }

func (s *stream) close() error {
	s.stop()
	s.inUse.Lock() // For good.
	s.running.Wait()
	err := s.buffer.Close()
	for _, k := range s.sinks {
		err = errors.Join(err, k.close())
	}
	return err
}
