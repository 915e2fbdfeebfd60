package wire

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"strings"
	"sync"
	"time"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/internal/await"
	"github.com/weirflow/weir/limit"
	"github.com/weirflow/weir/link"
)

// ClientConfig describes a [Client]. Only Address is needed.
type ClientConfig struct {
	// Address is the server's host and port.
	Address string
	Token   string
	// TLS, if not nil, is used. Its ServerName defaults to the host of Address.
	TLS *tls.Config
	// Dial connects to Address. The default is a [net.Dialer]'s, over TCP.
	Dial func(ctx context.Context, address string) (net.Conn, error)

	// Link carries what is sent; give one to set its rate or to share it. The
	// default is one that finds its own rate, with a budget of 1 MiB.
	Link *link.Link
	// WindowBytes is the most bytes in flight for each producer or subscription, unless
	// one message is larger. The default is 1 MiB. A producer also keeps within
	// what the server has for it, and its batches within a quarter of that.
	WindowBytes int

	// Timeout bounds connecting, and then how long the server may be silent. The
	// default is 30 s.
	Timeout time.Duration
	// Backoff spaces out tries. Its Max defaults to 2 s here.
	Backoff limit.Backoff
}

const maxWindow = 512 << 20

func (cfg *ClientConfig) complete() error {
	host, port, err := net.SplitHostPort(cfg.Address)
	switch {
	case cfg.Dial == nil && (err != nil || port == "" || strings.ContainsAny(cfg.Address, "/@?")):
		return errors.New("the address must be a host and a port, such as 127.0.0.1:7471") // It may be a URL with a secret.
	case len(cfg.Token) > maxToken:
		return fmt.Errorf("the token may have at most %d bytes", maxToken)
	case cfg.WindowBytes < 0 || cfg.WindowBytes > maxWindow:
		return fmt.Errorf("WindowBytes is %d and must be 0 to %d", cfg.WindowBytes, maxWindow)
	case min(cfg.Timeout, cfg.Backoff.Initial, cfg.Backoff.Max) < 0:
		return errors.New("neither Timeout nor Backoff may be negative")
	}
	if cfg.TLS != nil {
		cfg.TLS = cfg.TLS.Clone()
		cfg.TLS.ServerName = cmp.Or(cfg.TLS.ServerName, host)
	}
	if cfg.Dial == nil {
		cfg.Dial = func(ctx context.Context, address string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "tcp", address)
		}
	}
	cfg.WindowBytes, cfg.Timeout = cmp.Or(cfg.WindowBytes, 1<<20), cmp.Or(cfg.Timeout, defaultSilence)
	cfg.Backoff.Max = cmp.Or(cfg.Backoff.Max, max(2*time.Second, cfg.Backoff.Initial))
	return nil
}

// A Client is one connection to a server, made when it is needed and made again
// when it is lost. It is safe for concurrent use.
type Client struct {
	cfg       ClientConfig
	closeLink func() error
	ctx       context.Context
	stop      context.CancelCauseFunc
	jobs      group

	mu   sync.Mutex
	last *dial
}

// A dial is one try at connecting, which all who need a connection share.
type dial struct {
	done chan struct{}
	conn *clientConn
	err  error
	// spent marks one that is of no more use. It needs Client.mu.
	spent bool
}

// NewClient returns a client. It connects when it is first used.
func NewClient(cfg ClientConfig) (*Client, error) {
	if err := cfg.complete(); err != nil {
		return nil, fmt.Errorf("wire: %w", err)
	}
	c := &Client{cfg: cfg}
	c.cfg.Link, c.closeLink = linkFor(cfg.Link, 1<<20)
	c.ctx, c.stop = context.WithCancelCause(context.Background())
	return c, nil
}

// Close closes the producers and the connection, and fails the subscriptions.
func (c *Client) Close() error {
	c.stop(weir.ErrClosed)
	c.jobs.close()
	return c.closeLink()
}

// Ping connects if need be, and returns the time of a round trip. It tries once.
func (c *Client) Ping(ctx context.Context) (time.Duration, error) {
	answered := await.NewNudge()
	ch, err := c.open(ctx, link.Urgent, func(f *frame) error {
		if f.kind != kindPong {
			return f.unexpected()
		}
		answered.Send()
		return nil
	})
	if err != nil {
		return 0, c.fail(err)
	}
	defer ch.close()
	start := time.Now()
	ch.send(&frame{kind: kindPing})
	if err := answered.Wait(ch.ctx); err != nil {
		return 0, c.fail(err)
	}
	return time.Since(start), nil
}

// open returns a new channel, whose frames are sent in that class.
func (c *Client) open(ctx context.Context, class link.Class, receive func(*frame) error) (*channel, error) {
	d := c.dial()
	if d == nil {
		return nil, weir.ErrClosed
	}
	select {
	case <-d.done:
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
	if d.err != nil {
		return nil, d.err
	}
	return d.conn.open(ctx, class, receive), nil
}

// dial returns the present dial or a new one, or nil if the client is closed.
func (c *Client) dial() *dial {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.last != nil && !c.last.spent {
		return c.last
	}
	d := &dial{done: make(chan struct{})}
	if !c.jobs.start(func() { c.keep(d) }) {
		return nil
	}
	c.last = d
	return d
}

// keep makes a connection, and reads it for as long as it lasts.
func (c *Client) keep(d *dial) {
	spend := func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		d.spent = true
	}
	d.conn, d.err = c.connect()
	close(d.done)
	if d.err != nil {
		// For a moment the failure stands for others too, or each stream would dial for itself.
		_ = await.Sleep(c.ctx, c.cfg.Backoff.Delay(1, nil)/2)
		spend()
		return
	}
	err := d.conn.read()
	spend()
	d.conn.close(c.unreachable(fmt.Errorf("the connection was lost: %w", err)))
}

// unreachable returns the error for a failure of the connection.
func (c *Client) unreachable(err error) error {
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	switch {
	case c.ctx.Err() != nil:
		return weir.ErrClosed
	case untrusted, errors.Is(err, ErrDenied):
		return marked(ErrDenied, err)
	}
	return marked(errUnreachable, err)
}

// pause returns how long to wait after that many failures in a row. A busy server
// is taken at its word, plus a little so that its clients do not return together.
func (c *Client) pause(failures int, cause error) time.Duration {
	if wait, _ := weir.RetryAfter(cause); wait > 0 {
		return wait + rand.N(wait/4+1)
	}
	return c.cfg.Backoff.Delay(failures, cause)
}

func (c *Client) fail(err error) error { return fmt.Errorf("wire %s: %w", c.cfg.Address, err) }

// failOn names the stream in err, unless that is nil.
func (c *Client) failOn(stream string, err error) error {
	if err == nil {
		return nil
	}
	return c.fail(fmt.Errorf("stream %q: %w", stream, err))
}
