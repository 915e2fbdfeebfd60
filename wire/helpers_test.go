package wire_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"iter"
	"net"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"

	"github.com/weirflow/weir"
	. "github.com/weirflow/weir/internal/testenv"
	"github.com/weirflow/weir/journal"
	"github.com/weirflow/weir/limit"
	"github.com/weirflow/weir/link"
	"github.com/weirflow/weir/wire"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// An appendFunc stands before a stream's journal, which store appends to.
type appendFunc func(ctx context.Context, stream string, batch weir.Batch, store func() (weir.Receipt, error)) (weir.Receipt, error)

// A site is a server over journals, on a network of pipes. A stream called high or
// low has that priority, and a message that contains "bad" is rejected.
type site struct {
	t       *testing.T
	cfg     wire.ServerConfig
	journal journal.Config
	server  *wire.Server
	stop    func() error // ends Serve, and returns its result
	appends atomic.Int64
	dials   atomic.Int64

	mu       sync.Mutex
	dir      string
	journals map[string]*journal.Journal
	hook     appendFunc
	listener *pipeListener
	conns    []net.Conn
}

// onSite runs a test in virtual time, with a server that is started.
func onSite(t *testing.T, cfg wire.ServerConfig, test func(*testing.T, *site)) {
	synctest.Test(t, func(t *testing.T) { test(t, newSite(t, cfg)) })
}

func newSite(t *testing.T, cfg wire.ServerConfig) *site {
	s := &site{t: t, cfg: cfg, dir: t.TempDir(), journals: map[string]*journal.Journal{}}
	s.cfg.Publish = func(_ context.Context, stream string) (weir.Appender, error) { return appender{s, stream}, nil }
	s.cfg.Subscribe = func(ctx context.Context, stream string, from uint64) iter.Seq2[weir.Message, error] {
		return wire.Follow(ctx, s.stream(stream), from)
	}
	if cfg.Publish != nil {
		s.cfg.Publish = cfg.Publish
	}
	if cfg.Subscribe != nil {
		s.cfg.Subscribe = cfg.Subscribe
	}
	s.cfg.Priority = func(stream string) limit.Priority { return priorities[stream] }
	s.start()
	t.Cleanup(s.crash)
	return s
}

var priorities = map[string]limit.Priority{"high": limit.High, "low": limit.Low}

func (s *site) start() {
	server, listener := Must(wire.NewServer(s.cfg)), &pipeListener{conns: make(chan net.Conn), closed: make(chan struct{})}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.server, s.listener = server, listener
	ctx, stop := context.WithCancel(context.Background())
	served := make(chan error, 1)
	go func() { served <- server.Serve(ctx, listener) }()
	s.stop = sync.OnceValue(func() error { stop(); return <-served })
}

// crash stops the server with no word to its clients, and closes the journals.
func (s *site) crash() {
	s.listener.down.Store(true)
	s.cut()
	Equal(s.t, "Serve", s.stop(), nil)
	stats := s.server.Stats()
	Equal(s.t, "bytes and places held", [...]int{stats.HeldBytes, stats.Producers, stats.Subscriptions}, [3]int{})
	s.mu.Lock()
	journals := s.journals
	s.journals = map[string]*journal.Journal{}
	s.mu.Unlock()
	for _, j := range journals {
		j.Close()
	}
}

// cut breaks every connection.
func (s *site) cut() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, c := range s.conns {
		c.Close()
	}
	s.conns = nil
}

func (s *site) stream(name string) *journal.Journal {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.journals[name] == nil {
		s.journals[name] = Must(journal.Open(filepath.Join(s.dir, name), s.journal))
	}
	return s.journals[name]
}

func (s *site) onAppend(hook appendFunc) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.hook = hook
}

// stall holds a stream's appends, whatever their contexts say, until it is resumed.
func (s *site) stall(stalled string) (resume func()) {
	resumed := make(chan struct{})
	s.onAppend(func(_ context.Context, stream string, _ weir.Batch, store func() (weir.Receipt, error)) (weir.Receipt, error) {
		if stream == stalled {
			<-resumed
		}
		return store()
	})
	resume = sync.OnceFunc(func() { close(resumed) })
	s.t.Cleanup(resume)
	return resume
}

// failWith has every append fail, until it is called with nil.
func (s *site) failWith(err error) {
	s.onAppend(nil)
	if err != nil {
		s.onAppend(func(context.Context, string, weir.Batch, func() (weir.Receipt, error)) (weir.Receipt, error) {
			return weir.Receipt{}, err
		})
	}
}

type appender struct {
	*site
	name string
}

func (a appender) Append(ctx context.Context, batch weir.Batch) (weir.Receipt, error) {
	a.appends.Add(1)
	a.mu.Lock()
	hook := a.hook
	a.mu.Unlock()
	store := func() (weir.Receipt, error) {
		for m, err := range batch.Messages {
			if isBad(Must(m, err)) {
				return weir.Receipt{}, weir.Reject(errors.New("a bad event"))
			}
		}
		return a.stream(a.name).Append(context.WithoutCancel(ctx), batch)
	}
	if hook == nil {
		return store()
	}
	return hook(ctx, a.name, batch, store)
}

func isBad(m weir.Message) bool { return bytes.Contains(m.Body, []byte("bad")) }

func (s *site) stored(stream string) (bodies []string) {
	for m, err := range s.stream(stream).Messages(0) {
		bodies = append(bodies, string(Must(m, err).Body))
	}
	return bodies
}

func (s *site) store(stream string, bodies ...string) {
	Must(s.stream(stream).Append(s.t.Context(), weir.BatchOf(messages(bodies...)...)))
}

var errRefused = errors.New("connection refused")

func (s *site) dial(context.Context, string) (net.Conn, error) {
	s.dials.Add(1)
	near, far := net.Pipe()
	s.mu.Lock()
	listener := s.listener
	s.conns = append(s.conns, near)
	s.mu.Unlock()
	if listener.down.Load() {
		return nil, errRefused
	}
	select {
	case listener.conns <- far:
		return near, nil
	case <-listener.closed:
		return nil, errRefused
	}
}

func (s *site) client(cfg wire.ClientConfig) *wire.Client {
	cfg.Address = "site"
	if cfg.Dial == nil {
		cfg.Dial = s.dial
	}
	c := Must(wire.NewClient(cfg))
	s.t.Cleanup(func() { c.Close() })
	return c
}

func (s *site) producer(stream string) *wire.Producer {
	return Must(s.client(wire.ClientConfig{}).Producer(stream, priorities[stream]))
}

type pipeListener struct {
	conns  chan net.Conn
	closed chan struct{}
	once   sync.Once
	down   atomic.Bool
}

func (l *pipeListener) Accept() (net.Conn, error) {
	select {
	case c := <-l.conns:
		return c, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

func (l *pipeListener) Close() error   { l.once.Do(func() { close(l.closed) }); return nil }
func (l *pipeListener) Addr() net.Addr { return &net.UnixAddr{Name: "pipe"} }

func message(body string) weir.Message { return weir.Message{Body: []byte(body)} }

func messages(bodies ...string) (msgs []weir.Message) {
	for _, body := range bodies {
		msgs = append(msgs, message(body))
	}
	return msgs
}

func sized(n int) weir.Message { return weir.Message{Body: bytes.Repeat([]byte("x"), n)} }

func numbered(n int) (bodies []string) {
	for i := range n {
		bodies = append(bodies, fmt.Sprint(i))
	}
	return bodies
}

// slowLink must be made before those who use it, so that it is closed after them.
func slowLink(t *testing.T) *link.Link {
	l := Must(link.New(link.Config{Rate: slowRate}))
	t.Cleanup(func() { l.Close() })
	return l
}

func within(t *testing.T, d time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), d)
	t.Cleanup(cancel)
	return ctx
}

// publishing starts a Publish, lets it get as far as it can, and returns its result to come.
func publishing(ctx context.Context, p *wire.Producer, m weir.Message) <-chan error {
	result := make(chan error, 1)
	go func() {
		_, err := p.Publish(ctx, m)
		result <- err
	}()
	synctest.Wait()
	return result
}

func is(t *testing.T, err error, marks ...error) {
	t.Helper()
	for _, mark := range marks {
		if !errors.Is(err, mark) {
			t.Errorf("got the error %v, want %v", err, mark)
		}
	}
}
