package httplimit

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"time"
)

// The body of a refusal is read within these bounds, so that its connection can be used again.
const (
	maxDrain      = 16 << 10
	drainPatience = 50 * time.Millisecond
)

var errGateway = errors.New("a gateway got no answer")

// A call is the attempts at one request.
type call struct {
	base     http.RoundTripper
	request  *http.Request
	sent     bool
	response *http.Response // The latest, which the caller gets unless another follows.
}

func (c *call) attempt() (safe bool, err error) {
	r, err := c.next()
	if err != nil {
		return false, err
	}
	response, err := c.base.RoundTrip(r) //nolint:bodyclose // By the caller, or by abandon.
	if err != nil {
		return c.replayable() && (unsent(err) || idempotent(r) && broken(err)), err
	}
	c.response = response
	err = Busy(response)
	if response.StatusCode == http.StatusBadGateway || response.StatusCode == http.StatusGatewayTimeout {
		err = errGateway
	}
	return err != nil && c.replayable() && (idempotent(r) || response.Header.Get(UnprocessedHeader) != ""), err
}

// next returns the request with a body that has not been read.
func (c *call) next() (*http.Request, error) {
	if !c.sent {
		c.sent = true
		return c.request, nil
	}
	c.abandon()
	if c.request.GetBody == nil {
		return c.request, nil
	}
	body, err := c.request.GetBody()
	if err != nil {
		return nil, fmt.Errorf("httplimit: get the request's body again: %w", err)
	}
	again := *c.request
	again.Body = body
	return &again, nil
}

// abandon closes what would otherwise have been somebody else's to close.
func (c *call) abandon() {
	if !c.sent && c.request.Body != nil {
		c.request.Body.Close()
	}
	if c.response == nil {
		return
	}
	body := c.response.Body
	c.response = nil
	defer body.Close()
	defer time.AfterFunc(drainPatience, func() { body.Close() }).Stop()
	_, _ = io.CopyN(io.Discard, body, maxDrain) // A failure costs only the connection.
}

func (c *call) replayable() bool {
	return c.request.Body == nil || c.request.Body == http.NoBody || c.request.GetBody != nil
}

func idempotent(r *http.Request) bool {
	switch r.Method {
	case "", http.MethodGet, http.MethodHead, http.MethodOptions, http.MethodTrace, http.MethodPut, http.MethodDelete:
		return true
	}
	return r.Header.Get("Idempotency-Key") != ""
}

// unsent reports whether there never was a connection.
func unsent(err error) bool {
	op, ok := errors.AsType[*net.OpError](err)
	return ok && (op.Op == "dial" || op.Op == "proxyconnect")
}

// broken tells the network's failures from those that would recur, such as a bad certificate.
func broken(err error) bool {
	_, network := errors.AsType[net.Error](err)
	return network || errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF)
}
