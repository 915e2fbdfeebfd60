package wire

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/internal/await"
	"github.com/weirflow/weir/limit"
)

var errShuttingDown = weir.Busy(0, errors.New("the server is shutting down"))

// A Server serves streams. It is safe for concurrent use.
type Server struct {
	cfg    ServerConfig
	memory *memory
	jobs   group

	// serving ends when a shutdown begins, and alive when it has run out of time.
	serving, alive    context.Context
	stopServing, kill context.CancelFunc

	connections, subscriptions atomic.Int64
	refused, denied            atomic.Uint64
	feeds                      sync.Map // its keys are those that are running
}

// NewServer returns a server that is not yet listening.
func NewServer(cfg ServerConfig) (*Server, error) {
	if err := cfg.complete(); err != nil {
		return nil, fmt.Errorf("wire: %w", err)
	}
	s := &Server{cfg: cfg, memory: newMemory(cfg.Memory - cfg.linkShare())}
	s.alive, s.kill = context.WithCancel(context.Background())
	s.serving, s.stopServing = context.WithCancel(s.alive)
	return s, nil
}

// Serve serves a listener until [Server.Shutdown], and then returns nil. It closes
// the listener, which should be a plain one: admission and TLS are added here.
func (s *Server) Serve(listener net.Listener) error {
	defer listener.Close()
	if tcp, ok := listener.Addr().(*net.TCPAddr); ok && !tcp.IP.IsLoopback() && !s.cfg.authenticates() {
		return fmt.Errorf("wire: %v is beyond loopback, and the server has no token", tcp)
	}
	admitted, err := s.cfg.Link.Admit(listener, s.cfg.Admission)
	if err != nil {
		return fmt.Errorf("wire: %w", err)
	}
	result := make(chan error, 1)
	if !s.jobs.start(func() { result <- s.accept(admitted) }) {
		return nil
	}
	return <-result
}

func (s *Server) accept(listener net.Listener) error {
	defer listener.Close()
	defer context.AfterFunc(s.serving, func() { listener.Close() })()
	backoff := limit.Backoff{Initial: 5 * time.Millisecond, Max: time.Second}
	for failures := 0; s.serving.Err() == nil; {
		switch socket, err := listener.Accept(); {
		case err == nil:
			if failures = 0; !s.jobs.start(func() { s.serve(socket) }) {
				socket.Close()
			}
		case s.serving.Err() != nil:
		case errors.Is(err, net.ErrClosed):
			return fmt.Errorf("wire: %w", err)
		default: // Such as a lack of file descriptors, which passes.
			s.report(listener.Addr(), err)
			failures++
			_ = await.Sleep(s.serving, backoff.Delay(failures, err))
		}
	}
	return nil
}

func (s *Server) serve(socket net.Conn) {
	s.connections.Add(1)
	defer s.connections.Add(-1)
	plain := socket
	defer context.AfterFunc(s.alive, func() { plain.Close() })()
	if s.cfg.TLS != nil {
		socket = tls.Server(socket, s.cfg.TLS)
	}
	c, err := newConn(socket, s.cfg.Link)
	if err == nil {
		err = newSession(s, c).run()
	}
	if err != nil && s.serving.Err() == nil {
		s.report(socket.RemoteAddr(), err)
	}
}

func (s *Server) report(addr net.Addr, err error) {
	if s.cfg.OnError != nil {
		s.cfg.OnError(fmt.Errorf("wire %v: %w", addr, err))
	}
}

// Shutdown stops listening, lets the appends that have begun finish and be
// acknowledged, refuses the rest as busy, and asks the clients to go. If ctx ends
// first, it cuts off those that remain and returns the cause. Either way no call
// of the server's is in progress when it returns.
func (s *Server) Shutdown(ctx context.Context) error {
	s.stopServing()
	inTime := context.AfterFunc(ctx, s.kill)
	s.jobs.close()
	defer s.kill()
	if !inTime() {
		return context.Cause(ctx)
	}
	return nil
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
	Connections, Subscriptions int
	// Held is the part of [ServerConfig.Memory] in use, apart from the link's.
	Held int
	// Refused counts the busy answers, and Denied the wrong tokens.
	Refused, Denied uint64
}

// Stats returns a snapshot.
func (s *Server) Stats() ServerStats {
	return ServerStats{
		Connections: int(s.connections.Load()), Subscriptions: int(s.subscriptions.Load()),
		Held: s.memory.inUse(), Refused: s.refused.Load(), Denied: s.denied.Load(),
	}
}
