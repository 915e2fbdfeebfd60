package rabbitmq

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/url"
	"strings"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

const (
	// connectTimeout bounds connecting and declaring.
	connectTimeout = 30 * time.Second
	// closeTimeout bounds a goodbye, which a blocked or frozen broker never answers.
	closeTimeout = 2 * time.Second
)

// A broker is where to connect, and as whom.
type broker struct {
	url, user string
	tls       *tls.Config
}

// newBroker checks a URL. Its errors quote none of it, as any part may be a secret.
func newBroker(rawURL string, tlsConfig *tls.Config) (broker, error) {
	if !strings.HasPrefix(rawURL, "amqp://") && !strings.HasPrefix(rawURL, "amqps://") {
		return broker{}, errors.New("url must start with amqp:// or amqps://")
	}
	uri, err := amqp.ParseURI(rawURL)
	u, _ := url.Parse(rawURL)
	// An @ after the host ends a password that had a bare slash, and was taken for the host.
	if err != nil || u.Hostname() == "" || uri.Port > 65535 || u.Fragment != "" || strings.Contains(u.EscapedPath()+u.RawQuery, "@") {
		return broker{}, errors.New("url is malformed: check its host, port and query, and percent-encode special characters in its password and virtual host")
	}
	if uri.Scheme != "amqps" && (tlsConfig != nil || uri.CACertFile+uri.CertFile != "") {
		return broker{}, errors.New("tls is set, but the url is not amqps")
	}
	return broker{url: rawURL, user: uri.Username, tls: tlsConfig}, nil
}

// A connection is one that can always be ended: the client's own calls take no
// context, and wait for as long as the broker does not read.
type connection struct {
	*amqp.Connection
	socket *socket
}

// connect dials and runs prepare, and gives up on both when ctx or its owner's life ends.
func (b broker) connect(ctx, life context.Context, name string, prepare func(context.Context, *connection) error) (*connection, error) {
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	defer context.AfterFunc(life, cancel)()
	c := &connection{}
	keep := func() bool { return true }
	cfg := amqp.Config{TLSClientConfig: b.tls.Clone(), Properties: amqp.NewConnectionProperties()}
	cfg.Properties.SetClientConnectionName(name)
	cfg.Dial = func(network, address string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, network, address)
		if err != nil {
			return nil, err
		}
		c.socket = &socket{Conn: conn}
		keep = context.AfterFunc(ctx, c.drop)
		return c.socket, nil
	}

	var err error
	if c.Connection, err = amqp.DialConfig(b.url, cfg); err != nil {
		err = fmt.Errorf("connecting: %w", err)
	} else if err = prepare(ctx, c); err != nil {
		c.close()
	}
	if !keep() {
		err = fmt.Errorf("connecting: %w", ctx.Err())
	}
	if err != nil {
		return nil, err
	}
	return c, nil
}

// drop ends the connection at once, and with it every call that is waiting.
func (c *connection) drop() { c.socket.Close() }

// close ends the connection once the broker has dealt with what was sent.
func (c *connection) close() {
	defer time.AfterFunc(closeTimeout, c.drop).Stop()
	_ = c.Close() // It is over either way.
}

// A socket can be told to outlast silence. While the broker blocks a connection,
// the client's heartbeat waits behind a publish and stops extending the deadline.
type socket struct {
	net.Conn
	patient atomic.Bool
}

func (s *socket) setPatient(patient bool) {
	s.patient.Store(patient)
	_ = s.Conn.SetReadDeadline(time.Time{}) // The next frame sets it again.
}

func (s *socket) SetReadDeadline(t time.Time) error {
	if s.patient.Load() {
		t = time.Time{}
	}
	return s.Conn.SetReadDeadline(t)
}

// A channel knows why it was closed.
type channel struct {
	*amqp.Channel
	closes chan *amqp.Error
}

func (c *connection) channel() (channel, error) {
	ch, err := c.Channel()
	if err != nil {
		return channel{}, fmt.Errorf("opening a channel: %w", err)
	}
	return channel{ch, ch.NotifyClose(make(chan *amqp.Error, 1))}, nil
}

// explain returns why the channel was closed if it was, and otherwise err. It
// tells the reason once.
func (ch channel) explain(err error) error {
	if ch.IsClosed() {
		if reason := <-ch.closes; reason != nil {
			return reason
		}
	}
	return err
}

// refused reports whether err is the broker's answer with that code and text.
func refused(err error, code int, text string) bool {
	e, ok := errors.AsType[*amqp.Error](err)
	return ok && e.Code == code && strings.Contains(e.Reason, text)
}

// named says whose error it is.
func named(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("rabbitmq: %w", err)
}
