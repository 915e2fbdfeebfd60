package link

import (
	"bytes"
	"context"
	"math/rand/v2"
	"net"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	. "github.com/weirflow/weir/internal/testenv"
)

// simRate is 20 Mbit/s.
const simRate = 2.5e6

// A sim is a model of a bottleneck and of the TCP connections across it, in steps of
// a millisecond. Connections have a fixed window, and nothing is lost.
type sim struct {
	t    *testing.T
	link *Link
	rand *rand.Rand

	mu    sync.Mutex
	neck  bottleneck
	rtt   time.Duration
	extra func() time.Duration // Delay that is not of our making.
	conns []*simConn
}

type bottleneck struct {
	rate float64 // Zero is no limit.
	free time.Time
}

// pass returns when a packet that arrives at a time has passed.
func (b *bottleneck) pass(arrival time.Time, size int) time.Time {
	if b.rate == 0 {
		return arrival
	}
	b.free = later(b.free, arrival).Add(time.Duration(float64(onWire(size)) / b.rate * 1e9))
	return b.free
}

func later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}

func simulate(t *testing.T, cfg Config, test func(*sim)) {
	t.Helper()
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		s := &sim{
			t: t, link: Must(New(cfg)), rand: rand.New(rand.NewPCG(1, 2)),
			neck: bottleneck{rate: simRate}, rtt: 2 * time.Millisecond, extra: func() time.Duration { return 0 },
		}
		go every(t.Context(), time.Millisecond, func() {
			s.set(func() {
				for _, c := range s.conns {
					c.step()
				}
			})
		})
		t.Cleanup(func() { time.Sleep(time.Minute) })
		test(s)
	})
}

func every(ctx context.Context, period time.Duration, do func()) {
	for ; ctx.Err() == nil; time.Sleep(period) {
		do()
	}
}

func (s *sim) set(change func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change()
}

// A simConn carries zeros as bulk, and each 1 as a control message.
type simConn struct {
	net.Conn
	sim  *sim
	room *sync.Cond

	window   int
	peer     bottleneck // Beyond the shared one.
	readRate float64    // If not zero, the reader takes no more.

	lowat     int
	closed    bool
	unsent    bytes.Buffer
	flight    []packet
	unread    float64
	tcp       tcpInfo
	asked     []time.Time // When each control message on its way was written.
	latencies []time.Duration
}

type packet struct {
	size, controls int
	sent, acked    time.Time
}

func (s *sim) dial(options ...func(*simConn)) *simConn {
	c := &simConn{sim: s, room: sync.NewCond(&s.mu), window: 16 * segment}
	for _, option := range options {
		option(c)
	}
	s.set(func() { s.conns = append(s.conns, c) })
	return c
}

func window(bytes int) func(*simConn) { return func(c *simConn) { c.window = bytes } }

func (c *simConn) step() {
	now := time.Now()
	for len(c.flight) > 0 && !c.flight[0].acked.After(now) {
		c.acknowledge(c.flight[0])
		c.flight = c.flight[1:]
	}
	c.unread = max(0, c.unread-c.readRate/1000)
	c.transmit()
	if c.readerFull() && c.unsent.Len() > 0 {
		c.tcp.readerLimited += time.Millisecond
	}
}

func (c *simConn) readerFull() bool { return c.readRate > 0 && c.unread > 32<<10 }

func (c *simConn) transmit() {
	now := time.Now()
	for c.unsent.Len() > 0 && c.tcp.inFlight < c.window && !c.readerFull() {
		data := c.unsent.Next(segment)
		acked := c.peer.pass(c.sim.neck.pass(now, len(data)), len(data)).Add(c.sim.rtt + c.sim.extra())
		c.flight = append(c.flight, packet{len(data), bytes.Count(data, []byte{1}), now, acked})
		c.tcp.inFlight += len(data)
		c.unread += float64(len(data))
		c.room.Broadcast()
	}
}

func (c *simConn) acknowledge(p packet) {
	rtt := time.Since(p.sent)
	if c.tcp.packets++; c.tcp.packets == 1 {
		c.tcp.rtt, c.tcp.minRTT = rtt, rtt
	}
	c.tcp.rtt += (rtt - c.tcp.rtt) / 16
	c.tcp.minRTT = min(c.tcp.minRTT, rtt)
	c.tcp.bytes += int64(p.size)
	c.tcp.inFlight -= p.size
	for _, asked := range c.asked[:p.controls] {
		c.latencies = append(c.latencies, time.Since(asked)-c.sim.rtt)
	}
	c.asked = c.asked[p.controls:]
}

func (c *simConn) Write(p []byte) (int, error) {
	c.sim.mu.Lock()
	defer c.sim.mu.Unlock()
	c.waitBelow(c.lowat)
	if c.closed {
		return 0, net.ErrClosed
	}
	defer c.transmit()
	return c.unsent.Write(p)
}

func (c *simConn) waitBelow(unsent int) {
	for !c.closed && c.unsent.Len() >= unsent {
		c.room.Wait()
	}
}

func (c *simConn) Close() error {
	c.sim.set(func() { c.closed = true })
	c.room.Broadcast()
	return nil
}

func (c *simConn) info() (info tcpInfo, open bool) {
	c.sim.set(func() { c.tcp.unsent = c.unsent.Len(); info, open = c.tcp, !c.closed })
	return info, open
}

func (c *simConn) hasUnread() bool       { return false }
func (c *simConn) awaitRoom()            { c.sim.set(func() { c.waitBelow(c.lowat / 2) }) }
func (c *simConn) limitUnsent(bytes int) { c.sim.set(func() { c.lowat = bytes }) }
func (c *simConn) LocalAddr() net.Addr   { return &net.TCPAddr{IP: net.IPv4(192, 0, 2, 1)} }
func (c *simConn) RemoteAddr() net.Addr  { return &net.TCPAddr{IP: net.IPv4(192, 0, 2, 2)} }

// writer returns a writer over nc, which sends c a control message ten times a second.
func (c *simConn) writer(nc net.Conn) *Writer {
	t := c.sim.t
	w := Must(c.sim.link.NewWriter(nc))
	t.Cleanup(func() { w.Close() })
	offset := time.Duration(c.sim.rand.IntN(97)) * time.Millisecond
	go func() {
		time.Sleep(offset)
		every(t.Context(), 97*time.Millisecond, func() {
			c.sim.set(func() { c.asked = append(c.asked, time.Now()) })
			_, _ = w.Write(t.Context(), Urgent, []byte{1})
		})
	}()
	return w
}

var zeros [1 << 20]byte

func flood(ctx context.Context, w *Writer, class Class) {
	for err := error(nil); err == nil; {
		_, err = w.Write(ctx, class, zeros[:w.Chunk()])
	}
}

// bulk adds a connection that sends all it can.
func (s *sim) bulk(options ...func(*simConn)) *simConn {
	c := s.dial(options...)
	go flood(s.t.Context(), c.writer(c), Normal)
	return c
}

// steady adds a connection that sends at a rate.
func (s *sim) steady(rate float64) *simConn {
	c := s.dial()
	w := c.writer(c)
	go every(s.t.Context(), 5*time.Millisecond, func() { _, _ = w.Write(s.t.Context(), Normal, zeros[:int(rate/200)]) })
	return c
}

// A spell is what happened over some time. Rates are parts of simRate.
type spell struct {
	carried         float64
	each            map[*simConn]float64
	p99             time.Duration
	lowest, highest float64 // Of the limit, which is zero for none.
}

func (s *sim) watch(d time.Duration) spell {
	sp := spell{each: map[*simConn]float64{}, lowest: 1e9}
	tally := func(sign float64) {
		for _, c := range s.conns {
			sp.each[c] += sign * float64(c.tcp.bytes+int64(c.tcp.packets)*headers) / d.Seconds() / simRate
		}
	}
	s.set(func() {
		tally(-1)
		for _, c := range s.conns {
			c.latencies = nil
		}
	})
	for range d / tick {
		time.Sleep(tick)
		limit := s.link.Stats().Rate / simRate
		sp.lowest, sp.highest = min(sp.lowest, limit), max(sp.highest, limit)
	}
	var latencies []time.Duration
	s.set(func() {
		tally(1)
		for _, c := range s.conns {
			sp.carried += sp.each[c]
			latencies = append(latencies, c.latencies...)
		}
	})
	slices.Sort(latencies)
	if len(latencies) > 0 {
		sp.p99 = latencies[len(latencies)*99/100]
	}
	s.t.Logf("carried %.3f, p99 %v, limit %.3f to %.3f", sp.carried, sp.p99, sp.lowest, sp.highest)
	return sp
}

func between[T int | float64 | time.Duration](t *testing.T, what string, got, least, most T) {
	t.Helper()
	if got < least || got > most {
		t.Errorf("%s is %v, want %v to %v", what, got, least, most)
	}
}
