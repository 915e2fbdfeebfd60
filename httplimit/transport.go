package httplimit

import (
	"fmt"
	"net/http"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/limit"
)

// TransportConfig describes a [Transport]. The zero value suits most.
type TransportConfig struct {
	// Base sends the requests. The default is [http.DefaultTransport].
	Base   http.RoundTripper
	Limits limit.CallerConfig
	// Scope names what a pause and a budget apply to. The default is the host and
	// port. Narrow it where a server has quotas for each route or credential.
	Scope func(r *http.Request) string
	// Fallback, if not nil, answers in place of a busy server. It gets the request
	// with its body unread, and closes that, as a RoundTripper does. So it is not
	// called for a body that has been sent and cannot be had again.
	Fallback func(r *http.Request, busy error) (*http.Response, error)
}

// A Transport is an [http.RoundTripper] that obeys a server's pushback.
//
// While a server has asked for a pause, requests to it fail at once with a
// [weir.BusyError]. A response that is not retried is returned as it came, even
// a 503: see [Busy].
type Transport struct {
	cfg    TransportConfig
	caller *limit.Caller
}

// NewTransport returns a transport that knows of no server.
func NewTransport(cfg TransportConfig) (*Transport, error) {
	caller, err := limit.NewCaller(cfg.Limits)
	if err != nil {
		return nil, fmt.Errorf("httplimit: Limits: %w", err)
	}
	if cfg.Base == nil {
		cfg.Base = http.DefaultTransport
	}
	if cfg.Scope == nil {
		cfg.Scope = func(r *http.Request) string { return r.URL.Host }
	}
	return &Transport{cfg: cfg, caller: caller}, nil
}

// RoundTrip sends a request, and again if it fails and is safe to repeat.
func (t *Transport) RoundTrip(r *http.Request) (*http.Response, error) {
	ctx := r.Context()
	// A proxy's request has its client's claim, which may have been refused.
	if priority := limit.PriorityOf(ctx); priority != limit.PriorityNamed(r.Header.Get(PriorityHeader)) {
		r = r.Clone(ctx)
		r.Header.Set(PriorityHeader, priority.String())
	}
	c := call{base: t.cfg.Base, request: r}
	err := t.caller.Do(ctx, t.cfg.Scope(r), c.attempt)
	_, busy := weir.RetryAfter(err)
	switch {
	case err == nil:
		return c.response, nil
	case ctx.Err() != nil:
	case busy && t.cfg.Fallback != nil && (!c.sent || c.replayable()):
		unread, unreadErr := c.next()
		if unreadErr != nil {
			return nil, unreadErr
		}
		return t.cfg.Fallback(unread, err)
	case c.response != nil:
		return c.response, nil
	}
	c.abandon()
	return nil, err
}

// CloseIdleConnections passes [http.Client.CloseIdleConnections] on to the base.
func (t *Transport) CloseIdleConnections() {
	(&http.Client{Transport: t.cfg.Base}).CloseIdleConnections()
}

// Stats returns a snapshot.
func (t *Transport) Stats() limit.CallerStats { return t.caller.Stats() }
