package wire

import "net"

// A Subscriber is a client that follows a stream.
type Subscriber struct {
	Addr   net.Addr
	Stream string
}

// Awaited returns the subscribers that the server is waiting for at this moment,
// to grant credit or to take a message. One that is there time after time is slow.
func (s *Server) Awaited() (awaited []Subscriber) {
	for key := range s.feeds.Range {
		if out := key.(*feed); out.sending.Load() {
			awaited = append(awaited, Subscriber{out.session.conn.socket.RemoteAddr(), out.holder.stream})
		}
	}
	return awaited
}
