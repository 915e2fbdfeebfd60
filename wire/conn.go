package wire

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"time"

	"github.com/weirflow/weir/limit"
	"github.com/weirflow/weir/link"
)

// A conn is either end of a connection. One goroutine reads it, and any may send.
type conn struct {
	socket net.Conn
	frames *frameReader
	out    *link.Writer
	// silence is how long a read may take. It is zero during the handshake, which
	// has one deadline for all of it.
	silence time.Duration
	heard   time.Time // about when bytes last came
}

func newConn(socket net.Conn, on *link.Link) (*conn, error) {
	out, err := on.NewWriter(socket)
	if err != nil {
		socket.Close()
		return nil, err
	}
	c := &conn{socket: socket, out: out}
	c.frames = newFrameReader(c)
	return c, nil
}

// establish ends the handshake.
func (c *conn) establish(silence time.Duration) error {
	c.silence, c.heard = silence, time.Now()
	return c.socket.SetDeadline(time.Time{})
}

// Read is for frames.
func (c *conn) Read(p []byte) (int, error) {
	if c.silence == 0 {
		return c.socket.Read(p)
	}
	if err := c.socket.SetReadDeadline(time.Now().Add(c.silence)); err != nil {
		return 0, err
	}
	n, err := c.socket.Read(p)
	c.heard = time.Now()
	if errors.Is(err, os.ErrDeadlineExceeded) {
		err = fmt.Errorf("nothing was heard for %v", c.silence)
	}
	return n, err
}

// classOf returns the class of a stream's messages. All that steers them is urgent.
func classOf(priority limit.Priority) link.Class {
	switch {
	case priority > limit.Normal:
		return link.High
	case priority < limit.Normal:
		return link.Low
	}
	return link.Normal
}

// send queues a frame whose payload goes on with more. If it fails, either ctx
// has ended or the connection is closed, which its reader will find.
func (c *conn) send(ctx context.Context, class link.Class, f *frame, more ...byte) error {
	var room [maxLead]byte
	_, err := c.out.Write(ctx, class, f.appendLead(room[:0], len(more)), f.tail, more)
	return err
}

// sendWhole sends head and body in pieces, each as short as the link needs it to
// be. The first goes in f, which is given their size.
func (c *conn) sendWhole(ctx context.Context, class link.Class, f frame, head, body []byte) error {
	f.numbers[1] = uint64(len(head) + len(body))
	for len(head)+len(body) > 0 {
		room := min(c.out.Chunk(), maxPayload) - maxLead
		f.tail, head = cut(head, room)
		var more []byte
		more, body = cut(body, room-len(f.tail))
		if err := c.send(ctx, class, &f, more...); err != nil {
			return err
		}
		f.kind = kindMore
	}
	return nil
}

func cut(b []byte, most int) (front, rest []byte) {
	n := min(len(b), most)
	return b[:n], b[n:]
}

// linkFor returns the link that was configured, which stays its owner's to close, or
// else a new one.
func linkFor(configured *link.Link, maxBytes int) (_ *link.Link, done func() error) {
	if configured != nil {
		return configured, func() error { return nil }
	}
	own, _ := link.New(link.Config{MaxBytes: maxBytes}) // The size has been checked.
	return own, own.Close
}

func checkName(stream string) error {
	if len(stream) == 0 || len(stream) > maxName {
		return fmt.Errorf("wire: a stream's name has %d bytes, and must have 1 to %d", len(stream), maxName)
	}
	return nil
}
