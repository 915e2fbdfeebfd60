package main

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
)

// A scenario is a sender that fills a link with bulk, and sends control messages too.
type scenario struct {
	sender       launcher
	congestion   string
	oneWay       time.Duration
	tls          bool
	warm, window time.Duration
	// halve cuts the link's rate a quarter of the way into the window.
	halve bool
	// bulkOnly does not wait for the window's control messages to arrive.
	bulkOnly bool
}

type outcome struct {
	controlP99 time.Duration // Above the path's delay.
	bulk       float64       // Mbit/s.
}

// worst runs one connection and fifty, each on a link of its own, and returns the
// worse of each figure.
func (s scenario) worst(ctx context.Context) (outcome, error) {
	var one, many outcome
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() (err error) { one, err = s.run(ctx, 1); return err })
	group.Go(func() (err error) { many, err = s.run(ctx, 50); return err })
	err := group.Wait()
	return outcome{max(one.controlP99, many.controlP99), min(one.bulk, many.bulk)}, err
}

func (s scenario) run(ctx context.Context, connections int) (outcome, error) {
	var path network
	defer path.close()
	if err := path.build(s.congestion, s.oneWay); err != nil {
		return outcome{}, err
	}
	var sender *senderProcess
	if err := path.sender.enter(func() (err error) { sender, err = s.sender.start(ctx, senderIP); return err }); err != nil {
		return outcome{}, err
	}
	defer sender.stop()

	// All connect at once: one at a time, the later ones would wait behind the first's bulk.
	r := &recording{from: monotonic() + s.warm, unfinished: connections, finished: make(chan struct{})}
	r.until = r.from + s.window
	group, ctx := errgroup.WithContext(ctx)
	for range connections {
		group.Go(func() error {
			var conn net.Conn
			err := path.receiver.enter(func() (err error) { conn, err = net.Dial("tcp", sender.address); return err })
			if err != nil {
				return err
			}
			context.AfterFunc(ctx, func() { conn.Close() })
			return r.receive(conn, s)
		})
	}
	group.Go(func() error {
		if s.halve {
			time.Sleep(s.warm + s.window/4)
			if err := path.setRate(linkRate / 2); err != nil {
				return err
			}
		}
		if s.bulkOnly {
			time.Sleep(r.until - monotonic())
			return errFinished
		}
		select {
		case <-r.finished:
			return errFinished
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(time.Minute):
			return errors.New("control messages did not arrive within a minute")
		}
	})
	if err := group.Wait(); !errors.Is(err, errFinished) {
		return outcome{}, err
	}
	return r.outcome(s), nil
}

var errFinished = errors.New("finished")

// A recording is the control messages sent in a window, and the bulk that arrived in it.
type recording struct {
	from, until time.Duration
	finished    chan struct{}

	mu         sync.Mutex
	latencies  []time.Duration
	bulkBytes  int
	unfinished int // Connections that may still bring something that counts.
}

// receive reads until the connection is closed, so that the link stays full for the others.
func (r *recording) receive(conn net.Conn, s scenario) error {
	if s.tls {
		conn = tls.Client(conn, &tls.Config{InsecureSkipVerify: true}) // The sender has just made up its key.
	}
	frames, finished := newFrameReader(conn), false
	for {
		kind, sent, err := frames.next()
		if err != nil {
			return err
		}
		now := monotonic()
		r.mu.Lock()
		switch {
		case kind == bulkKind && r.from <= now && now < r.until:
			r.bulkBytes += frames.size
		case kind == controlKind && r.from <= sent && sent < r.until:
			r.latencies = append(r.latencies, now-sent)
		}
		if !finished && kind == controlKind && sent >= r.until {
			finished = true
			if r.unfinished--; r.unfinished == 0 {
				close(r.finished)
			}
		}
		r.mu.Unlock()
	}
}

func (r *recording) outcome(s scenario) outcome {
	o := outcome{bulk: float64(r.bulkBytes) * 8 / 1e6 / s.window.Seconds()}
	if !s.bulkOnly {
		slices.Sort(r.latencies)
		o.controlP99 = r.latencies[len(r.latencies)*99/100] - s.oneWay
	}
	return o
}
