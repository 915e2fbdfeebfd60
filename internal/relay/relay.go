// Package relay puts Weir's library together as a server: listeners in front of a
// buffer for each stream, and a delivery for each of its sources and sinks.
package relay

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/weirflow/weir/deliver"
	"github.com/weirflow/weir/internal/await"
	"github.com/weirflow/weir/internal/config"
	"github.com/weirflow/weir/internal/disk"
	"github.com/weirflow/weir/internal/ingest"
	"github.com/weirflow/weir/link"
)

const (
	// linkBudget is what may wait for the link, on all connections together.
	linkBudget = 1 << 20
	// drainTime is how long healthy sinks get to catch up when the relay stops.
	drainTime = 2 * time.Second
)

// A Relay is an open data directory and a bound address.
type Relay struct {
	cfg          config.Config // as at the start, but for its streams
	certificates atomic.Pointer[tls.Config]
	tokens       tokens
	log          *slog.Logger
	stdout       io.Writer
	lock         io.Closer
	link         *link.Link
	listener     *listener
	wire         *wireServer    // nil unless it is in the config
	grpc         *link.Listener // nil unless it is in the config
	ports        ports
	intake       *ingest.Intake
	monitor      monitor

	delivering     context.Context
	stopDelivering context.CancelFunc
	listings       await.Turn // a slot for each listing that may run at once

	// opening is held to open or close streams, and is taken before mu.
	opening sync.Mutex
	memory  deliveryMemory
	sinks   *destinations

	// These change only under both locks.
	mu         sync.RWMutex
	configured map[string]config.Stream
	streams    map[string]*stream
	broken     map[string]error // streams that exist and could not be opened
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
		cfg: cfg, tokens: newTokens(cfg), log: log, stdout: stdout,
		streams: map[string]*stream{}, broken: map[string]error{}, listings: make(await.Turn, maxListings),
	}
	r.cfg.Streams = nil
	r.certificates.Store(cfg.TLS)
	if r.link, err = link.New(link.Config{Rate: cfg.LinkRate, MaxBytes: linkBudget, OnEvict: r.noteEviction}); err != nil {
		return nil, err
	}
	if err := disk.MakeDir(disk.OS, r.streamsDir()); err != nil {
		return nil, err
	}
	if r.lock, err = disk.OS.Lock(filepath.Join(cfg.Data, "lock")); err != nil {
		return nil, fmt.Errorf("data directory %s: %w", cfg.Data, err)
	}
	var bound []io.Closer
	defer func() {
		if err != nil {
			for _, listener := range bound {
				listener.Close()
			}
			r.link.Close()
			r.lock.Close()
		}
	}()
	if r.intake, err = ingest.Open(filepath.Join(cfg.Data, "spool"), cfg.Memory-deliveryShare(cfg.Memory)-wireShare(cfg)); err != nil {
		return nil, err
	}
	stored, err := disk.OS.List(r.streamsDir())
	if err != nil {
		return nil, err
	}
	admission := cfg.Admission
	admission.MaxConns, admission.Pressure = r.placesFor(cfg.Streams), r.intake.Short
	if r.listener, err = r.listenHTTP(admission); err != nil {
		return nil, err
	}
	bound = append(bound, r.listener)
	if r.wire, err = r.listenWire(admission); err != nil {
		return nil, err
	} else if r.wire != nil {
		bound = append(bound, r.wire.listener)
	}
	if cfg.OTLP.GRPC != "" {
		if r.grpc, err = r.listenGRPC(admission); err != nil {
			return nil, err
		}
		bound = append(bound, r.grpc)
	}
	if err := r.ports.checkFree(cfg.Streams); err != nil {
		return nil, err
	}

	r.delivering, r.stopDelivering = context.WithCancel(context.Background())
	r.openAll(cfg.Streams, stored)
	if err := r.updatePorts(); err != nil {
		r.closePorts()
		r.stopDelivering()
		return nil, errors.Join(err, r.closeAll())
	}
	return r, nil
}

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
	servers.Go(func() error { return r.serveHTTP(serving) })
	if r.wire != nil {
		r.log.Info("listening for the wire protocol", "address", r.wire.listener.Addr())
		servers.Go(func() error { return r.wire.Serve(serving, r.wire.listener) })
	}
	if r.grpc != nil {
		r.log.Info("listening for OTLP over gRPC", "address", r.grpc.Addr())
		servers.Go(func() error { return r.serveGRPC(serving) })
	}
	servers.Go(func() error {
		<-serving.Done()
		r.log.Info("stopping")
		r.closePorts()
		return nil
	})
	err := servers.Wait()
	stop()
	watcher.Wait()

	for _, s := range r.openStreams() {
		s.stopSources()
	}
	for deadline := time.Now().Add(drainTime); r.catchingUp() && time.Now().Before(deadline); {
		time.Sleep(10 * time.Millisecond)
	}
	r.opening.Lock()
	defer r.opening.Unlock()
	r.stopDelivering()
	err = errors.Join(err, r.closeAll(), r.link.Close(), r.lock.Close())
	r.log.Info("stopped")
	return err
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
