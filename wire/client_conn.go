package wire

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"sync"
	"time"

	"github.com/weirflow/weir/internal/await"
	"github.com/weirflow/weir/internal/recall"
	"github.com/weirflow/weir/link"
)

// A clientConn is the client's end of a connection.
type clientConn struct {
	*conn
	client *Client
	window int           // of each producer
	beat   time.Duration // between pings

	mu       sync.Mutex // held while a channel receives, so none does once it is closed
	channels map[uint32]*channel
	latest   uint32
	lost     error
}

func (c *Client) connect() (*clientConn, error) {
	ctx, cancel := context.WithTimeout(c.ctx, c.cfg.Timeout)
	defer cancel()
	plain, err := c.cfg.Dial(ctx, c.cfg.Address)
	if err != nil {
		return nil, c.unreachable(err)
	}
	recall.AtClose(plain)
	plain = c.cfg.Link.Wrap(plain)
	socket := plain
	if c.cfg.TLS != nil {
		socket = tls.Client(plain, c.cfg.TLS)
	}
	cc := &clientConn{client: c, channels: map[uint32]*channel{}}
	if cc.conn, err = newConn(socket, c.cfg.Link); err != nil {
		return nil, c.unreachable(err)
	}
	inTime := context.AfterFunc(ctx, func() { plain.Close() })
	err = cc.greet(ctx)
	if !inTime() {
		err = fmt.Errorf("no answer in %v", c.cfg.Timeout)
	}
	if err != nil {
		cc.out.Close()
		return nil, c.unreachable(err)
	}
	return cc, nil
}

func (cc *clientConn) greet(ctx context.Context) error {
	cfg := &cc.client.cfg
	if secure, ok := cc.socket.(*tls.Conn); ok {
		if err := secure.HandshakeContext(ctx); err != nil {
			return fmt.Errorf("TLS handshake: %w", err)
		}
	}
	if err := cc.send(ctx, link.Urgent, &frame{kind: kindHello, numbers: numbers{version}, tail: []byte(cfg.Token)}); err != nil {
		return err
	}
	var answer frame
	switch err := cc.frames.read(&answer); {
	case err != nil:
		return fmt.Errorf("handshake: %w (is this a wire server, and does it agree about TLS?)", err)
	case answer.kind == kindEnd:
		return reason(&answer)
	case answer.kind != kindWelcome:
		return answer.unexpected()
	case answer.numbers[0] != version:
		return fmt.Errorf("%w: the server speaks version %d, and this client %d", ErrDenied, answer.numbers[0], version)
	}
	cc.beat = max(min(cfg.Timeout, fromMillis(answer.numbers[1]))/3, time.Millisecond)
	cc.window = int(min(answer.numbers[2]/2, uint64(cfg.WindowBytes), maxWhole)) // Any stream may hold half of the largest batch.
	cc.frames.widen()
	return cc.establish(cfg.Timeout)
}

// read hands frames to their channels, and returns why the connection is over.
func (cc *clientConn) read() error {
	ctx, cancel := context.WithCancel(cc.client.ctx)
	defer cancel()
	cc.client.jobs.start(func() { cc.keepAlive(ctx) })
	defer context.AfterFunc(ctx, func() { link.ConnOf(cc.socket).Close() })()
	var f frame
	for {
		err := cc.frames.read(&f)
		if err == nil {
			err = cc.handle(&f)
		} else if stalled, ok := errors.AsType[*link.StalledError](cc.out.Err()); ok {
			err = stalled
		} else if errors.Is(err, io.EOF) {
			err = errors.New("the server closed it")
		}
		if err != nil {
			return err
		}
	}
}

func (cc *clientConn) keepAlive(ctx context.Context) {
	for await.Sleep(ctx, cc.beat) == nil {
		if cc.send(ctx, link.Urgent, &frame{kind: kindPing}) != nil {
			return
		}
	}
}

func (cc *clientConn) handle(f *frame) error {
	cc.mu.Lock()
	defer cc.mu.Unlock()
	ends := f.kind == kindEnd || f.kind == kindBusy
	switch ch := cc.channels[f.channel]; {
	case f.channel == 0 && ends:
		return reason(f)
	case ch == nil: // A pong, or something that was on its way when its channel ended.
	case ends:
		delete(cc.channels, f.channel)
		ch.end(reason(f))
	default:
		return ch.receive(f)
	}
	return nil
}

func (cc *clientConn) close(cause error) {
	cc.mu.Lock()
	cc.lost = cause
	for _, ch := range cc.channels {
		ch.end(cause)
	}
	clear(cc.channels)
	cc.mu.Unlock()
	cc.out.Close()
}

// A channel is one use of a connection. The cause of its context is why it ended.
// Its frames all go in one class, so that they stay in order.
type channel struct {
	conn    *clientConn
	id      uint32
	class   link.Class
	receive func(*frame) error // must not wait
	ctx     context.Context
	end     context.CancelCauseFunc
}

func (cc *clientConn) open(ctx context.Context, class link.Class, receive func(*frame) error) *channel {
	ch := &channel{conn: cc, class: class, receive: receive}
	ch.ctx, ch.end = context.WithCancelCause(ctx)
	cc.mu.Lock()
	defer cc.mu.Unlock()
	if cc.lost != nil {
		ch.end(cc.lost)
		return ch
	}
	for ch.id == 0 || cc.channels[ch.id] != nil {
		cc.latest++
		ch.id = cc.latest
	}
	cc.channels[ch.id] = ch
	return ch
}

// send returns once f is queued or the channel has ended.
func (ch *channel) send(f *frame) {
	f.channel = ch.id
	if ch.conn.send(ch.ctx, ch.class, f) != nil {
		<-ch.ctx.Done()
	}
}

// publish is send for a batch.
func (ch *channel) publish(sequence uint64, records []byte) {
	first := frame{kind: kindPublish, channel: ch.id, numbers: numbers{sequence}}
	if ch.conn.sendWhole(ch.ctx, ch.class, first, nil, records) != nil {
		<-ch.ctx.Done()
	}
}

// close ends the channel, and tells the server if it does not know.
func (ch *channel) close() {
	cc := ch.conn
	ch.end(nil)
	cc.mu.Lock()
	defer cc.mu.Unlock()
	if cc.channels[ch.id] != ch {
		return
	}
	delete(cc.channels, ch.id)
	cc.client.jobs.start(func() { // The link may be full.
		_ = cc.send(cc.client.ctx, ch.class, &frame{kind: kindCancel, channel: ch.id})
	})
}
