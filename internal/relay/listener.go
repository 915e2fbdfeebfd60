package relay

import (
	"context"
	"io"
	"net"
	"net/http"
	"os"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// maxConnections bounds the memory that connections take apart from events.
	maxConnections = 1024
	// patience is how long a connection may keep the relay waiting while
	// another needs its place.
	patience = 500 * time.Millisecond
	// fairRate is the pace, in bytes a second, at which a body keeps nobody waiting.
	fairRate = 8 << 10
	// A client is given up on after a silence, or when a body has taken too long in all.
	headerSilence = 30 * time.Second // on a new connection
	idleSilence   = 5 * time.Minute
	bodySilence   = 30 * time.Second
	bodyTime      = 15 * time.Minute
)

// A listener limits connections. At the limit a newcomer takes the place of the
// idlest, so that silent clients cannot keep others out.
type listener struct {
	net.Listener
	limit   int
	crowded atomic.Bool // a newcomer is waiting
	closed  atomic.Bool

	mu    sync.Mutex
	conns map[*conn]struct{}
}

func listen(address string) (*listener, error) {
	inner, err := net.Listen("tcp", address)
	if err != nil {
		return nil, err
	}
	return &listener{Listener: inner, limit: maxConnections, conns: map[*conn]struct{}{}}, nil
}

// A conn's times are from [clock], and are zero while the relay is not waiting for
// its client. One sweep a second enforces them all, which costs much less than
// setting the socket's deadline several times a request.
type conn struct {
	*net.TCPConn
	awaited, expires atomic.Int64
}

var started = time.Now()

// clock is monotonic, and never zero.
func clock() time.Duration { return time.Since(started) + 1 }

func (c *conn) await(since, until time.Duration) {
	c.awaited.Store(int64(since))
	c.expires.Store(int64(until))
}

func (c *conn) awaitFor(silence time.Duration) {
	now := clock()
	c.await(now, now+silence)
}

func (l *listener) Accept() (net.Conn, error) {
	accepted, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	c := &conn{TCPConn: accepted.(*net.TCPConn)}
	for !l.admit(c) {
		if l.closed.Load() {
			c.Close()
			return nil, net.ErrClosed
		}
		l.crowded.Store(true)
		time.Sleep(5 * time.Millisecond)
	}
	l.crowded.Store(false)
	return c, nil
}

func (l *listener) Close() error {
	l.closed.Store(true)
	return l.Listener.Close()
}

func (l *listener) admit(newcomer *conn) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.conns) >= l.limit && !l.evictIdlest() {
		return false
	}
	l.conns[newcomer] = struct{}{}
	return true
}

// evictIdlest needs mu.
func (l *listener) evictIdlest() bool {
	var idlest *conn
	longest := int64(clock() - patience)
	for c := range l.conns {
		if since := c.awaited.Load(); since != 0 && since < longest {
			idlest, longest = c, since
		}
	}
	if idlest != nil {
		idlest.Close()
		delete(l.conns, idlest)
	}
	return idlest != nil
}

// evictIdle closes every connection that has outlasted the relay's patience.
func (l *listener) evictIdle() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for l.evictIdlest() {
	}
}

// expire fails the reads and writes that have waited too long, as of now.
func (l *listener) expire(now time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for c := range l.conns {
		if expires := c.expires.Load(); expires != 0 && expires < int64(now) {
			_ = c.SetReadDeadline(started)
			_ = c.SetWriteDeadline(time.Now().Add(patience / 2)) // Time to say why.
		}
	}
}

// track is the server's ConnState hook.
func (l *listener) track(nc net.Conn, state http.ConnState) {
	switch c := nc.(*conn); state {
	case http.StateNew:
		c.awaitFor(headerSilence)
	case http.StateIdle:
		c.awaitFor(idleSilence)
	case http.StateActive:
		c.await(0, 0)
	case http.StateClosed, http.StateHijacked:
		l.mu.Lock()
		defer l.mu.Unlock()
		delete(l.conns, c)
	}
}

type connKey struct{}

func withConn(ctx context.Context, c net.Conn) context.Context {
	return context.WithValue(ctx, connKey{}, c)
}

func connOf(req *http.Request) *conn { return req.Context().Value(connKey{}).(*conn) }

// A paced body tells its connection how far behind the sender is.
type paced struct {
	body  io.Reader
	conn  *conn
	began time.Duration
	read  int
}

func pacedBody(req *http.Request) io.Reader {
	return &paced{body: req.Body, conn: connOf(req), began: clock()}
}

func (p *paced) Read(b []byte) (int, error) {
	now := clock()
	earned := time.Duration(p.read/fairRate) * time.Second
	p.conn.await(min(p.began+earned, now), min(now+bodySilence, p.began+bodyTime))
	defer p.conn.await(0, 0)
	if now > p.began+bodyTime {
		return 0, os.ErrDeadlineExceeded
	}
	n, err := p.body.Read(b)
	p.read += n
	return n, err
}
