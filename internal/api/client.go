package api

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"strings"

	"github.com/go-json-experiment/json"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/internal/recall"
	"github.com/weirflow/weir/internal/retryafter"
)

// A Client calls one relay.
type Client struct {
	base  *url.URL
	token string
	http  http.Client
}

// NewClient returns a client for a URL or a host:port. Secure, if not nil, has a
// private authority or a client certificate, and then the relay must speak TLS.
func NewClient(address, token string, secure *tls.Config) (*Client, error) {
	switch {
	case strings.Contains(address, "://"):
	case secure != nil:
		address = "https://" + address
	default:
		address = "http://" + address
	}
	base, err := url.Parse(address)
	if err != nil || base.Host == "" || base.Scheme != "http" && base.Scheme != "https" {
		return nil, fmt.Errorf("the relay's address must look like http://%s", DefaultAddress)
	}
	if secure != nil && base.Scheme != "https" {
		return nil, errors.New("with certificates, the relay's address must be https://")
	}
	transport := http.DefaultTransport.(*http.Transport).Clone()
	transport.DialContext, transport.TLSClientConfig = recall.Dial, secure
	// Following a redirect could turn a POST into a GET that succeeds.
	stay := func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	return &Client{base: base, token: token, http: http.Client{Transport: transport, CheckRedirect: stay}}, nil
}

// A StatusError is an answer other than 200.
type StatusError struct {
	Code    int
	Message string
}

func (e *StatusError) Error() string {
	return fmt.Sprintf("the relay answered %d: %s", e.Code, e.Message)
}

// A Request is one call. Path is in segments, which need no escaping.
type Request struct {
	Method string
	Path   []string
	Query  url.Values
	Header http.Header
	Body   io.Reader
}

// Open makes a request and returns the body of its answer. An answer that asks
// for a later try is a [weir.BusyError] around a [StatusError].
func (c *Client) Open(ctx context.Context, r Request) (io.ReadCloser, error) {
	target := c.base.JoinPath(r.Path...)
	target.RawQuery = r.Query.Encode()
	request, err := http.NewRequestWithContext(ctx, r.Method, target.String(), r.Body)
	if err != nil {
		return nil, err
	}
	maps.Copy(request.Header, r.Header)
	if c.token != "" {
		request.Header.Set("Authorization", "Bearer "+c.token)
	}
	response, err := c.http.Do(request)
	if errors.As(err, new(x509.UnknownAuthorityError)) {
		return nil, fmt.Errorf("%w: name the relay's authority with --ca", err)
	} else if err != nil {
		return nil, fmt.Errorf("cannot reach the relay: %w", err)
	}
	if response.StatusCode == http.StatusOK {
		return response.Body, nil
	}

	defer response.Body.Close()
	var answer Error
	page, _ := io.ReadAll(io.LimitReader(response.Body, 64<<10))
	_ = json.Unmarshal(page, &answer) // A proxy's page is not JSON.
	if bytes.HasPrefix(page, []byte("Client sent an HTTP request to an HTTPS server")) {
		answer.Error = "it speaks TLS, so its address must be https://"
	}
	code := response.StatusCode
	err = &StatusError{Code: code, Message: cmp.Or(answer.Error, http.StatusText(code))}
	if code == http.StatusTooManyRequests || code == http.StatusRequestTimeout || code >= 500 {
		return nil, weir.Busy(retryafter.Read(response.Header), err)
	}
	return nil, err
}

// Call is [Client.Open] for an answer that is one JSON value.
func Call[T any](ctx context.Context, c *Client, r Request) (answer T, err error) {
	body, err := c.Open(ctx, r)
	if err != nil {
		return answer, err
	}
	defer body.Close()
	if err := json.UnmarshalRead(body, &answer); err != nil {
		return answer, fmt.Errorf("cannot read the relay's answer: %w", err)
	}
	return answer, nil
}
