package relay

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weirflow/weir/internal/calm"
	"github.com/weirflow/weir/internal/config"
	"github.com/weirflow/weir/link"
)

const (
	// maxConnections, by default, keeps all connections and the program within 64 MiB.
	// TLS adds buffers for a record, which take more than all the rest of a connection.
	maxConnections, maxSecureConnections = 1024, 384
	// minConnections is the least of them that a listener gets.
	minConnections = 64
	// patience is how long a connection may keep the relay waiting while
	// another needs its place.
	patience = 500 * time.Millisecond
	// regularGrace is how much longer a regular may, between requests. Senders flush every few seconds.
	regularGrace = 15 * time.Second
	// fairRate is the pace, in bytes a second, at which a body keeps nobody waiting.
	fairRate = 8 << 10
	// A client is given up on after a silence, or when a body has taken too long in all.
	headerSilence = 30 * time.Second // on a new connection
	idleSilence   = 5 * time.Minute
	bodySilence   = 30 * time.Second
	bodyTime      = 15 * time.Minute
)

// A listener admits HTTP connections, and gives up on those that keep it waiting.
type listener struct {
	*link.Listener
	secure *tls.Config // nil without TLS
	log    *log.Logger
	// tenures is how many more connections may become regulars.
	tenures atomic.Int64
	grace   time.Duration // of an idle regular

	mu    sync.Mutex
	conns map[*conn]struct{}
}

func (r *Relay) places() int {
	switch {
	case r.cfg.TLS != nil:
		return maxSecureConnections
	case r.cfg.Wire != "":
		return maxConnections / 2 // Its producers and subscriptions take the rest.
	}
	return maxConnections
}

// placesFor is each listener's most connections. By default HTTP has half of the places,
// and the other listeners share the rest, if there are any.
func (r *Relay) placesFor(streams map[string]config.Stream) int {
	others := len(portsOf(streams))
	for _, address := range [...]string{r.cfg.Wire, r.cfg.OTLP.GRPC} {
		if address != "" {
			others++
		}
	}
	return cmp.Or(r.cfg.Admission.MaxConns, max(r.places()/max(2*others, 1), minConnections))
}

func (r *Relay) listenHTTP(admission link.Admission) (*listener, error) {
	admission.MaxConns = cmp.Or(r.cfg.Admission.MaxConns, max(admission.MaxConns, r.places()/2))
	admission.Patience = patience
	admitted, err := r.admit(r.cfg.Listen, admission)
	if err != nil {
		return nil, err
	}
	l := &listener{Listener: admitted, secure: r.listenerTLS(), log: r.connectionLog(), conns: map[*conn]struct{}{}}
	l.tenures.Store(int64(admission.MaxConns / 2))
	if admission.MaxPerAddr == 0 { // A newcomer over that limit cannot wait, and would be refused.
		l.grace = regularGrace
	}
	return l, nil
}

func (r *Relay) admit(address string, admission link.Admission) (*link.Listener, error) {
	inner, err := net.Listen("tcp", address)
	if err != nil {
		return nil, err
	}
	admitted, err := r.link.Admit(inner, admission)
	if err != nil {
		return nil, errors.Join(err, inner.Close())
	}
	return admitted, nil
}

// A conn expires at a time from [clock], or at zero while the relay is not waiting for
// its client. One sweep a second enforces them all, which costs much less than
// setting the socket's deadline several times a request.
type conn struct {
	net.Conn // the seat, or TLS over it
	seat     *link.Conn
	expires  atomic.Int64

	handshake func() error // nil unless one is owed
	head      head
	ahead     []byte // read, and not yet given to net/http
	// A regular has come back for more, and keeps its place in a crowd.
	served, regular bool
}

// CloseWrite is how net/http keeps a refusal from being lost when it closes.
func (c *conn) CloseWrite() error {
	if secure, ok := c.Conn.(*tls.Conn); ok {
		return secure.CloseWrite()
	}
	return c.seat.CloseWrite()
}

var started = time.Now()

// clock is monotonic, and never zero.
func clock() time.Duration { return time.Since(started) + 1 }

// await also lets a newcomer take the connection's place.
func (c *conn) await(since, until time.Duration) {
	c.seat.SetIdle(started.Add(since))
	c.expires.Store(int64(until))
}

func (c *conn) resume() {
	c.seat.SetActive()
	c.expires.Store(0)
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
	c := &conn{Conn: accepted, seat: accepted.(*link.Conn)}
	if l.secure != nil {
		// It offers no HTTP/2, whose streams would share one connection's place and deadlines.
		secure := c.seat.ServeTLS(l.secure)
		c.Conn, c.handshake = secure, func() error { return l.shakeHands(secure) }
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.conns[c] = struct{}{}
	return c, nil
}

// mayStay reports whether a connection is kept after its answer. While newcomers wait, only
// regulars are: those that were served twice when none did, in up to half of the places. A flood
// takes turns in the rest, and does not send the senders that were there to the back of its line.
func (l *listener) mayStay(c *conn) bool {
	if c.regular || l.Crowded() {
		return c.regular
	}
	if c.served {
		if c.regular = l.tenures.Add(-1) >= 0; !c.regular {
			l.tenures.Add(1)
		}
	}
	c.served = true
	return true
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
		now := clock()
		if c.regular {
			c.await(now+l.grace, now+idleSilence)
		} else {
			c.await(now, now+idleSilence)
		}
		c.head = head{}
	case http.StateActive:
		c.resume()
		c.head.parsed = true
	case http.StateClosed, http.StateHijacked:
		if c.regular {
			l.tenures.Add(1)
		}
		l.mu.Lock()
		defer l.mu.Unlock()
		delete(l.conns, c)
	}
}

// connectionLog is for an HTTP server, whose lines are mostly of failed TLS handshakes.
func (r *Relay) connectionLog() *log.Logger {
	return log.New(calm.Writer(r.log, "a connection failed"), "", 0)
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
	defer p.conn.resume()
	if now > p.began+bodyTime {
		return 0, os.ErrDeadlineExceeded
	}
	n, err := p.body.Read(b)
	p.read += n
	return n, err
}
