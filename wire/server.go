package wire

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/limit"
	"github.com/weirflow/weir/link"
)

var errShuttingDown = weir.Busy(0, errors.New("the server is shutting down"))

// A Server serves streams. It is safe for concurrent use.
type Server struct {
	cfg    ServerConfig
	memory *memory
	spares spares

	producers, subscriptions, wide *places
	connections                    atomic.Int64
	refused, denied                atomic.Uint64
	feeds, listeners               sync.Map // their keys are those that are running
}

// NewServer returns a server that is not yet listening.
func NewServer(cfg ServerConfig) (*Server, error) {
	if err := cfg.complete(); err != nil {
		return nil, fmt.Errorf("wire: %w", err)
	}
	return &Server{
		cfg: cfg, memory: newMemory(cfg.MaxBytes - cfg.linkShare()),
		producers:     newPlaces(cfg.MaxProducers, "producers"),
		wide:          newPlaces(maxWide, "wide buffers"),
		subscriptions: newPlaces(cfg.MaxSubscriptions, "subscriptions"),
	}, nil
}

// Serve serves a listener until ctx ends, and closes it. The listener should be a
// plain one: admission and TLS are added here.
//
// It then lets the appends that have begun finish and be acknowledged, refuses the
// rest as busy, asks the clients to go, and after [ServerConfig.Grace] cuts off those
// that remain. It returns nil once it has no call in progress.
func (s *Server) Serve(ctx context.Context, listener net.Listener) error {
	defer listener.Close()
	if tcp, ok := listener.Addr().(*net.TCPAddr); ok && !tcp.IP.IsLoopback() && !s.cfg.authenticates() {
		return fmt.Errorf("wire: %v is beyond loopback, and the server has no token", tcp)
	}
	out, closeLink := linkFor(s.cfg.Link, s.cfg.linkShare())
	admitted, err := out.Admit(listener, s.cfg.Admission)
	if err != nil {
		return errors.Join(fmt.Errorf("wire: %w", err), closeLink())
	}
	s.listeners.Store(admitted, nil)
	defer s.listeners.Delete(admitted)
	serving, stop := context.WithCancel(ctx)
	alive, kill := context.WithCancel(context.WithoutCancel(ctx))
	defer kill()
	var sessions sync.WaitGroup
	err = s.accept(serving, admitted, func(socket net.Conn) {
		sessions.Go(func() { s.serve(serving, alive, out, socket) })
	})
	stop()
	defer time.AfterFunc(s.cfg.Grace, kill).Stop()
	sessions.Wait()
	return errors.Join(err, closeLink())
}

func (s *Server) accept(ctx context.Context, listener net.Listener, serve func(net.Conn)) error {
	defer listener.Close()
	defer context.AfterFunc(ctx, func() { listener.Close() })()
	backoff := limit.Backoff{Initial: 5 * time.Millisecond, Max: time.Second}
	for failures := 0; ctx.Err() == nil; {
		switch socket, err := listener.Accept(); {
		case err == nil:
			failures = 0
			serve(socket)
		case ctx.Err() != nil:
		case errors.Is(err, net.ErrClosed):
			return fmt.Errorf("wire: %w", err)
		default: // Such as a lack of file descriptors, which passes.
			s.report(listener.Addr(), err)
			failures++
			_ = backoff.Wait(ctx, failures, err)
		}
	}
	return nil
}

// serve has a connection finish when serving ends, and cuts it off when alive does.
func (s *Server) serve(serving, alive context.Context, out *link.Link, socket net.Conn) {
	s.connections.Add(1)
	defer s.connections.Add(-1)
	plain := socket
	defer context.AfterFunc(alive, func() { plain.Close() })()
	if s.cfg.TLS != nil {
		socket = link.ConnOf(socket).ServeTLS(s.cfg.TLS)
	}
	c, err := newConn(socket, out)
	if err == nil {
		err = newSession(s, c).run(serving, alive)
	}
	if err != nil && serving.Err() == nil {
		s.report(socket.RemoteAddr(), err)
	}
}

func (s *Server) report(addr net.Addr, err error) {
	if s.cfg.OnError != nil {
		s.cfg.OnError(fmt.Errorf("wire %v: %w", addr, err))
	}
}

func (s *Server) holder(stream string, outbound bool) holder {
	h := holder{stream: stream, outbound: outbound}
	if s.cfg.Priority != nil {
		h.priority = s.cfg.Priority(stream)
	}
	return h
}

// largest is the size of the largest batch, which fits at any priority.
func (s *Server) largest() int { return min(s.memory.largest()-batchOverhead, maxWhole) }

// ServerStats is a snapshot of a [Server].
type ServerStats struct {
	Connections, Producers, Subscriptions int
	// HeldBytes is the part of [ServerConfig.MaxBytes] in use, apart from the link's.
	HeldBytes int
	// Refused counts the busy answers, and Denied the wrong tokens.
	Refused, Denied uint64
	// Crowded says that a client is waiting for a connection, since all are taken.
	Crowded bool
}

// Stats returns a snapshot.
func (s *Server) Stats() ServerStats {
	stats := ServerStats{
		Connections: int(s.connections.Load()), Producers: s.producers.inUse(), Subscriptions: s.subscriptions.inUse(),
		HeldBytes: s.memory.inUse(), Refused: s.refused.Load(), Denied: s.denied.Load(),
	}
	for listener := range s.listeners.Range {
		stats.Crowded = stats.Crowded || listener.(*link.Listener).Crowded()
	}
	return stats
}
