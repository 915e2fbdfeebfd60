package webhook_test

import (
	"cmp"
	"compress/gzip"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	"go.uber.org/goleak"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/connect/webhook"
	. "github.com/weirflow/weir/internal/testenv"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const plain, secure, http2 = "HTTP1", "TLS", "HTTP2"

func eachProtocol(t *testing.T, test func(t *testing.T, protocol string)) {
	for _, protocol := range []string{plain, secure, http2} {
		t.Run(protocol, func(t *testing.T) { test(t, protocol) })
	}
}

// A server is a destination that counts its connections.
type server struct {
	*httptest.Server
	connections atomic.Int32
}

func serve(t testing.TB, protocol string, handle http.HandlerFunc) *server {
	s := &server{Server: httptest.NewUnstartedServer(handle)}
	s.Config.ErrorLog = log.New(io.Discard, "", 0)
	s.Config.ConnState = func(_ net.Conn, state http.ConnState) {
		if state == http.StateNew {
			s.connections.Add(1)
		}
	}
	s.EnableHTTP2 = protocol == http2
	if protocol == plain {
		s.Start()
	} else {
		s.StartTLS()
	}
	t.Cleanup(s.Close)
	return s
}

// sink returns a sink that trusts s, and posts to it unless cfg has a URL.
func (s *server) sink(t testing.TB, cfg webhook.Config) *webhook.Sink {
	cfg.URL = cmp.Or(cfg.URL, s.URL)
	if s.TLS != nil {
		cfg.TLS = cmp.Or(cfg.TLS, &tls.Config{})
		cfg.TLS.RootCAs = x509.NewCertPool()
		cfg.TLS.RootCAs.AddCert(s.Certificate())
	}
	return open(t, cfg)
}

func open(t testing.TB, cfg webhook.Config) *webhook.Sink {
	sink := Must(webhook.New(cfg))
	t.Cleanup(func() { sink.Close() })
	return sink
}

type request struct {
	*http.Request
	body string
}

// A recorder keeps each request, then answers as told, or with 200.
type recorder struct {
	answer func(http.ResponseWriter, request)

	mu   sync.Mutex
	seen []request
}

func (r *recorder) handle(w http.ResponseWriter, req *http.Request) {
	var body io.Reader = req.Body
	if req.Header.Get("Content-Encoding") == "gzip" {
		body = Must(gzip.NewReader(body))
	}
	got := request{req, string(Must(io.ReadAll(body)))}
	r.mu.Lock()
	r.seen = append(r.seen, got)
	r.mu.Unlock()
	if r.answer != nil {
		r.answer(w, got)
	}
}

func (r *recorder) requests() []request {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.seen)
}

func (r *recorder) bodies() (bodies []string) {
	for _, req := range r.requests() {
		bodies = append(bodies, req.body)
	}
	return bodies
}

func messages(bodies ...string) []weir.Message {
	msgs := make([]weir.Message, len(bodies))
	for i, body := range bodies {
		msgs[i] = weir.Message{ID: weir.ID{Origin: weir.Origin{1}, Offset: uint64(i)}, Body: []byte(body)}
	}
	return msgs
}

// verdict names a write's result as deliver would read it.
func verdict(err error) (name string) {
	if outcomes, ok := errors.AsType[weir.Outcomes](err); ok {
		for _, outcome := range outcomes {
			name += "[" + verdict(outcome) + "]"
		}
		return name
	}
	switch _, busy := weir.RetryAfter(err); {
	case err == nil:
		return "ok"
	case busy:
		return "busy"
	case weir.IsRejected(err):
		return "rejected"
	case errors.Is(err, weir.ErrTooLarge):
		return "too large"
	}
	return "outage"
}

// write checks the verdict on msgs, and returns the error's text.
func write(t *testing.T, sink weir.Sink, want string, msgs []weir.Message) string {
	t.Helper()
	err := sink.Write(t.Context(), msgs)
	if got := verdict(err); got != want {
		t.Fatalf("got %s (%v), want %s", got, err, want)
	}
	return fmt.Sprint(err)
}
