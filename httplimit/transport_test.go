package httplimit_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/httplimit"
	. "github.com/weirflow/weir/internal/testenv"
	"github.com/weirflow/weir/limit"
)

// A script is a base transport that always gives the same answer, and keeps
// count of the bodies that are open.
type script struct {
	code    int
	headers []string
	err     error

	received []string
	open     atomic.Int32
}

type countedBody struct {
	io.Reader
	open *atomic.Int32
}

func (b countedBody) Close() error { b.open.Add(-1); return nil }

func (s *script) body(text string) io.ReadCloser {
	s.open.Add(1)
	return countedBody{strings.NewReader(text), &s.open}
}

func (s *script) RoundTrip(r *http.Request) (*http.Response, error) {
	defer r.Body.Close()
	s.received = append(s.received, string(Must(io.ReadAll(r.Body))))
	if s.err != nil {
		return nil, s.err
	}
	response := &http.Response{StatusCode: s.code, Header: http.Header{}, Body: s.body("answer")}
	for _, header := range s.headers {
		name, value, _ := strings.Cut(header, ": ")
		response.Header.Set(name, value)
	}
	return response, nil
}

func (s *script) request(ctx context.Context, method string, replayable bool) *http.Request {
	r := Must(http.NewRequestWithContext(ctx, method, "http://127.0.0.1/", s.body("request")))
	if replayable {
		r.GetBody = func() (io.ReadCloser, error) { return s.body("request"), nil }
	}
	return r
}

// send returns the code and the body of the response.
func send(transport http.RoundTripper, r *http.Request) (string, error) {
	response, err := transport.RoundTrip(r)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	return fmt.Sprint(response.StatusCode, " ", string(Must(io.ReadAll(response.Body)))), nil
}

func TestOnlyWhatIsSafeIsRetried(t *testing.T) {
	unprocessed := []string{httplimit.UnprocessedHeader + ": 1"}
	refused, reset := &net.OpError{Op: "dial", Err: io.EOF}, &net.OpError{Op: "read", Err: io.EOF}
	for name, c := range map[string]struct {
		method, key string
		oneShot     bool
		answer      *script
		attempts    int
	}{
		"success":                 {method: "PUT", answer: &script{code: 200}, attempts: 1},
		"a bug":                   {method: "PUT", answer: &script{code: 500}, attempts: 1},
		"idempotent":              {method: "PUT", answer: &script{code: 503}, attempts: 3},
		"gateway":                 {method: "PUT", answer: &script{code: 502}, attempts: 3},
		"a handler's 503":         {method: "POST", answer: &script{code: 503}, attempts: 1},
		"with a key":              {method: "POST", key: "k", answer: &script{code: 429}, attempts: 3},
		"unprocessed":             {method: "POST", answer: &script{code: 503, headers: unprocessed}, attempts: 3},
		"unprocessed, but read":   {method: "POST", oneShot: true, answer: &script{code: 503, headers: unprocessed}, attempts: 1},
		"never connected":         {method: "POST", answer: &script{err: refused}, attempts: 3},
		"never connected, closed": {method: "POST", oneShot: true, answer: &script{err: refused}, attempts: 1},
		"no proxy":                {method: "POST", answer: &script{err: &net.OpError{Op: "proxyconnect", Err: refused}}, attempts: 3},
		"cut off":                 {method: "POST", answer: &script{err: reset}, attempts: 1},
		"cut off, idempotent":     {method: "PUT", answer: &script{err: reset}, attempts: 3},
		"would recur":             {method: "PUT", answer: &script{err: errors.New("bad certificate")}, attempts: 1},
	} {
		synctest.Test(t, func(t *testing.T) {
			r := c.answer.request(t.Context(), c.method, !c.oneShot)
			r.Header.Set("Idempotency-Key", c.key)
			got, err := send(Must(httplimit.NewTransport(httplimit.TransportConfig{Base: c.answer})), r)
			Equal(t, name+": error", err, c.answer.err)
			if err == nil {
				Equal(t, name+": response", got, fmt.Sprint(c.answer.code, " answer"))
			}
			Equal(t, name+": sent", strings.Join(c.answer.received, ""), strings.Repeat("request", c.attempts))
			Equal(t, name+": open bodies", c.answer.open.Load(), 0)
		})
	}
}

func TestRequestsFailFastDuringAPause(t *testing.T) {
	for header, pause := range map[string]time.Duration{"Retry-After: 30": 30 * time.Second, "Retry-After-Ms: 25": 25 * time.Millisecond} {
		synctest.Test(t, func(t *testing.T) {
			server := &script{code: 429, headers: []string{header}}
			transport := Must(httplimit.NewTransport(httplimit.TransportConfig{Base: server}))
			post := func() error {
				_, err := send(transport, server.request(t.Context(), "POST", true))
				return err
			}
			Equal(t, "the first", post(), nil)
			err := post()
			wait, _ := weir.RetryAfter(err)
			Equal(t, "paused", errors.Is(err, limit.ErrPaused), true)
			Equal(t, "hint", wait, pause)
			time.Sleep(pause)
			Equal(t, "after the pause", post(), nil)
			Equal(t, "sent", len(server.received), 2)
			Equal(t, "open bodies", server.open.Load(), 0)
		})
	}
}

func TestTheFallbackGetsAWholeRequest(t *testing.T) {
	for replayable, first := range map[bool]string{true: "200 answer", false: "503 answer"} {
		server, standby := &script{code: 503, headers: []string{"Retry-After: 600"}}, &script{code: 200}
		transport := Must(httplimit.NewTransport(httplimit.TransportConfig{
			Base:     server,
			Fallback: func(r *http.Request, _ error) (*http.Response, error) { return standby.RoundTrip(r) },
		}))
		for _, want := range []string{first, "200 answer"} {
			Equal(t, "response", Must(send(transport, server.request(t.Context(), "POST", replayable))), want)
		}
		Equal(t, "the standby's first body", standby.received[0], "request")
		Equal(t, "sent to the server", len(server.received), 1)
		Equal(t, "open bodies", server.open.Load()+standby.open.Load(), 0)
	}
}

func TestCancellingEndsTheWaitForARetry(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := &script{code: 503, headers: []string{"Retry-After: 1"}}
		ctx, cancel := context.WithCancel(t.Context())
		time.AfterFunc(time.Millisecond, cancel)
		_, err := send(Must(httplimit.NewTransport(httplimit.TransportConfig{Base: server})), server.request(ctx, "PUT", true))
		Equal(t, "error", err, context.Canceled)
		Equal(t, "open bodies", server.open.Load(), 0)
	})
}

type roundTripFunc func(*http.Request) (*http.Response, error)

func (f roundTripFunc) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

func TestARefusedPostIsHandledOnce(t *testing.T) {
	server := Must(httplimit.NewServer(httplimit.ServerConfig{Limits: oneSlot}))
	var handled atomic.Int32
	listener := httptest.NewServer(server.Wrap(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprint(w, handled.Add(1), " ", limit.PriorityOf(r.Context()), " ", string(Must(io.ReadAll(r.Body))))
	})))
	defer listener.Close()
	var holder sync.WaitGroup
	holding, refused := make(chan struct{}), make(chan struct{})
	holder.Go(func() {
		get(t.Context(), server.Wrap(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
			close(holding)
			<-refused
		})), "/", "")
	})
	<-holding
	release := sync.OnceFunc(func() { close(refused); holder.Wait() })
	transport := Must(httplimit.NewTransport(httplimit.TransportConfig{Base: roundTripFunc(func(r *http.Request) (*http.Response, error) {
		defer release()
		return listener.Client().Transport.RoundTrip(r)
	})}))
	r := Must(http.NewRequestWithContext(limit.WithPriority(t.Context(), limit.Low), http.MethodPost, listener.URL, strings.NewReader("order")))
	Equal(t, "response", Must(send(transport, r)), "200 1 low order")
	Equal(t, "retries", transport.Stats().Retries, 1)
	Equal(t, "the caller's headers", len(r.Header), 0)
}

func TestAClaimThatWasRefusedIsNotPassedOn(t *testing.T) {
	backend := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprint(w, limit.PriorityNamed(r.Header.Get(httplimit.PriorityHeader)))
	}))
	defer backend.Close()
	proxy := httputil.NewSingleHostReverseProxy(Must(url.Parse(backend.URL)))
	proxy.Transport = Must(httplimit.NewTransport(httplimit.TransportConfig{Base: backend.Client().Transport}))
	front := Must(httplimit.NewServer(httplimit.ServerConfig{})).Wrap(proxy)
	Equal(t, "at the backend", get(t.Context(), front, "/", "high").Body.String(), "normal")
}
