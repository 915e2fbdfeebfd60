//go:build linux

package faults

import (
	"bytes"
	"context"
	"encoding/binary"
	"math/rand/v2"
	"net"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	. "github.com/weirflow/weir/internal/testenv"
)

// A spell is a time during which a proxy or a receiver misbehaves.
type spell struct {
	kind string
	// over is closed at its end.
	over <-chan struct{}
}

// A mood holds the spell that is in force, if any is.
type mood struct {
	current atomic.Pointer[spell]
	// answering tells whoever waits that a request has had its effect, and is being answered.
	answering chan struct{}
}

func (m *mood) noteAnswer() {
	select {
	case m.answering <- struct{}{}:
	default:
	}
}

func (m *mood) now() spell {
	if s := m.current.Load(); s != nil {
		return *s
	}
	return spell{}
}

// cast puts a spell in force until ctx ends.
func (m *mood) cast(ctx context.Context, kind string) {
	over := make(chan struct{})
	m.current.Store(&spell{kind, over})
	<-ctx.Done()
	m.current.Store(nil)
	close(over)
}

// A proxy is the network before a server.
type proxy struct {
	mood
	address, target string
	// decisive picks the requests whose replies are worth losing.
	decisive func(request []byte) bool
}

func commits(request []byte) bool { return bytes.Contains(bytes.ToUpper(request), []byte("COMMIT")) }
func oneInThree([]byte) bool      { return rand.N(3) == 0 }

func newProxy(t *testing.T, target string, decisive func([]byte) bool) *proxy {
	listener := Must(net.Listen("tcp", "127.0.0.1:0"))
	p := &proxy{address: listener.Addr().String(), target: target, decisive: decisive}
	p.answering = make(chan struct{})
	Background(t, func(ctx context.Context) error {
		var serving sync.WaitGroup
		defer serving.Wait()
		context.AfterFunc(ctx, func() { listener.Close() })
		for client, _ := listener.Accept(); client != nil; client, _ = listener.Accept() {
			serving.Go(func() { p.serve(ctx, client) })
		}
		return nil
	})
	return p
}

func (p *proxy) serve(ctx context.Context, client net.Conn) {
	defer client.Close()
	defer context.AfterFunc(ctx, func() { client.Close() })()
	server, err := net.Dial("tcp", p.target)
	if err != nil {
		return
	}
	var doom atomic.Pointer[spell]
	var decided atomic.Bool
	var requests sync.WaitGroup
	defer requests.Wait()
	requests.Go(func() {
		p.forward(server, client, func(request []byte) []byte {
			decided.Store(p.decisive(request))
			if s := p.now(); s.kind == loseReply && decided.Load() {
				doom.Store(&s)
			}
			return request
		})
	})
	// Kafka's replies name its address, by which clients would go round the proxy.
	direct, proxied := asKafkaWrites(p.target), asKafkaWrites(p.address)
	p.forward(client, server, func(reply []byte) []byte {
		s := doom.Load()
		if decided.Load() {
			p.noteAnswer()
		}
		if s == nil {
			return bytes.ReplaceAll(reply, direct, proxied)
		}
		if rand.N(2) == 0 {
			<-s.over // The client is left in doubt, for another fault to find it so.
		}
		return nil
	})
}

// forward copies what pass returns, and closes both ends when that is nil.
func (p *proxy) forward(to, from net.Conn, pass func([]byte) []byte) {
	defer to.Close()
	defer from.Close()
	buffer := make([]byte, 32<<10)
	for {
		n, err := from.Read(buffer)
		if err != nil {
			return
		}
		if data := pass(buffer[:n]); data == nil || !p.write(to, from, data) {
			return
		}
	}
}

func (p *proxy) write(to, from net.Conn, data []byte) (ok bool) {
	for len(data) > 0 {
		n := len(data)
		switch s := p.now(); s.kind {
		case stall:
			<-s.over
		case trickle:
			n = min(n, 100)
			time.Sleep(20 * time.Millisecond)
		case flap:
			if rand.N(3) == 0 {
				_, _ = to.Write(data[:rand.N(n)])
				return false
			}
		}
		if wasReset(from) {
			return false
		}
		if _, err := to.Write(data[:n]); err != nil {
			return false
		}
		data = data[n:]
	}
	return true
}

// wasReset tells that a sender has thrown away what it had yet to send. What a slow link holds
// up is really still with its sender, so the proxy drops that too. After a plain close it goes on.
func wasReset(conn net.Conn) (reset bool) {
	_ = Must(conn.(*net.TCPConn).SyscallConn()).Control(func(fd uintptr) {
		info, err := unix.GetsockoptTCPInfo(int(fd), unix.IPPROTO_TCP, unix.TCP_INFO)
		reset = err == nil && info.State == unix.BPF_TCP_CLOSE
	})
	return reset
}

func asKafkaWrites(address string) []byte {
	a := netip.MustParseAddrPort(address)
	return slices.Concat([]byte(a.Addr().String()), binary.BigEndian.AppendUint32(nil, uint32(a.Port())))
}
