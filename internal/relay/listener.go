package relay

import (
	"context"
	"io"
	"net"
	"net/http"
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
	// A body is given up on after a silence, or when it has taken too long in all.
	bodySilence = 30 * time.Second
	bodyTime    = 15 * time.Minute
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

type conn struct {
	*net.TCPConn
	// awaited is since when the relay has been waiting for the client, or nil.
	awaited atomic.Pointer[time.Time]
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
	longest := time.Now().Add(-patience)
	for c := range l.conns {
		if since := c.awaited.Load(); since != nil && since.Before(longest) {
			idlest, longest = c, *since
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

// track is the server's ConnState hook.
func (l *listener) track(nc net.Conn, state http.ConnState) {
	switch c := nc.(*conn); state {
	case http.StateNew, http.StateIdle:
		c.awaited.Store(new(time.Now()))
	case http.StateActive:
		c.awaited.Store(nil)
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
	began time.Time
	read  int
}

func pacedBody(req *http.Request) io.Reader {
	return &paced{body: req.Body, conn: connOf(req), began: time.Now()}
}

func (p *paced) Read(b []byte) (int, error) {
	now := time.Now()
	earned := time.Duration(p.read/fairRate) * time.Second
	p.conn.awaited.Store(new(p.began.Add(min(earned, now.Sub(p.began)))))
	defer p.conn.awaited.Store(nil)
	if err := p.conn.SetReadDeadline(now.Add(min(bodySilence, bodyTime-now.Sub(p.began)))); err != nil {
		return 0, err
	}
	n, err := p.body.Read(b)
	p.read += n
	return n, err
}
