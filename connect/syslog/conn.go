package syslog

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"net"
	"os"
	"sync"
	"sync/atomic"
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

	// Once the source has stopped, a connection ends at a silence of so many ticks. They are
	// counted, so that a pause of this process cannot pass for one of the sender.
	tick, silentTicks = 100 * time.Millisecond, 5
	// A sender that goes on is cut off when it has been waited for so long in all, or
	// has sent more than its socket and ours could have held.
	maxLateWait, maxLateBytes = 4 * time.Second, 64 << 20
)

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
	// These are what it has had since the source stopped.
	lateWait             time.Duration
	lateBytes, lateDebts int

	// These are for RELP. End is the offset after the connection's last message.
	relp      atomic.Bool
	debts     chan debt
	answering sync.WaitGroup
	end       uint64
}

func (s *Source) serve(seat *link.Conn) error {
	peer, own := peerOf(seat), make([]byte, 0, ownBuffer)
	c := &conn{halfCloser: seat, source: s, seat: seat, peer: peer.AppendTo(nil), framer: framer{format: s.cfg.Format}, buf: own, own: own}
	defer func() { c.Close() }()
	defer context.AfterFunc(s.reading, func() { seat.Close() })()
	if s.cfg.TLS != nil {
		secure, err := s.handshake(seat)
		if err != nil {
			return err
		}
		if len(s.cfg.Allow) == 0 && !peer.IsLoopback() && len(secure.ConnectionState().VerifiedChains) == 0 {
			return errors.New("it has no certificate")
		}
		c.halfCloser = secure
	}
	defer context.AfterFunc(s.running, c.tellToStop)()
	seat.SetActive() // Or it could be displaced with its messages unread.
	<-s.restored
	defer c.answering.Wait()
	defer func() {
		if c.debts != nil {
			close(c.debts)
		}
	}()
	return c.readAll()
}

// handshake outlasts a stop by a little, since messages may be right behind the sender's last part of it.
func (s *Source) handshake(seat *link.Conn) (*tls.Conn, error) {
	ctx, cancel := context.WithTimeout(context.Background(), handshakeTime)
	defer cancel()
	defer context.AfterFunc(s.running, func() { time.AfterFunc(maxLateWait, cancel) })()
	secure := seat.ServeTLS(s.cfg.TLS)
	return secure, secure.HandshakeContext(ctx)
}

// tellToStop wakes the reader. A sender that sees this end closed takes its next messages
// elsewhere, or keeps them. One that speaks RELP is first to have its answers.
func (c *conn) tellToStop() {
	_ = c.SetReadDeadline(time.Now())
	if !c.relp.Load() {
		_ = c.CloseWrite()
	}
}

func (c *conn) readAll() error {
	defer c.giveBack()
	for opening := true; ; {
		more := c.read()
		if full := len(c.buf) == cap(c.buf); opening && (full || bytes.IndexByte(c.buf, '\n') >= 0) {
			opening = false
			if httpOpening.Match(c.buf) {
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
	_ = c.SetReadDeadline(c.due) // First, so that a stop at this moment cannot have its deadline undone.
	if c.source.running.Err() != nil {
		// A RELP sender goes on while it is answered, and keeps the rest, unless it has
		// already closed its session. So it is read for as much as it may have had in flight.
		return c.lateDebts <= maxUnanswered && c.readLate()
	}
	_, err := c.receive()
	return err == nil || errors.Is(err, os.ErrDeadlineExceeded)
}

// readLate is read for a source that has stopped.
func (c *conn) readLate() (more bool) {
	for range silentTicks {
		began := time.Now()
		_ = c.SetReadDeadline(began.Add(tick))
		n, err := c.receive()
		c.lateWait, c.lateBytes = c.lateWait+min(time.Since(began), tick), c.lateBytes+n
		if c.source.reading.Err() != nil || err == nil && (c.lateWait > maxLateWait || c.lateBytes > maxLateBytes) {
			c.source.cutOff.Add(1)
			return false
		}
		if !errors.Is(err, os.ErrDeadlineExceeded) {
			return err == nil
		}
	}
	return false
}

func (c *conn) receive() (n int, err error) {
	c.seat.SetIdle(time.Now())
	defer c.seat.SetActive()
	n, err = c.Read(c.buf[len(c.buf):cap(c.buf)])
	c.buf = c.buf[:len(c.buf)+n]
	return n, err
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
	if f.verb <= verbSyslog && len(f.bytes) > 0 && (f.part > 0 || len(bytes.TrimSpace(f.bytes)) > 0) {
		c.end = c.source.add(func(to []byte) []byte { return appendEvent(to, f, c.framer.format, c.peer) })
	}
	if f.verb == verbNone {
		return
	}
	if !c.relp.Swap(true) {
		c.debts = make(chan debt, maxUnanswered)
		c.answering.Go(func() { c.source.answer(c, c.debts) })
	}
	if c.lateBytes > 0 {
		c.lateDebts++
	}
	c.debts <- debt{f.command, c.end}
}
