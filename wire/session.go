package wire

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"sync"
	"time"

	"github.com/weirflow/weir/internal/await"
	"github.com/weirflow/weir/link"
)

const (
	// openingGrace covers the round trip between WELCOME and a client's first channel.
	openingGrace = 2 * time.Second
	// farewellTime is how long a client has to take the news that its connection is over.
	farewellTime = time.Second
)

var (
	errCancelled  = errors.New("the client cancelled the channel")
	errWrongToken = fmt.Errorf("%w: the token is missing or wrong", ErrDenied)
)

// A session is the server's end of a connection.
//
// Its reader never waits for a stream or for memory. It hands each frame to its
// channel, and each channel has a goroutine that does the waiting.
type session struct {
	server      *Server
	conn        *conn
	publishOnly bool
	ctx         context.Context // ends with the connection
	work        context.Context // the channels'; a shutdown ends it too
	workers     group

	mu      sync.Mutex
	intakes map[uint32]*intake
	feeds   map[uint32]*feed
}

func newSession(server *Server, c *conn) *session {
	return &session{server: server, conn: c, intakes: map[uint32]*intake{}, feeds: map[uint32]*feed{}}
}

// run serves the connection to its end, and returns nil if the client just left.
func (s *session) run(serving, alive context.Context) error {
	var stop, stopWork context.CancelFunc
	s.ctx, stop = context.WithCancel(alive)
	s.work, stopWork = context.WithCancel(serving)

	err := s.greet()
	var dismissal sync.WaitGroup
	if err == nil {
		dismissal.Add(1)
		context.AfterFunc(s.work, func() {
			defer dismissal.Done()
			s.dismiss()
		})
		err = s.read()
	}
	if errors.Is(err, errProtocol) || errors.Is(err, ErrDenied) {
		s.farewell(err)
	}
	if stalled, ok := errors.AsType[*link.StalledError](s.conn.out.Err()); ok {
		err = stalled
	} else if errors.Is(err, net.ErrClosed) && left(s.conn.out.Err()) {
		err = nil // The writer noticed first.
	}
	stop()
	stopWork()
	s.conn.out.Close()
	dismissal.Wait()
	if left(err) {
		return nil
	}
	return err
}

// left reports whether err is a client's close or its reset, whose number differs between systems.
func left(err error) bool {
	broken, ok := errors.AsType[*os.SyscallError](err)
	return ok && !broken.Timeout() || errors.Is(err, io.EOF)
}

func (s *session) greet() error {
	cfg, seat := &s.server.cfg, link.ConnOf(s.conn.socket)
	seat.SetIdle(time.Now()) // Until it is known, it may lose its place to a newcomer.
	defer context.AfterFunc(s.work, func() { seat.Close() })()
	if err := s.conn.socket.SetDeadline(time.Now().Add(cfg.Handshake)); err != nil {
		return err
	}
	var hello frame
	if err := s.conn.frames.read(&hello); err != nil {
		return fmt.Errorf("handshake: %w", err)
	}
	if hello.kind != kindHello || hello.channel != 0 || hello.numbers[0] < version {
		return violation("a connection begins with HELLO, of version %d or later", version)
	}
	var known bool
	if s.publishOnly, known = cfg.admit(hello.tail); !known {
		s.server.denied.Add(1)
		return errWrongToken
	}
	seat.SetActive() // It is a stranger no more.
	seat.SetIdle(time.Now().Add(openingGrace))
	welcome := frame{kind: kindWelcome, numbers: numbers{version, toMillis(cfg.Silence), uint64(s.server.largest())}}
	return errors.Join(s.conn.establish(cfg.Silence), s.conn.send(s.ctx, link.Urgent, &welcome))
}

// dismiss waits for the channels to end, and then has the client go. The reader
// goes on meanwhile: to close with bytes unread would reset the connection, and
// could lose the last acknowledgements.
func (s *session) dismiss() {
	s.workers.close()
	if s.ctx.Err() == nil {
		s.farewell(marked(errUnavailable, errors.Unwrap(errShuttingDown)))
		_ = await.Sleep(s.ctx, farewellTime)
		s.conn.out.Close()
	}
}

func (s *session) farewell(reason error) {
	ctx, cancel := context.WithTimeout(s.ctx, farewellTime)
	defer cancel()
	if s.conn.send(ctx, link.Urgent, ending(0, reason)) == nil {
		_ = s.conn.out.Flush(ctx) // The connection is closed in any case.
	}
}

func (s *session) read() error {
	var f frame
	for swept, wide := s.conn.heard, false; ; {
		if err := s.conn.frames.read(&f); err != nil {
			return err
		}
		if !wide && f.kind == kindPublish && f.numbers[1] > narrowBuffer && s.server.wide.take(0) {
			defer s.server.wide.give()
			s.conn.frames.widen()
			wide = true
		}
		if err := s.handle(&f); err != nil {
			return err
		}
		if s.conn.heard.Sub(swept) > s.conn.silence {
			s.refuseStalled(swept)
			swept = s.conn.heard
		}
	}
}

func (s *session) handle(f *frame) error {
	switch f.kind {
	case kindPing:
		return s.conn.send(s.ctx, link.Urgent, &frame{kind: kindPong, channel: f.channel})
	case kindOpen, kindSubscribe:
		err := s.open(f)
		if err != nil && !errors.Is(err, errProtocol) {
			s.end(link.Urgent, f.channel, err)
			return nil
		}
		return err
	}

	// A channel that is not here has ended, and the client will hear of it.
	s.mu.Lock()
	defer s.mu.Unlock()
	switch in, out := s.intakes[f.channel], s.feeds[f.channel]; {
	case f.kind != kindPublish && f.kind != kindMore && f.kind != kindRequest && f.kind != kindCancel:
		return f.unexpected()
	case in != nil && f.kind == kindCancel:
		in.stop(errCancelled)
	case out != nil && f.kind == kindCancel:
		out.stop(errCancelled)
	case in != nil && f.kind != kindRequest:
		return in.receive(f)
	case out != nil && f.kind == kindRequest:
		out.grant(f.numbers[0], f.numbers[1])
	case in != nil, out != nil:
		return f.unexpected()
	}
	return nil
}

// open starts a channel, or returns why not.
func (s *session) open(f *frame) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if f.channel == 0 || s.intakes[f.channel] != nil || s.feeds[f.channel] != nil {
		return f.unexpected()
	}
	defer s.noteWork()
	if f.kind == kindOpen {
		return s.openIntake(f)
	}
	return s.openFeed(f)
}

// noteWork lets a newcomer take the place of a connection that has no channel, whose
// client dials again when it has need. It needs mu.
func (s *session) noteWork() {
	if seat := link.ConnOf(s.conn.socket); len(s.intakes)+len(s.feeds) > 0 {
		seat.SetActive()
	} else {
		seat.SetIdle(time.Now())
	}
}

// start runs a channel's goroutine in one of the places, of which the session holds
// so many, and returns what stops it.
func (s *session) start(places *places, held int, run func(context.Context)) (context.CancelCauseFunc, error) {
	if !places.take(held) {
		return nil, places.full
	}
	ctx, stop := context.WithCancelCause(s.work)
	if !s.workers.start(func() { defer places.give(); defer stop(nil); run(ctx) }) {
		places.give()
		stop(nil)
		return nil, errShuttingDown
	}
	return stop, nil
}

// forget frees a channel's place. That must wait until its last frame is queued, or a
// client that does not read could leave any number of goroutines waiting to answer.
func (s *session) forget(channel uint32) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.intakes, channel)
	delete(s.feeds, channel)
	s.noteWork()
}

// refuseStalled frees the memory of batches that have had no piece since then.
func (s *session) refuseStalled(then time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, in := range s.intakes {
		if in.pieces.bytes != nil && !in.heard.After(then) {
			in.refuse(errStalled)
		}
	}
}

// end tells the client why a channel has ended. Busy is always urgent.
func (s *session) end(class link.Class, channel uint32, reason error) {
	f := ending(channel, reason)
	if f.kind == kindBusy {
		class = link.Urgent
		s.server.refused.Add(1)
	}
	_ = s.conn.send(s.ctx, class, f) // Only the end of the connection fails it.
}
