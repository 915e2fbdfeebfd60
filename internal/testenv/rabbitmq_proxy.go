package testenv

import (
	"context"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
)

// A RabbitProxy stands before a broker, and can lose what its clients send.
type RabbitProxy struct {
	// URL is the broker's URL, by way of the proxy.
	URL string

	spell atomic.Pointer[proxySpell]
}

// A proxySpell is the time between two cuts.
type proxySpell struct {
	ctx  context.Context
	cut  context.CancelFunc
	deaf atomic.Bool
}

// NewProxy runs a proxy until the test ends.
func (r *Rabbit) NewProxy(t testing.TB) *RabbitProxy {
	listener := Must(net.Listen("tcp", "127.0.0.1:0"))
	p := &RabbitProxy{URL: strings.Replace(r.URL, r.Address, listener.Addr().String(), 1)}
	p.Cut()
	var accepting, serving sync.WaitGroup
	accepting.Go(func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			serving.Go(func() { p.spell.Load().serve(client, r.Address) })
		}
	})
	t.Cleanup(func() {
		listener.Close()
		accepting.Wait()
		p.spell.Load().cut()
		serving.Wait()
	})
	return p
}

// Deafen throws away what clients send, such as acknowledgements, until the next Cut.
func (p *RabbitProxy) Deafen() { p.spell.Load().deaf.Store(true) }

// Cut closes every connection. New ones go through.
func (p *RabbitProxy) Cut() {
	next := &proxySpell{}
	next.ctx, next.cut = context.WithCancel(context.Background())
	if last := p.spell.Swap(next); last != nil {
		last.cut()
	}
}

func (s *proxySpell) serve(client net.Conn, target string) {
	defer client.Close()
	defer context.AfterFunc(s.ctx, func() { client.Close() })()
	server, err := net.Dial("tcp", target)
	if err != nil {
		return
	}
	always := func([]byte) bool { return true }
	var requests sync.WaitGroup
	requests.Go(func() { forward(mutedConn{server, &s.deaf}, client, always) })
	forward(client, server, always)
	requests.Wait()
}

// A mutedConn is a connection whose writes can be made to go nowhere.
type mutedConn struct {
	net.Conn
	muted *atomic.Bool
}

func (m mutedConn) Write(b []byte) (int, error) {
	if m.muted.Load() {
		return len(b), nil
	}
	return m.Conn.Write(b)
}
