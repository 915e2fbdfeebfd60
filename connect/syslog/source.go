package syslog

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"math"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/link"
)

// A Format is what senders send.
type Format int

const (
	// Syslog is either RFC, in either framing.
	Syslog Format = iota
	// Lines keeps a line that is a JSON object, and makes any other into {"message":"..."}.
	Lines
)

// Config describes a [Source].
type Config struct {
	Format Format
	// Dir is where Close saves what is uncommitted. No two sources may share one.
	Dir string
	// Allow has the networks that may send. If it is empty, only this machine may,
	// and clients whose certificates TLS has verified.
	Allow []netip.Prefix
	// TLS, if not nil, is required of every sender.
	TLS *tls.Config
	// Memory is for messages, and is 4 MiB by default. Each connection takes 8 KiB besides.
	Memory int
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
	// Refused counts connections that were not allowed, failed at TLS or spoke HTTP.
	Refused     uint64
	LastRefusal error
}

// A Source is a [weir.Source] of what its connections send, each in its order.
type Source struct {
	cfg Config
	// running ends at Stop, and reading when Close can wait for senders no longer.
	running, reading  context.Context
	stop, stopReading context.CancelFunc
	unlisten          func()
	readers           sync.WaitGroup
	large             chan []byte // buffers for long messages, or nil for one not yet made
	borrowers         atomic.Int32

	// adding lines up the readers, so that only the first waits for room. It is taken before mu.
	adding  sync.Mutex
	scratch []byte

	mu                 sync.Mutex
	changed            sync.Cond
	held               [][]byte // from the offset committed on
	room               int
	committed, fetched uint64
	ended, closed      bool
	saved              savedFile
	saving             *bufio.Writer // once Close has begun, where messages go
	stats              Stats
}

// New checks a config. It touches neither Dir nor the network.
func New(cfg Config) (*Source, error) {
	if cfg.Dir == "" || cfg.Memory < 0 || cfg.MaxConns < 0 || cfg.MaxPerAddr < 0 {
		return nil, errors.New("syslog: a source needs a Dir, and limits that are not negative")
	}
	cfg.Memory, cfg.MaxConns = cmp.Or(cfg.Memory, 4<<20), cmp.Or(cfg.MaxConns, 1024)
	s := &Source{cfg: cfg, large: make(chan []byte, max(cfg.Memory/4/maxMessage, 1)), room: cfg.Memory - cfg.Memory/4}
	for range cap(s.large) {
		s.large <- nil
	}
	s.changed.L, s.unlisten = &s.mu, func() { s.change(func() { s.ended = true }) }
	s.running, s.stop = context.WithCancel(context.Background())
	s.reading, s.stopReading = context.WithCancel(context.Background())
	return s, nil
}

// Listen takes over a TCP listener, and returns at once. It may be called once, before
// Stop or Close. Connections are accepted after the messages that were saved are in hand.
func (s *Source) Listen(listener net.Listener) error {
	unshaped, err := link.New(link.Config{Rate: math.Inf(1)})
	if err != nil {
		return errors.Join(err, listener.Close())
	}
	admitted, err := unshaped.Admit(gate{listener, s}, link.Admission{
		MaxConns: s.cfg.MaxConns, MaxPerAddr: s.cfg.MaxPerAddr, Patience: 30 * time.Second,
		Weight: func(link.Newcomer) float64 { return 1 }, // One that was shed would lose what it had sent.
	})
	if err != nil {
		return errors.Join(err, listener.Close())
	}
	saved, err := s.openSaved()
	if err != nil {
		return errors.Join(err, admitted.Close())
	}
	s.readers.Go(func() {
		s.restore(saved)
		s.accept(admitted)
	})
	s.unlisten = sync.OnceFunc(func() {
		admitted.Close()
		go func() {
			s.readers.Wait()
			s.change(func() { s.ended = true })
		}()
	})
	return nil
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
func (s *Source) add(render func(to []byte) []byte) {
	s.adding.Lock()
	defer s.adding.Unlock()
	s.mu.Lock()
	for s.room <= 0 && s.saving == nil {
		s.changed.Wait()
	}
	s.mu.Unlock()
	s.scratch = render(s.scratch[:0])
	s.change(func() {
		if s.saving != nil {
			s.save(s.scratch)
			return
		}
		body := bytes.Clone(s.scratch)
		s.held, s.room = append(s.held, body), s.room-cost(body)
	})
}

// Fetch returns [io.EOF] once a source that was stopped has handed out everything.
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
		case s.ended:
			return weir.Run{}, io.EOF
		case ctx.Err() != nil:
			return weir.Run{}, ctx.Err()
		}
		s.changed.Wait()
	}
}

// Commit makes room for more.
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
		err = s.forgetSaved()
	})
	return err
}

// Stop frees the address, and tells senders to send no more. What they have sent is still read.
func (s *Source) Stop() {
	s.unlisten() // First, or a sender that is told would come straight back, to be reset.
	s.stop()
}

// Stats returns a snapshot.
func (s *Source) Stats() Stats {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.stats.Held = len(s.held)
	return s.stats
}
