package syslog

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"
	"time"

	"github.com/weirflow/weir/link"
)

const (
	// A connection has a buffer of its own, and borrows a large one for a longer message.
	ownBuffer = 8 << 10
	// maxMessage keeps an event under 1 MiB, however much of it must be escaped.
	maxMessage = 128 << 10

	handshakeTime = 10 * time.Second
	// loanTime is how long a message may keep a large buffer that another is waiting for.
	loanTime = 5 * time.Second
	// Once the source has stopped, a connection ends at such a silence.
	lastSilence = 500 * time.Millisecond
)

// A gate closes connections from addresses that are not allowed, before they take a place.
type gate struct {
	net.Listener
	source *Source
}

func (g gate) Accept() (net.Conn, error) {
	for {
		c, err := g.Listener.Accept()
		if err != nil {
			return nil, err
		}
		peer, cfg := peerOf(c), &g.source.cfg
		if slices.ContainsFunc(cfg.Allow, func(p netip.Prefix) bool { return p.Contains(peer) }) ||
			len(cfg.Allow) == 0 && (peer.IsLoopback() || cfg.TLS != nil) {
			return c, nil
		}
		c.Close()
		g.source.refuse(peer, errors.New("the address is not allowed"))
	}
}

func peerOf(c net.Conn) netip.Addr {
	address, _ := c.RemoteAddr().(*net.TCPAddr)
	return address.AddrPort().Addr().Unmap().WithZone("")
}

func (s *Source) refuse(peer netip.Addr, cause error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.stats.Refused++
	s.stats.LastRefusal = fmt.Errorf("refused %s: %w", peer, cause)
}

func (s *Source) accept(listener net.Listener) {
	for s.running.Err() == nil {
		c, err := listener.Accept()
		if err != nil {
			select { // As when there are no more file descriptors.
			case <-time.After(100 * time.Millisecond):
			case <-s.running.Done():
			}
			continue
		}
		s.readers.Go(func() {
			s.change(func() { s.stats.Conns++ })
			defer s.change(func() { s.stats.Conns-- })
			if err := s.serve(c.(*link.Conn)); err != nil {
				s.refuse(peerOf(c), err)
			}
		})
	}
}

type halfCloser interface {
	net.Conn
	CloseWrite() error
}

// A conn is a sender's connection, and what has been read of its next messages.
type conn struct {
	halfCloser
	source *Source
	seat   *link.Conn
	peer   []byte
	framer framer
	// buf is own, or else is on loan until the time in due.
	buf, own []byte
	due      time.Time
}

func (s *Source) serve(seat *link.Conn) error {
	peer, own := peerOf(seat), make([]byte, 0, ownBuffer)
	c := &conn{halfCloser: seat, source: s, seat: seat, peer: peer.AppendTo(nil), framer: framer{format: s.cfg.Format}, buf: own, own: own}
	defer func() { c.Close() }()
	if s.cfg.TLS != nil {
		secure := tls.Server(seat, s.cfg.TLS)
		ctx, cancel := context.WithTimeout(s.running, handshakeTime)
		defer cancel()
		if err := secure.HandshakeContext(ctx); err != nil {
			return err
		}
		if len(s.cfg.Allow) == 0 && !peer.IsLoopback() && len(secure.ConnectionState().VerifiedChains) == 0 {
			return errors.New("it has no certificate")
		}
		c.halfCloser = secure
	}
	// A sender that sees this end closed takes its next messages elsewhere, or keeps them.
	defer context.AfterFunc(s.running, func() {
		_ = c.SetReadDeadline(time.Now().Add(lastSilence))
		_ = c.CloseWrite()
	})()
	defer context.AfterFunc(s.reading, func() { seat.Close() })()
	return c.readAll()
}

func (c *conn) readAll() error {
	defer c.giveBack()
	for opening := true; ; {
		more := c.read()
		if full := len(c.buf) == cap(c.buf); opening && (full || bytes.IndexByte(c.buf, '\n') >= 0) {
			if opening = false; httpOpening.Match(c.buf) {
				return errors.New("it sent an HTTP request")
			}
		}
		rest := c.buf
		for f, used := c.framer.next(rest); used > 0; f, used = c.framer.next(rest) {
			c.add(f)
			rest = rest[used:]
		}
		if !more {
			c.add(c.framer.rest(rest))
			return nil
		}
		c.keep(rest)
	}
}

// read adds to buf, and reports whether there may be more.
func (c *conn) read() (more bool) {
	_ = c.SetReadDeadline(c.due)
	// Second, so that a stop at this moment cannot have its deadline undone.
	stopped := c.source.running.Err() != nil
	if stopped {
		_ = c.SetReadDeadline(time.Now().Add(lastSilence))
	}
	c.seat.SetIdle(time.Now())
	n, err := c.Read(c.buf[len(c.buf):cap(c.buf)])
	c.seat.SetActive()
	c.buf = c.buf[:len(c.buf)+n]
	overdue := !stopped && !c.due.IsZero() && errors.Is(err, os.ErrDeadlineExceeded)
	return err == nil || overdue
}

// keep leaves the start of the next message in a buffer that has room for more.
func (c *conn) keep(rest []byte) {
	lent := !c.due.IsZero()
	overdue := lent && time.Now().After(c.due)
	if len(rest) == maxMessage || len(rest) >= ownBuffer && overdue && c.source.borrowers.Load() > 0 {
		f, used := c.framer.piece(rest)
		c.add(f)
		rest = rest[used:]
	}
	switch {
	case len(rest) < ownBuffer:
		c.own = append(c.own[:0], rest...)
		c.giveBack()
		c.buf, c.due = c.own, time.Time{}
	case !lent:
		c.buf, c.due = append(c.source.borrow(), rest...), time.Now().Add(loanTime)
	case overdue || len(rest) < len(c.buf):
		c.buf, c.due = append(c.buf[:0], rest...), time.Now().Add(loanTime)
	}
}

// borrow waits for a large buffer.
func (s *Source) borrow() []byte {
	s.borrowers.Add(1)
	defer s.borrowers.Add(-1)
	if buf := <-s.large; buf != nil {
		return buf[:0]
	}
	return make([]byte, 0, maxMessage)
}

func (c *conn) giveBack() {
	if !c.due.IsZero() {
		c.source.large <- c.buf
	}
}

func (c *conn) add(f frame) {
	if len(f.bytes) > 0 && (f.part > 0 || len(bytes.TrimSpace(f.bytes)) > 0) {
		c.source.add(func(to []byte) []byte { return appendEvent(to, f, c.framer.format, c.peer) })
	}
}
