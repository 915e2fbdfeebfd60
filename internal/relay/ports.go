package relay

import (
	"context"
	"errors"
	"fmt"
	"net"
	"path/filepath"
	"reflect"
	"slices"
	"sync"
	"time"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/connect/syslog"
	"github.com/weirflow/weir/deliver"
	"github.com/weirflow/weir/internal/config"
)

// A port is a source that senders connect to. It belongs to the relay and finds its
// stream by name for each write, so its connections outlast a reload.
type port struct {
	portName
	relay    *Relay
	cfg      config.Source
	source   *syslog.Source
	delivery *deliver.Delivery

	// These are set once it listens.
	stopServing, stopDelivering context.CancelFunc
	running                     sync.WaitGroup
}

type portName struct{ stream, name string }

func (n portName) String() string { return "source " + n.name + " of stream " + n.stream }

// ports are those that listen, and those that a stream has asked for since.
type ports struct {
	// updating is held to start or close any, and is taken before the relay's opening.
	updating sync.Mutex
	closed   bool

	mu  sync.Mutex
	all []*port
	// bound has the listeners that checkFree has made, by address, until ports take them.
	bound map[string]net.Listener
}

func (ps *ports) list() []*port {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	return slices.Clone(ps.all)
}

func portsOf(streams map[string]config.Stream) map[portName]config.Source {
	wanted := map[portName]config.Source{}
	for stream, cfg := range streams {
		for name, source := range cfg.Sources {
			if source.Listen != "" {
				wanted[portName{stream, name}] = source
			}
		}
	}
	return wanted
}

// checkFree binds the addresses that are new, so that a config can be refused before it has
// any effect. They stay bound for updatePorts, since a sender may connect and write at once.
func (ps *ports) checkFree(streams map[string]config.Stream) error {
	number := func(cfg config.Source) string {
		_, number, _ := net.SplitHostPort(cfg.Listen)
		return number
	}
	bound := map[string]net.Listener{}
	for name, cfg := range portsOf(streams) {
		if !slices.ContainsFunc(ps.list(), func(p *port) bool { return number(p.cfg) == number(cfg) }) {
			listener, err := net.Listen("tcp", cfg.Listen)
			if err != nil {
				for _, listener := range bound {
					listener.Close()
				}
				return fmt.Errorf("%s: %w", name, err)
			}
			bound[cfg.Listen] = listener
		}
	}
	ps.mu.Lock()
	defer ps.mu.Unlock()
	ps.bound = bound
	return nil
}

// bind returns the listener that checkFree made for an address, or else a new one.
func (ps *ports) bind(address string) (net.Listener, error) {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	if listener, ok := ps.bound[address]; ok {
		delete(ps.bound, address)
		return listener, nil
	}
	return net.Listen("tcp", address)
}

func (ps *ports) unbind() {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	for _, listener := range ps.bound {
		listener.Close()
	}
	ps.bound = nil
}

// port returns the one that has those settings, and makes it if there is none. It needs opening.
func (r *Relay) port(name portName, cfg config.Source) (_ *port, err error) {
	r.ports.mu.Lock()
	defer r.ports.mu.Unlock()
	for _, p := range r.ports.all {
		if p.portName == name && reflect.DeepEqual(p.cfg, cfg) {
			return p, nil
		}
	}
	p, settings := &port{portName: name, relay: r, cfg: cfg}, cfg.Syslog
	settings.Dir, settings.TLS = filepath.Join(r.streamsDir(), name.stream, "sources", name.name), r.listenerTLS()
	settings.MaxBytes, settings.MaxConns, settings.MaxPerAddr = r.memory.readAhead(), r.placesFor(r.configured), r.cfg.Admission.MaxPerAddr
	if p.source, err = syslog.New(settings); err != nil {
		return nil, err
	}
	if p.delivery, err = feed(p.source, p.take, portRejects{p}, r.memory.window()); err != nil {
		return nil, err
	}
	r.ports.all = append(r.ports.all, p)
	return p, nil
}

// updatePorts makes those that listen the ones in the config, even of a stream that is broken.
func (r *Relay) updatePorts() (err error) {
	r.ports.updating.Lock()
	defer r.ports.updating.Unlock()
	defer r.ports.unbind()
	if r.ports.closed {
		return nil
	}
	wanted := map[*port]bool{}
	r.opening.Lock()
	for name, cfg := range portsOf(r.configured) {
		if p, failed := r.port(name, cfg); failed != nil {
			err = errors.Join(err, failed)
		} else {
			wanted[p] = true
		}
	}
	r.opening.Unlock()
	r.ports.keepOnly(wanted)
	for p := range wanted {
		if failed := p.listen(); failed != nil {
			err = errors.Join(err, fmt.Errorf("%s is not listening: %w", p.portName, failed))
		}
	}
	return err
}

func (r *Relay) closePorts() {
	r.ports.updating.Lock()
	defer r.ports.updating.Unlock()
	r.ports.closed = true
	r.ports.keepOnly(nil)
}

func (ps *ports) keepOnly(wanted map[*port]bool) {
	var closing sync.WaitGroup
	ps.mu.Lock()
	ps.all = slices.DeleteFunc(ps.all, func(p *port) bool {
		if !wanted[p] {
			closing.Go(p.close)
		}
		return !wanted[p]
	})
	ps.mu.Unlock()
	closing.Wait()
}

func (p *port) listen() error {
	if p.stopServing != nil {
		return nil
	}
	listener, err := p.relay.ports.bind(p.cfg.Listen)
	if err != nil {
		return err
	}
	p.relay.log.Info("listening for "+string(p.cfg.Type), "address", listener.Addr(), "stream", p.stream)
	var serving, delivering context.Context
	serving, p.stopServing = context.WithCancel(context.Background())
	delivering, p.stopDelivering = context.WithCancel(context.Background())
	p.running.Go(func() { p.logError("not listening", p.source.Serve(serving, listener)) })
	p.running.Go(func() { p.logError("delivery stopped", p.delivery.Run(delivering)) })
	return nil
}

// close gives the stream a moment to take what has been sent. The source saves the rest.
func (p *port) close() {
	if p.stopServing != nil {
		p.stopServing()
		defer p.stopDelivering()
		defer time.AfterFunc(drainTime, p.stopDelivering).Stop()
		p.running.Wait()
	}
	p.logError("messages may be lost", p.source.Close())
}

func (p *port) logError(what string, err error) {
	if err != nil {
		p.relay.log.Error(what, "stream", p.stream, "source", p.name, "error", err)
	}
}

func (p *port) take(ctx context.Context, msgs []weir.Message) error {
	s, err := p.relay.use(p.stream)
	if err != nil {
		return err
	}
	defer s.release()
	// A reload waits for this write, which under pushback is nearly always waiting for room.
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(s.life, func() { time.AfterFunc(patience, cancel) })()
	return s.take(ctx, msgs)
}

// portRejects are the dead letters of a port's stream.
type portRejects struct{ *port }

func (p portRejects) Append(ctx context.Context, batch weir.Batch) (weir.Receipt, error) {
	s, err := p.relay.use(p.stream)
	if err != nil {
		return weir.Receipt{}, err
	}
	defer s.release()
	return s.rejected.Append(ctx, batch)
}
