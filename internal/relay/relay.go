// Package relay puts Weir's library together as a server: HTTP in front of a
// journal for each stream, and a delivery for each of its sinks.
package relay

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"net"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/weirflow/weir/deliver"
	"github.com/weirflow/weir/internal/api"
	"github.com/weirflow/weir/internal/config"
	"github.com/weirflow/weir/internal/disk"
	"github.com/weirflow/weir/internal/ingest"
)

const (
	maxUnconfigured = 256
	// drainTime is how long healthy sinks get to catch up when the relay stops.
	drainTime = 2 * time.Second
)

var errTooManyStreams = fmt.Errorf("the relay has reached its limit of %d unconfigured streams: use one of them, or name this one in the config", maxUnconfigured)

// A Relay is an open data directory and a bound address.
type Relay struct {
	cfg      config.Config
	log      *slog.Logger
	lock     io.Closer
	listener *listener
	intake   *ingest.Intake
	memory   deliveryMemory
	sinks    *destinations

	delivering     context.Context
	stopDelivering context.CancelFunc
	listings       chan struct{} // a slot for each listing that may run at once

	opening sync.Mutex // one stream is opened at a time; taken before mu
	mu      sync.RWMutex
	streams map[string]*stream
	broken  map[string]error // streams that exist and could not be opened
}

// Check finds what is wrong with a config, without touching any destination.
func Check(cfg config.Config) error {
	sinks := newDestinations(cfg.Data, io.Discard)
	err := cfg.CheckListen()
	for _, name := range slices.Sorted(maps.Keys(cfg.Streams)) {
		stream := cfg.Streams[name]
		for _, sinkName := range slices.Sorted(maps.Keys(stream.Sinks)) {
			if _, problem := sinks.open(name, stream.ID, stream.Sinks[sinkName]); problem != nil {
				err = errors.Join(err, fmt.Errorf("sink %s of stream %s: %w", sinkName, name, problem))
			}
		}
	}
	return errors.Join(err, sinks.close())
}

// Open recovers the data directory, starts delivering and binds the address.
// The caller must then call [Relay.Run].
func Open(cfg config.Config, stdout io.Writer, log *slog.Logger) (_ *Relay, err error) {
	if err := Check(cfg); err != nil {
		return nil, err
	}
	if cfg.Data, err = filepath.Abs(cfg.Data); err != nil {
		return nil, err
	}
	r := &Relay{
		cfg: cfg, log: log, memory: newDeliveryMemory(cfg), sinks: newDestinations(cfg.Data, stdout),
		streams: map[string]*stream{}, broken: map[string]error{}, listings: make(chan struct{}, maxListings),
	}
	if err := disk.MakeDir(disk.OS, r.streamsDir()); err != nil {
		return nil, err
	}
	if r.lock, err = disk.OS.Lock(filepath.Join(cfg.Data, "lock")); err != nil {
		return nil, fmt.Errorf("data directory %s: %w", cfg.Data, err)
	}
	defer func() {
		if err != nil {
			r.lock.Close()
		}
	}()
	if r.intake, err = ingest.New(filepath.Join(cfg.Data, "spool"), cfg.Memory-r.memory.total); err != nil {
		return nil, err
	}
	stored, err := disk.OS.List(r.streamsDir())
	if err != nil {
		return nil, err
	}
	if r.listener, err = listen(cfg.Listen); err != nil {
		return nil, err
	}

	r.delivering, r.stopDelivering = context.WithCancel(context.Background())
	names := slices.AppendSeq(stored, maps.Keys(cfg.Streams))
	slices.Sort(names)
	for _, name := range slices.Compact(names) {
		if api.CheckName("stream", name) == nil {
			_, _ = r.openStream(name) // One that is broken must not keep the others from running.
		}
	}
	return r, nil
}

func (r *Relay) streamsDir() string { return filepath.Join(r.cfg.Data, "streams") }

// Addr returns the address that the relay listens on.
func (r *Relay) Addr() net.Addr { return r.listener.Addr() }

// Run serves until ctx ends. It then stops intake, finishes the requests and
// writes that are under way, and closes everything.
func (r *Relay) Run(ctx context.Context) error {
	ctx, stop := context.WithCancel(ctx)
	var watcher sync.WaitGroup
	watcher.Go(func() { r.watch(ctx) })
	r.log.Info("listening", "url", "http://"+r.Addr().String(), "data", r.cfg.Data)
	err := r.serve(ctx)
	stop()
	watcher.Wait()

	for _, s := range r.openStreams() {
		s.stopSources()
	}
	for deadline := time.Now().Add(drainTime); r.catchingUp() && time.Now().Before(deadline); {
		time.Sleep(10 * time.Millisecond)
	}
	r.stopDelivering()
	for _, s := range r.openStreams() {
		err = errors.Join(err, s.close())
	}
	r.log.Info("stopped")
	return errors.Join(err, r.sinks.close(), r.lock.Close())
}

func (r *Relay) catchingUp() bool {
	for _, s := range r.openStreams() {
		for _, sink := range s.status().Sinks {
			if sink.Backlog > 0 && sink.State == string(deliver.OK) {
				return true
			}
		}
	}
	return false
}

func (r *Relay) openStreams() []*stream {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return slices.Collect(maps.Values(r.streams))
}

// findStream returns the stream if it is open, and an error if it could not be made.
func (r *Relay) findStream(name string) (*stream, error) {
	r.mu.RLock()
	defer r.mu.RUnlock()
	if s := r.streams[name]; s != nil {
		return s, nil
	}
	if err := api.CheckName("stream", name); err != nil {
		return nil, err
	}
	// Every configured stream is open or broken.
	if r.broken[name] == nil && len(r.streams)+len(r.broken)-len(r.cfg.Streams) >= maxUnconfigured {
		return nil, errTooManyStreams
	}
	return nil, nil
}

// streamFor returns a stream, creating it on first use.
func (r *Relay) streamFor(name string) (*stream, error) {
	r.opening.Lock()
	defer r.opening.Unlock()
	if s, err := r.findStream(name); s != nil || err != nil {
		return s, err
	}
	return r.openStream(name)
}

func (r *Relay) openStream(name string) (*stream, error) {
	s, err := r.newStream(name)
	r.mu.Lock()
	defer r.mu.Unlock()
	if err != nil {
		if r.broken[name] == nil {
			r.log.Error("cannot open stream", "stream", name, "error", err)
		}
		r.broken[name] = err
		return nil, err
	}
	delete(r.broken, name)
	r.streams[name] = s
	return s, nil
}
