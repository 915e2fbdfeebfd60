package main

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"strconv"
	"time"

	"golang.org/x/sync/errgroup"
)

// A protocol is how to hand events to a server. All servers get the same lean
// generator, since it shares the processors with them: a request is encoded once,
// and only its digits change.
type protocol struct {
	// greet, if set, runs once on a new connection.
	greet  func(c *conn, sender int) error
	encode func(sender int, events [][]byte) []byte
	// awaitAck reads the answer to a request of n events.
	awaitAck func(c *conn, n int) error
}

// A conn is a TCP connection that closes when its context ends.
type conn struct {
	net.Conn
	r *bufio.Reader
}

func dial(ctx context.Context, addr string) (*conn, error) {
	c, err := new(net.Dialer).DialContext(ctx, "tcp", addr)
	if err != nil {
		return nil, err
	}
	context.AfterFunc(ctx, func() { _ = c.Close() })
	return &conn{Conn: c, r: bufio.NewReaderSize(c, 64<<10)}, nil
}

// line reads up to a CRLF. Like payload's, its result lasts until the next read.
func (c *conn) line() ([]byte, error) {
	line, err := c.r.ReadSlice('\n')
	return bytes.TrimSuffix(line, []byte("\r\n")), err
}

// payload reads as many bytes as the digits say, and skips trailer more.
func (c *conn) payload(digits []byte, trailer int) ([]byte, error) {
	n, err := strconv.ParseUint(string(digits), 10, 16)
	if err != nil {
		return nil, err
	}
	b, err := c.r.Peek(int(n) + trailer)
	if err != nil {
		return nil, err
	}
	_, err = c.r.Discard(len(b))
	return b[:n], err
}

// A load is senders that each have one request in flight. It can be run more
// than once, and goes on where it stopped.
type load struct {
	protocol   protocol
	perRequest int
	acked      [senders]int // Requests.
	started    time.Time    // Of the last run, once connected.
}

func (l *load) events() (n int) {
	for _, requests := range l.acked {
		n += requests * l.perRequest
	}
	return n
}

// rate is the events a second from the start of the only run until now.
func (l *load) rate() float64 { return float64(l.events()) / time.Since(l.started).Seconds() }

// runFor sends for d, and then waits for the requests in flight.
func (l *load) runFor(ctx context.Context, addr string, d time.Duration) error {
	return l.run(ctx, addr, func(int) bool { return time.Since(l.started) < d })
}

// send sends at least so many events.
func (l *load) send(ctx context.Context, addr string, events int) error {
	return l.run(ctx, addr, func(requests int) bool { return requests*l.perRequest*senders < events })
}

func (l *load) run(ctx context.Context, addr string, more func(requests int) bool) error {
	group, ctx := errgroup.WithContext(ctx)
	var conns [senders]*conn
	for sender := range conns {
		c, err := dial(ctx, addr)
		if err == nil && l.protocol.greet != nil {
			err = l.protocol.greet(c, sender)
		}
		if err != nil {
			return errors.Join(err, group.Wait())
		}
		conns[sender] = c
	}
	l.started = time.Now()
	for sender, c := range conns {
		group.Go(func() error {
			if err := l.runSender(c, sender, more); err != nil {
				return fmt.Errorf("sender %d, request %d: %w", sender, l.acked[sender], err)
			}
			return nil
		})
	}
	return group.Wait()
}

func (l *load) runSender(c *conn, sender int, more func(requests int) bool) error {
	events := make([][]byte, l.perRequest)
	for line := range events {
		events[line] = stamp([]byte(blankEvent), sender, 0, line)
	}
	request := l.protocol.encode(sender, events)
	events = eventsIn(request)

	var number [requestDigits]byte
	for sent := 0; more(sent); sent++ {
		putDigits(number[:], l.acked[sender])
		for _, event := range events {
			copy(event[requestAt:], number[:])
		}
		if _, err := c.Write(request); err != nil {
			return err
		}
		if err := l.protocol.awaitAck(c, l.perRequest); err != nil {
			return err
		}
		l.acked[sender]++
	}
	return nil
}
