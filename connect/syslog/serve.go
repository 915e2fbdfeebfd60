package syslog

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"
	"time"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/link"
)

// Serve takes senders from a TCP listener until ctx ends or the source is closed. It then
// closes the listener, tells them to send no more, and returns nil. What they have already
// sent is still read, for Fetch to hand out or Close to save. It may be called once.
func (s *Source) Serve(ctx context.Context, listener net.Listener) error {
	defer listener.Close()
	socket, ok := listener.(timedListener)
	if !ok {
		return fmt.Errorf("syslog: the listener is a %T, and must have SetDeadline as a *net.TCPListener does", listener)
	}
	hall := lobby{listener, make(chan net.Conn)}
	admitted, err := s.link.Admit(hall, link.Admission{
		MaxConns: s.cfg.MaxConns, MaxPerAddr: s.cfg.MaxPerAddr, Patience: 30 * time.Second,
		Weight: func(link.Newcomer) float64 { return 1 }, // One that was shed would lose what it had sent.
	})
	var saved *savedReader
	if err == nil {
		saved, err = s.begin()
	}
	if err != nil {
		return fmt.Errorf("syslog: %w", err)
	}
	defer s.leave()
	s.spawn(func() { s.restore(saved) })
	s.change(func() { s.admitted = admitted })
	s.spawn(func() { s.seat(admitted) })

	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(s.closing, cancel)()
	late, err := s.usher(ctx, socket, hall.arrivals)
	listener.Close() // First, or a sender that is told would come straight back, to be reset.
	s.stop()
	s.spawn(func() {
		defer close(hall.arrivals)
		for _, c := range late {
			hall.arrivals <- c
		}
	})
	return err
}

func (s *Source) begin() (saved *savedReader, err error) {
	s.change(func() {
		switch {
		case s.closed:
			err = weir.ErrClosed
		case s.served:
			err = errors.New("the source has been served before")
		default:
			s.served = true
			if saved, err = openSaved(s.savedPath()); err == nil {
				s.workers++
			}
			s.saved.failed = err
		}
	})
	return saved, err
}

// spawn may be called only by one who is already counted in workers.
func (s *Source) spawn(work func()) {
	s.change(func() { s.workers++ })
	go func() {
		defer s.leave()
		work()
	}()
}

func (s *Source) leave() { s.change(func() { s.workers-- }) }

func (s *Source) seat(admitted net.Listener) {
	for {
		c, err := admitted.Accept()
		if err != nil {
			return
		}
		s.spawn(func() {
			s.change(func() { s.stats.Conns++ })
			defer s.change(func() { s.stats.Conns-- })
			if err := s.serve(c.(*link.Conn)); err != nil {
				s.refuse(peerOf(c), err)
			}
		})
	}
}

func (s *Source) refuse(peer netip.Addr, cause error) {
	s.change(func() {
		s.stats.Refused++
		s.stats.LastRefusal = fmt.Errorf("refused %s: %w", peer, cause)
	})
}

type timedListener interface {
	net.Listener
	SetDeadline(time.Time) error
}

// A lobby is a listener of the connections that usher has let in.
type lobby struct {
	net.Listener
	arrivals chan net.Conn
}

func (l lobby) Accept() (net.Conn, error) {
	if c, open := <-l.arrivals; open {
		return c, nil
	}
	return nil, net.ErrClosed
}

// usher passes on connections until ctx ends, and then returns those left in the kernel's
// backlog. Their senders may have written already, and closing the listener would reset them.
func (s *Source) usher(ctx context.Context, listener timedListener, arrivals chan<- net.Conn) (late []net.Conn, _ error) {
	const lull, lulls = 5 * time.Millisecond, 4
	defer context.AfterFunc(ctx, func() { _ = listener.SetDeadline(time.Now()) })()
	// Lulls are counted, since one may be a pause of this process. Senders that keep coming get a few seconds.
	var ended time.Time
	for quiet := 0; quiet < lulls && (ended.IsZero() || time.Since(ended) < maxLateWait); {
		if ctx.Err() != nil {
			ended = cmp.Or(ended, time.Now())
			_ = listener.SetDeadline(time.Now().Add(lull))
		}
		c, err := listener.Accept()
		if err != nil && !ended.IsZero() {
			quiet++
		}
		_, passing := errors.AsType[*os.SyscallError](err)
		switch {
		case errors.Is(err, os.ErrDeadlineExceeded):
		case passing: // As when there are no more file descriptors.
			time.Sleep(tick)
		case err != nil:
			return late, fmt.Errorf("syslog: %w", err)
		case !s.allows(peerOf(c)):
			c.Close()
			s.refuse(peerOf(c), errors.New("the address is not allowed"))
		default:
			select {
			case <-ctx.Done():
				late = append(late, c)
			case arrivals <- c:
			}
		}
	}
	return late, nil
}

// allows leaves a stranger's certificate to be checked after the handshake.
func (s *Source) allows(peer netip.Addr) bool {
	return slices.ContainsFunc(s.cfg.Allow, func(p netip.Prefix) bool { return p.Contains(peer) }) ||
		len(s.cfg.Allow) == 0 && (peer.IsLoopback() || s.cfg.TLS != nil)
}

func peerOf(c net.Conn) netip.Addr {
	address, _ := c.RemoteAddr().(*net.TCPAddr)
	return address.AddrPort().Addr().Unmap().WithZone("")
}
