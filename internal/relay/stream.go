package relay

import (
	"errors"
	"path/filepath"
	"sync/atomic"
	"time"

	"github.com/weirflow/weir/deliver"
	"github.com/weirflow/weir/internal/config"
	"github.com/weirflow/weir/journal"
	"github.com/weirflow/weir/limit"
)

// defaultSink is the name of the sink that a stream has if it is given none.
const defaultSink = "default"

// A stream is a journal, the sinks that read it and its dead letters.
type stream struct {
	name    string
	dir     string
	journal *journal.Journal
	sinks   map[string]*sink
	// dead has a store for each sink that ever rejected an event or still may,
	// and under "" the one for events rejected at intake.
	dead map[string]*deadStore

	refused atomic.Uint64
	rate    meter
	blocked string // as last logged
}

type sink struct {
	delivery *deliver.Delivery
	rate     meter
	state    string // as last logged
}

// newStream opens a stream's files and starts its deliveries.
func (r *Relay) newStream(name string) (_ *stream, err error) {
	cfg := r.cfg.Streams[name]
	s := &stream{name: name, dir: filepath.Join(r.streamsDir(), name), sinks: map[string]*sink{}, dead: map[string]*deadStore{}}
	if s.journal, err = journal.Open(filepath.Join(s.dir, "journal"), cfg.Buffer); err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			err = errors.Join(err, s.close())
		}
	}()

	sinks := cfg.Sinks
	if len(sinks) == 0 {
		sinks = map[string]config.Sink{defaultSink: {Type: config.SQLite}}
	}
	if err := s.openDeadStores(sinks); err != nil {
		return nil, err
	}
	for sinkName, sinkConfig := range sinks {
		if s.sinks[sinkName], err = r.newSink(s, sinkName, sinkConfig, len(cfg.Sinks) == 0); err != nil {
			return nil, err
		}
	}
	if err := r.reviewFormerSinks(s); err != nil {
		return nil, err
	}
	r.observe(s) // Rates count from here.
	for sinkName, sink := range s.sinks {
		r.deliveries.Go(func() {
			if err := sink.delivery.Run(r.delivering); err != nil {
				r.log.Error("delivery stopped", "stream", name, "sink", sinkName, "error", err)
			}
		})
	}
	return s, nil
}

func (r *Relay) newSink(s *stream, name string, cfg config.Sink, pooled bool) (*sink, error) {
	destination, err := r.sinks.open(s.name, cfg)
	if err != nil {
		return nil, err
	}
	reader, err := s.journal.Reader(name)
	if err != nil {
		return nil, err
	}
	source, window := r.memory.allot(reader, pooled)
	delivery, err := deliver.New(source, destination, deliver.Config{
		Window: window, Backoff: limit.Backoff{Max: 2 * time.Second}, Grace: 2 * time.Second, DeadLetters: s.dead[name], Name: name,
	})
	return &sink{delivery: delivery, state: string(deliver.OK)}, err
}

// reviewFormerSinks lets go of sinks that have left the config with nothing
// owed to them. One with a backlog keeps it until an operator says otherwise.
func (r *Relay) reviewFormerSinks(s *stream) error {
	for name, reader := range s.journal.Stats().Readers {
		switch {
		case s.sinks[name] != nil:
		case reader.Backlog > 0:
			r.log.Warn("sink is "+formerSinkAdvice(s.name, name), "stream", s.name, "sink", name, "backlog", reader.Backlog)
		default:
			r.log.Info("forgetting a sink that left the config with no backlog", "stream", s.name, "sink", name)
			if err := s.journal.Forget(name); err != nil {
				return err
			}
		}
	}
	return nil
}

func formerSinkAdvice(stream, sink string) string {
	return "no longer in the config, and its backlog is kept: put it back, or run: weir sink forget " + stream + " " + sink
}

func (s *stream) close() error {
	err := s.journal.Close()
	for _, store := range s.dead {
		err = errors.Join(err, store.close())
	}
	return err
}
