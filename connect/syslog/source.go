package syslog

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"math"
	"net/netip"
	"sync"
	"sync/atomic"
	"unsafe"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/link"
)

// A Format is what senders send.
type Format int

const (
	// Syslog is either RFC, in either framing or over RELP.
	Syslog Format = iota
	// Lines keeps a line that is a JSON object, and makes any other into {"message":"..."}.
	Lines
)

// Config describes a [Source].
type Config struct {
	// Format is Syslog by default.
	Format Format
	// Dir is where Close saves what is uncommitted. No two sources may share one.
	Dir string
	// Allow has the networks that may send. If it is empty, only this machine may,
	// and clients whose certificates TLS has verified.
	Allow []netip.Prefix
	// TLS, if not nil, is required of every sender.
	TLS *tls.Config
	// MaxBytes is the memory for messages, and is 4 MiB by default. Each connection takes 8 KiB besides.
	MaxBytes int
	// MaxConns is the most connections, 1,024 by default. At that limit a newcomer
	// waits, or takes the place of one that has been silent for 30 s.
	MaxConns int
	// MaxPerAddr, if not zero, is the most from one address.
	MaxPerAddr int
}

// Stats is a snapshot of a [Source].
type Stats struct {
	// Conns counts connections, and Held the messages that are read and not yet committed.
	Conns, Held int
	// Crowded says that a sender is waiting, since there are MaxConns.
	Crowded bool
	// Refused counts connections that were not allowed, failed at TLS or spoke HTTP.
	Refused     uint64
	LastRefusal error
}

// A Source is a [weir.Source] of what its connections send, each in its order.
type Source struct {
	cfg  Config
	link *link.Link // only for its admission
	// running ends when senders are told to stop, closing when Close is called, and
	// reading when Close can wait for senders no longer.
	running, closing, reading       context.Context
	stop, beginClosing, stopReading context.CancelFunc
	close                           func() error
	restored                        chan struct{} // closed once the saved messages are in hand
	large                           chan []byte   // buffers for long messages, or nil for one not yet made
	borrowers, cutOff               atomic.Int32

	// adding lines up the readers, so that only the first waits for room. It is taken before mu.
	adding  sync.Mutex
	scratch []byte

	mu                 sync.Mutex
	changed, advanced  sync.Cond // advanced is only for commits and Close
	held               [][]byte  // from the offset committed on
	room               int
	committed, fetched uint64
	workers            int // Serve and its goroutines
	served, closed     bool
	saved              savedFile
	saving             *bufio.Writer // once Close has begun, where messages go
	stats              Stats
	admitted           *link.Listener // once it serves
}

// New checks a config. It touches neither Dir nor the network.
func New(cfg Config) (*Source, error) {
	switch {
	case cfg.Dir == "":
		return nil, errors.New("syslog: Dir is required")
	case cfg.Format != Syslog && cfg.Format != Lines:
		return nil, fmt.Errorf("syslog: Format %d is unknown", cfg.Format)
	case min(cfg.MaxBytes, cfg.MaxConns, cfg.MaxPerAddr) < 0:
		return nil, errors.New("syslog: MaxBytes, MaxConns and MaxPerAddr must not be negative")
	}
	cfg.MaxBytes, cfg.MaxConns = cmp.Or(cfg.MaxBytes, 4<<20), cmp.Or(cfg.MaxConns, 1024)
	unshaped, err := link.New(link.Config{Rate: math.Inf(1)})
	if err != nil {
		return nil, err
	}
	s := &Source{
		cfg: cfg, link: unshaped, restored: make(chan struct{}),
		large: make(chan []byte, max(cfg.MaxBytes/4/maxMessage, 1)), room: cfg.MaxBytes - cfg.MaxBytes/4,
	}
	for range cap(s.large) {
		s.large <- nil
	}
	s.changed.L, s.advanced.L, s.close = &s.mu, &s.mu, sync.OnceValue(s.saveAndClose)
	s.running, s.stop = context.WithCancel(context.Background())
	s.closing, s.beginClosing = context.WithCancel(context.Background())
	s.reading, s.stopReading = context.WithCancel(context.Background())
	return s, nil
}

func (s *Source) change(do func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	do()
	s.changed.Broadcast()
}

// cost includes the message that a body is fetched in.
func cost(body []byte) int { return cap(body) + int(unsafe.Sizeof(weir.Message{})) }

// add waits for room, and only then has render make the event, which may be the larger.
// It returns the offset after the event, which is never committed if the event is saved.
func (s *Source) add(render func(to []byte) []byte) (end uint64) {
	s.adding.Lock()
	defer s.adding.Unlock()
	s.mu.Lock()
	for s.room <= 0 && s.saving == nil {
		s.changed.Wait()
	}
	s.mu.Unlock()
	s.scratch = render(s.scratch[:0])
	s.change(func() {
		end = s.committed + uint64(len(s.held)) + 1
		if s.saving != nil {
			s.save(s.scratch)
			return
		}
		body := bytes.Clone(s.scratch)
		s.held, s.room = append(s.held, body), s.room-cost(body)
	})
	return end
}

// Fetch returns [io.EOF] once Serve has returned and everything is handed out.
func (s *Source) Fetch(ctx context.Context, limit weir.Size) (weir.Run, error) {
	defer context.AfterFunc(ctx, func() { s.change(func() {}) })()
	s.mu.Lock()
	defer s.mu.Unlock()
	for {
		ready := s.held[s.fetched-s.committed:]
		switch {
		case s.closed:
			return weir.Run{}, weir.ErrClosed
		case len(ready) > 0:
			run := weir.Run{Messages: make([]weir.Message, 0, max(min(len(ready), limit.Count), 1))}
			for _, body := range ready[:cap(run.Messages)] {
				if limit.Bytes -= len(body); limit.Bytes < 0 && len(run.Messages) > 0 {
					break
				}
				run.Messages = append(run.Messages, weir.Message{Offset: s.fetched, Body: body})
				s.fetched++
			}
			return run, nil
		case s.served && s.workers == 0 && s.saved.failed != nil:
			return weir.Run{}, fmt.Errorf("syslog: %w", s.saved.failed)
		case s.served && s.workers == 0:
			return weir.Run{}, io.EOF
		case ctx.Err() != nil:
			return weir.Run{}, ctx.Err()
		}
		s.changed.Wait()
	}
}

// Commit makes room for more, and lets RELP senders have their answers.
func (s *Source) Commit(_ context.Context, progress weir.Progress) (err error) {
	s.change(func() {
		if s.closed {
			err = weir.ErrClosed
			return
		}
		done := s.held[:min(max(progress.Next, s.committed), s.fetched)-s.committed]
		for _, body := range done {
			s.room += cost(body)
		}
		clear(done)
		s.held, s.committed = s.held[len(done):], s.committed+uint64(len(done))
		s.advanced.Broadcast()
		err = s.forgetSaved()
	})
	return err
}

// Stats returns a snapshot.
func (s *Source) Stats() Stats {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.stats.Held, s.stats.Crowded = len(s.held), s.admitted != nil && s.admitted.Crowded()
	return s.stats
}
