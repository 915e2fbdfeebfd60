package testenv

import (
	"bytes"
	"context"
	"net"
	"net/url"
	"sync"
	"sync/atomic"
	"testing"
)

// A Proxy stands before a PostgreSQL or MySQL server that is spoken to without
// TLS, and can lose the reply to a COMMIT.
type Proxy struct {
	// URL is the database's URL, by way of the proxy.
	URL string

	untilCut, cuts atomic.Int64
}

// NewProxy runs a proxy until the test ends.
func NewProxy(t testing.TB, databaseURL string) *Proxy {
	listener := Must(net.Listen("tcp", "127.0.0.1:0"))
	u := Must(url.Parse(databaseURL))
	target := u.Host
	u.Host = listener.Addr().String()
	p := &Proxy{URL: u.String()}

	ctx, stop := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			running.Go(func() { p.serve(ctx, client, target) })
		}
	})
	t.Cleanup(func() {
		listener.Close()
		stop()
		running.Wait()
	})
	return p
}

// CutCommit lets the nth COMMIT from now reach the server, and closes its
// connection in place of passing on the reply. The next is number 1.
func (p *Proxy) CutCommit(n int) { p.untilCut.Store(int64(n)) }

// Cuts returns how many replies have been lost.
func (p *Proxy) Cuts() int { return int(p.cuts.Load()) }

func (p *Proxy) serve(ctx context.Context, client net.Conn, target string) {
	defer client.Close()
	defer context.AfterFunc(ctx, func() { client.Close() })()
	server, err := net.Dial("tcp", target)
	if err != nil {
		return
	}
	var doomed atomic.Bool
	var requests sync.WaitGroup
	requests.Go(func() {
		forward(server, client, func(request []byte) bool {
			if endsInCommit(request) && p.untilCut.Add(-1) == 0 {
				doomed.Store(true)
			}
			return true
		})
	})
	forward(client, server, func([]byte) bool {
		if doomed.Load() {
			p.cuts.Add(1)
			return false
		}
		return true
	})
	requests.Wait()
}

// forward copies for as long as pass allows, and then closes both ends.
func forward(to, from net.Conn, pass func([]byte) bool) {
	defer to.Close()
	defer from.Close()
	buffer := make([]byte, 64<<10)
	for {
		n, err := from.Read(buffer)
		if err != nil || !pass(buffer[:n]) {
			return
		}
		if _, err := to.Write(buffer[:n]); err != nil {
			return
		}
	}
}

// endsInCommit recognises the statement in both protocols: it is the end of its
// packet, but for PostgreSQL's closing NUL, and the client then waits.
func endsInCommit(request []byte) bool {
	const word = "COMMIT"
	request = bytes.TrimSuffix(request, []byte{0})
	return bytes.EqualFold(request[max(0, len(request)-len(word)):], []byte(word))
}
