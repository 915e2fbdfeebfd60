package link

import (
	"net"
	"net/http"
	"net/netip"
	"sync/atomic"
	"time"
)

const (
	// coldShare is a newcomer's share of a busy link, beside 1 for a warm connection.
	coldShare = 0.1
	// longSilence is how long a connection must have been quiet or stuck to count as
	// idle, if its server does not say.
	longSilence = 30 * time.Second

	// Values of seat.idle that are not times.
	unknown = 0
	active  = -1
)

// A seat is a connection's standing with the listener that admitted it.
type seat struct {
	listener *Listener // Nil if there is none.
	ip       netip.Addr
	admitted time.Duration

	idle      atomic.Int64 // Since when, as the server says.
	used      atomic.Int64 // When bytes last moved, or zero if none have.
	known     atomic.Bool  // It has been active.
	disgraced atomic.Bool  // It was evicted for stalling.
}

// SetIdle says that the connection has had no work since the given time, so that at
// a [Listener]'s cap a newcomer may take its place.
func (c *Conn) SetIdle(since time.Time) { c.seat.idle.Store(int64(max(1, since.Sub(c.link.born)+1))) }

// SetActive says that the connection has work, and must keep its place.
func (c *Conn) SetActive() {
	c.seat.idle.Store(active)
	if !c.seat.known.Load() {
		c.seat.known.Store(true)
	}
}

// ConnState is a hook for [http.Server], which tells a [Listener] which connections
// are between requests.
func ConnState(nc net.Conn, state http.ConnState) {
	switch c := ConnOf(nc); {
	case c == nil:
	case state == http.StateNew || state == http.StateIdle:
		c.seat.idle.Store(int64(c.link.now()))
	case state == http.StateActive:
		c.SetActive()
	case state == http.StateHijacked:
		c.seat.idle.Store(unknown)
	}
}

// idleSince returns the time from which the connection counts as idle, which may be
// in the future, or false if it does not.
func (c *Conn) idleSince() (time.Duration, bool) {
	idle, used := c.seat.idle.Load(), time.Duration(c.seat.used.Load())
	switch stuck := time.Duration(c.path.blocked.Load()); {
	case idle > 0:
		return time.Duration(idle), true
	case stuck != 0:
		return stuck + longSilence, true
	case idle == active:
		return 0, false
	case used == 0:
		return c.seat.admitted, true
	}
	return used + longSilence, true
}

// neglected reports whether it is the peer that waits, for the server to read what it has
// sent. If a server that is short of processor time displaced such connections, each
// would go before its turn came, and none would be served.
func (c *Conn) neglected() bool {
	return c.path.socket != nil && c.path.blocked.Load() == 0 && c.path.socket.hasUnread()
}

// share is the connection's weight in the shaper, which grows as it warms up.
func (c *Conn) share() float64 {
	l := c.seat.listener
	if l == nil || l.cfg.WarmUp < 0 {
		return 1
	}
	warmth := float64(c.link.now()-c.seat.admitted) / float64(l.cfg.WarmUp)
	return min(1, coldShare+(1-coldShare)*warmth)
}

// ipOf returns the zero address for anything but TCP.
func ipOf(addr net.Addr) netip.Addr {
	tcp, _ := addr.(*net.TCPAddr)
	return tcp.AddrPort().Addr().Unmap()
}
