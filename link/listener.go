package link

import (
	"cmp"
	"fmt"
	"maps"
	"math/rand/v2"
	"net"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weirflow/weir/internal/await"
)

// Admission describes a [Listener]. The zero value admits 10,000 connections from
// anywhere, and under pressure is wary only of addresses that have wasted theirs.
type Admission struct {
	// MaxConns is the most connections. The default is 10,000. At the cap a newcomer
	// takes the place of the idlest connection, or else waits for a place.
	MaxConns int
	// Refuse closes a newcomer that finds no place, rather than have it wait.
	Refuse bool
	// MaxPerAddr, if not zero, is the most from one address or IPv6 /64. A newcomer
	// beyond it takes the place of that address's idlest connection, or is refused.
	// Leave it at zero behind a load balancer.
	MaxPerAddr int
	// Patience is how long an idle connection is safe from newcomers. The default is
	// 500 ms.
	Patience time.Duration

	// There is pressure while the link is full or over half of its budget is in use.
	// Pressure, if not nil, reports another kind, such as a lack of memory. Accept
	// calls it for each newcomer.
	Pressure func() bool
	// Weight is a newcomer's chance of admission under pressure, from 0 to 1. The
	// default is [ByHistory].
	Weight func(Newcomer) float64

	// WarmUp is how long a newcomer's share of a busy link takes to grow from a tenth
	// to the whole. The default is 10 s, and a negative value is none.
	WarmUp time.Duration
}

// recheck is how often a waiting newcomer looks for a connection that has become idle.
const recheck = 10 * time.Millisecond

// A Listener admits connections to a link. Accept returns each as a [*Conn].
//
// A server says which connections are idle with [ConnState] or [Conn.SetIdle].
// Otherwise one is idle if it has never moved a byte, or has moved none for 30 s.
// On Linux, one keeps its place while the server has yet to read what it sent.
type Listener struct {
	net.Listener
	link    *Link
	cfg     Admission
	crowded atomic.Int32
	vacated await.Nudge
	closed  chan struct{}
	closing sync.Once

	mu     sync.Mutex
	conns  map[*Conn]struct{}
	open   map[netip.Addr]int
	ledger ledger
	stats  ListenerStats
}

// Admit returns a listener that admits the connections of inner. For TLS, see
// [Conn.ServeTLS].
func (l *Link) Admit(inner net.Listener, cfg Admission) (*Listener, error) {
	if l.closed.Load() {
		return nil, errClosed
	}
	if cfg.MaxConns < 0 || cfg.MaxPerAddr < 0 || cfg.Patience < 0 {
		return nil, fmt.Errorf("link: MaxConns %d, MaxPerAddr %d and Patience %v must not be negative", cfg.MaxConns, cfg.MaxPerAddr, cfg.Patience)
	}
	cfg.MaxConns = cmp.Or(cfg.MaxConns, 10_000)
	cfg.Patience = cmp.Or(cfg.Patience, 500*time.Millisecond)
	cfg.WarmUp = cmp.Or(cfg.WarmUp, 10*time.Second)
	if cfg.Weight == nil {
		cfg.Weight = ByHistory
	}
	return &Listener{
		Listener: inner, link: l, cfg: cfg, vacated: await.NewNudge(), closed: make(chan struct{}),
		conns: map[*Conn]struct{}{}, open: map[netip.Addr]int{},
	}, nil
}

// Accept returns the next connection that is admitted. It closes those that are not.
func (l *Listener) Accept() (net.Conn, error) {
	for {
		nc, err := l.Listener.Accept()
		if err != nil {
			return nil, err
		}
		if c := l.admit(nc); c != nil {
			return c, nil
		}
		nc.Close()
	}
}

func (l *Listener) admit(nc net.Conn) *Conn {
	ip := ipOf(nc.RemoteAddr())
	// The weight comes first, so that nobody is displaced for a newcomer who is then refused.
	if (l.link.busy() || l.cfg.Pressure != nil && l.cfg.Pressure()) && rand.Float64() >= l.cfg.Weight(l.newcomer(ip)) {
		l.count(&l.stats.Shed)
		return nil
	}
	c := l.link.Wrap(nc)
	c.seat.listener, c.seat.ip = l, origin(ip)
	for {
		seated, idlest, mayWait := l.seat(c)
		switch {
		case seated:
			return c
		case idlest != nil:
			l.displace(idlest)
		case !mayWait || !l.awaitPlace():
			l.count(&l.stats.Refused)
			return nil
		}
	}
}

func (l *Listener) newcomer(ip netip.Addr) Newcomer {
	l.mu.Lock()
	defer l.mu.Unlock()
	past := l.ledger.history(origin(ip), l.link.now())
	return Newcomer{Addr: ip, Time: time.Now(), Open: l.open[origin(ip)], Served: past.served, Wasted: past.wasted}
}

// seat gives c a place if one is free, and otherwise looks for one that could be.
func (l *Listener) seat(c *Conn) (seated bool, idlest *Conn, mayWait bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	ip := c.seat.ip
	switch {
	case l.cfg.MaxPerAddr > 0 && l.open[ip] >= l.cfg.MaxPerAddr:
		return false, l.idlest(func(other *Conn) bool { return other.seat.ip == ip }), false
	case len(l.conns) >= l.cfg.MaxConns:
		return false, l.idlest(func(*Conn) bool { return true }), !l.cfg.Refuse
	}
	c.seat.admitted = l.link.now()
	l.conns[c] = struct{}{}
	l.open[ip]++
	l.stats.Admitted++
	return true, nil, false
}

// idlest returns nil if none has been idle for longer than Patience. It needs mu.
func (l *Listener) idlest(eligible func(*Conn) bool) (idlest *Conn) {
	earliest := l.link.now() - l.cfg.Patience
	for c := range l.conns {
		if since, idle := c.idleSince(); idle && since <= earliest && eligible(c) && !c.neglected() {
			idlest, earliest = c, since
		}
	}
	return idlest
}

func (l *Listener) displace(c *Conn) {
	if c.seat.used.Load() == 0 || c.path.blocked.Load() != 0 {
		c.seat.disgraced.Store(true)
	}
	l.count(&l.stats.Displaced)
	c.Close()
}

// awaitPlace reports false if the listener was closed.
func (l *Listener) awaitPlace() bool {
	l.crowded.Add(1)
	defer l.crowded.Add(-1)
	select {
	case <-l.vacated:
	case <-time.After(recheck):
	case <-l.closed:
		return false
	}
	return true
}

func (l *Listener) leave(c *Conn) {
	l.mu.Lock()
	defer l.mu.Unlock()
	ip := c.seat.ip
	delete(l.conns, c)
	if l.open[ip]--; l.open[ip] == 0 {
		delete(l.open, ip)
	}
	l.ledger.record(ip, l.link.now(), c.seat.disgraced.Load())
	l.vacated.Send()
}

func (l *Listener) count(counter *uint64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	*counter++
}

// Crowded reports whether a newcomer is waiting for a place. A server can make one
// by ending a connection after its next answer.
func (l *Listener) Crowded() bool { return l.crowded.Load() > 0 }

// CloseIdle closes every connection that a newcomer could displace, as a server that
// is shutting down would.
func (l *Listener) CloseIdle() {
	l.mu.Lock()
	conns := slices.Collect(maps.Keys(l.conns))
	l.mu.Unlock()
	for _, c := range conns {
		if since, idle := c.idleSince(); idle && since <= l.link.now()-l.cfg.Patience && !c.neglected() {
			c.Close()
		}
	}
}

// Close stops accepting. Connections that were admitted stay open.
func (l *Listener) Close() error {
	err := l.Listener.Close()
	l.closing.Do(func() { close(l.closed) })
	return err
}

// ListenerStats is a snapshot of a [Listener].
type ListenerStats struct {
	Open     int
	Admitted uint64
	// Refused counts newcomers that met a cap, and Shed those that lost by their weight.
	Refused, Shed uint64
	// Displaced counts idle connections that were closed to make room.
	Displaced uint64
}

// Stats returns a snapshot.
func (l *Listener) Stats() ListenerStats {
	l.mu.Lock()
	defer l.mu.Unlock()
	s := l.stats
	s.Open = len(l.conns)
	return s
}
