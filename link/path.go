package link

import (
	"math/bits"
	"net"
	"sync/atomic"
	"time"
)

const (
	// A full packet carries segment bytes. It also takes headers on the wire, for
	// TCP with timestamps, IP and Ethernet.
	segment = 1448
	headers = 90

	minStride = 16 << 10
	// worthAsking is the least traffic for which the kernel is asked how it went.
	worthAsking = 2 << 10
)

// onWire returns what a write of n bytes takes of the link.
func onWire(n int) int { return n + (n+segment-1)/segment*headers }

// A socket is the kernel's side of a connection.
type socket interface {
	info() (tcpInfo, bool)
	// limitUnsent sets how much may wait in the kernel before a write blocks.
	limitUnsent(bytes int)
}

type tcpInfo struct {
	delivered        int64         // Bytes that the peer has received, in all.
	inFlight, unsent int           // Bytes.
	rtt, minRTT      time.Duration // Smoothed, and the least of late.
	readerLimited    time.Duration // Time spent waiting for the peer's window, in all.
}

// A path is what is known of the way to one peer.
type path struct {
	socket socket // Nil if the kernel tells nothing.
	local  bool   // It does not cross the link.

	stride        atomic.Int64 // The most to write at once while there is no limit.
	written, cost atomic.Int64 // In all: bytes, and those with their headers.
	blocked       atomic.Int64 // When the write in progress began or last advanced, or zero.
	watched       atomic.Bool

	// The monitor's own.
	seen struct {
		written, cost int64
		tcpInfo
	}
	counted  int64   // The cost as of the last tick.
	overhead float64 // Cost over bytes, of late.
	rate     float64 // Bytes a second, smoothed.
}

func (p *path) init(nc net.Conn, cfg Config) {
	nc = beneath(nc)
	if tcp, ok := nc.(*net.TCPConn); ok {
		// These fail only on a dead socket, which its first use reports.
		if cfg.Nagle {
			_ = tcp.SetNoDelay(false)
		}
		if cfg.SendBuffer > 0 {
			_ = tcp.SetWriteBuffer(cfg.SendBuffer)
		}
		p.socket = socketOf(tcp)
	} else {
		p.socket, _ = nc.(socket)
	}
	remote := ipOf(nc.RemoteAddr())
	p.local = !remote.IsValid() || remote.IsLoopback() || remote == ipOf(nc.LocalAddr())
	p.overhead = 1
	p.adjustStride()
}

func (p *path) begin(now time.Duration, n int) {
	p.blocked.Store(int64(now))
	p.written.Add(int64(n))
	p.cost.Add(int64(onWire(n)))
}

func (p *path) end() { p.blocked.Store(0) }

// adjustStride lets about a turn's worth wait in the kernel: enough to keep a fast
// path fed, and no more, since nothing can overtake it there.
func (p *path) adjustStride() {
	stride := max(minStride, 1<<bits.Len(uint(turnSize(p.rate)-1)))
	if p.local || p.socket == nil {
		stride = max(stride, 4*minStride)
	}
	if p.stride.Swap(int64(stride)) != int64(stride) && p.socket != nil {
		p.socket.limitUnsent(stride)
	}
}

// pending reports whether there is anything to find out about.
func (p *path) pending() bool {
	return p.blocked.Load() != 0 || p.seen.unsent+p.seen.inFlight > 0 || p.written.Load()-p.seen.written >= worthAsking
}

// observe asks the kernel what has happened since it was last asked.
func (p *path) observe(now, interval time.Duration) (o observation, ok bool) {
	written, cost := p.written.Load(), p.cost.Load()
	before := p.seen
	p.seen.written, p.seen.cost, p.seen.tcpInfo = written, cost, tcpInfo{}
	if p.socket == nil {
		return o, false
	}
	if p.seen.tcpInfo, ok = p.socket.info(); !ok {
		return o, false
	}
	if written > before.written {
		p.overhead = float64(cost-before.cost) / float64(written-before.written)
	}
	delivered := float64(max(0, p.seen.delivered-before.delivered))
	if since := p.blocked.Load(); since != 0 && delivered > 0 {
		p.blocked.CompareAndSwap(since, int64(now))
	}
	rate := delivered / interval.Seconds()
	p.rate += (rate - p.rate) / 4
	p.adjustStride()

	o.delivered = delivered * p.overhead
	if p.seen.readerLimited-before.readerLimited > interval/4 {
		return o, true // Its backlog is the reader's doing.
	}
	// A last packet may only be waiting for a delayed acknowledgement.
	if held := p.seen.inFlight + p.seen.unsent; held > segment {
		o.held = float64(held) * p.overhead
	}
	o.inTransit = rate * p.seen.minRTT.Seconds() * p.overhead
	o.heard = o.delivered
	if p.seen.rtt-p.seen.minRTT > tolerableDelay/2 || p.seen.unsent > 0 && before.unsent > 0 {
		o.delayed = o.delivered
	}
	return o, true
}

// product returns the bandwidth-delay product. It takes the least delay, or a queue
// would justify a longer one.
func (p *path) product() int { return int(min(p.rate*p.seen.minRTT.Seconds(), 1<<30)) }
