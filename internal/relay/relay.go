// Package relay puts Weir's library together as a server: listeners in front of a
// buffer for each stream, and a delivery for each of its sources and sinks.
package relay

import (
	"cmp"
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

	"golang.org/x/sync/errgroup"

	"github.com/weirflow/weir/deliver"
	"github.com/weirflow/weir/internal/api"
	"github.com/weirflow/weir/internal/config"
	"github.com/weirflow/weir/internal/disk"
	"github.com/weirflow/weir/internal/ingest"
	"github.com/weirflow/weir/link"
)

const (
	maxUnconfigured = 256
	// linkBudget is what may wait for the link, on all connections together.
	linkBudget = 1 << 20
	// drainTime is how long healthy sinks get to catch up when the relay stops.
	drainTime = 2 * time.Second
)

var errTooManyStreams = fmt.Errorf("the relay has reached its limit of %d unconfigured streams: use one of them, or name this one in the config", maxUnconfigured)

// A Relay is an open data directory and a bound address.
type Relay struct {
	cfg      config.Config
	log      *slog.Logger
	lock     io.Closer
	link     *link.Link
	listener *listener
	wire     *wireServer // nil unless it is in the config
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
		cfg: cfg, log: log, memory: newDeliveryMemory(cfg),
		streams: map[string]*stream{}, broken: map[string]error{}, listings: make(chan struct{}, maxListings),
	}
	if r.link, err = link.New(link.Config{Rate: cfg.LinkRate, Budget: linkBudget, OnEvict: r.noteEviction}); err != nil {
		return nil, err
	}
	r.sinks = newDestinations(cfg.Data, stdout, r.link)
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
	if r.intake, err = ingest.New(filepath.Join(cfg.Data, "spool"), cfg.Memory-r.memory.total-wireShare(cfg)); err != nil {
		return nil, err
	}
	stored, err := disk.OS.List(r.streamsDir())
	if err != nil {
		return nil, err
	}
	admission := cfg.Admission
	admission.MaxConns, admission.Pressure = cmp.Or(admission.MaxConns, maxConnections), r.intake.Short
	if r.listener, err = listen(cfg.Listen, r.link, admission); err != nil {
		return nil, err
	}
	if r.wire, err = r.listenWire(admission); err != nil {
		return nil, errors.Join(err, r.listener.Close())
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

// URL returns where the relay answers HTTP.
func (r *Relay) URL() string {
	if r.cfg.TLS != nil {
		return "https://" + r.Addr().String()
	}
	return "http://" + r.Addr().String()
}

func (r *Relay) noteEviction(stalled *link.StalledError) {
	r.log.Warn("closed the connection of a reader that had stopped", "address", stalled.Addr, "for", stalled.For)
}

// Run serves until ctx ends. It then stops intake, finishes the requests and
// writes that are under way, and closes everything.
func (r *Relay) Run(ctx context.Context) error {
	ctx, stop := context.WithCancel(ctx)
	var watcher sync.WaitGroup
	watcher.Go(func() { r.watch(ctx) })
	r.log.Info("listening", "url", r.URL(), "data", r.cfg.Data)
	servers, serving := errgroup.WithContext(ctx)
	servers.Go(func() error { return r.serve(serving) })
	if r.wire != nil {
		r.log.Info("listening for the wire protocol", "address", r.wire.listener.Addr())
		servers.Go(func() error { return r.wire.serve(serving) })
	}
	err := servers.Wait()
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
	if s, err := r.findStream(name); s != nil || err != nil {
		return s, err
	}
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
