package link

import (
	"crypto/tls"
	"errors"
	"net"
	"time"
)

const (
	// handshakeGrace covers a client's part of a handshake, which takes up to two round trips.
	// To displace it would waste the dearest work that a server does for it.
	handshakeGrace = 2 * time.Second
	// maxHandshake has room for a chain of certificates, and a full record behind it.
	// crypto/tls would hold 256 KiB of a message for as long as its end is held back.
	maxHandshake = 32 << 10
)

var errLongHandshake = errors.New("the TLS handshake is over the limit of 32 KiB")

// ServeTLS is [tls.Server] for an admitted connection. Once the client has begun its
// handshake, it is safe from newcomers for 2 s more. It may send 32 KiB until the server
// calls [Conn.SetActive], as [ConnState] does.
func (c *Conn) ServeTLS(cfg *tls.Config) *tls.Conn { return tls.Server(&stranger{Conn: c}, cfg) }

// A stranger is what lies under TLS.
type stranger struct {
	*Conn
	read int
}

func (s *stranger) NetConn() net.Conn { return s.Conn }

func (s *stranger) Read(p []byte) (int, error) {
	if s.seat.known.Load() {
		return s.Conn.Read(p)
	}
	if s.read == maxHandshake {
		return 0, errLongHandshake
	}
	n, err := s.Conn.Read(p[:min(len(p), maxHandshake-s.read)])
	if s.read == 0 && n > 0 {
		s.SetIdle(time.Now().Add(handshakeGrace))
	}
	s.read += n
	return n, err
}
