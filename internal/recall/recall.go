// Package recall keeps a write that was abandoned from landing after its retry.
//
// A kernel goes on sending what a socket holds after it is closed, even by the death of
// its process. On a slow link that can outlast a restart, and put old messages after new.
package recall

import (
	"context"
	"crypto/tls"
	"net"
	"time"
)

// Dial is for an HTTP transport, and applies AtClose. It has a timeout of its own, since a
// connection that is being made outlives the request that asked for it.
func Dial(ctx context.Context, network, address string) (net.Conn, error) {
	conn, err := (&net.Dialer{Timeout: 30 * time.Second}).DialContext(ctx, network, address)
	AtClose(conn)
	return conn, err
}

// AtClose has what conn has yet to send thrown away when it closes.
func AtClose(conn net.Conn) { linger(conn, 0) }

// Never undoes AtClose.
func Never(conn net.Conn) { linger(conn, -1) }

func linger(conn net.Conn, seconds int) {
	switch conn := conn.(type) {
	case *tls.Conn:
		linger(conn.NetConn(), seconds)
	case *net.TCPConn:
		_ = conn.SetLinger(seconds) // It fails only if the connection is gone already.
	}
}
