// Package webhook delivers messages to an HTTP endpoint, by POST.
//
// A write is one request, with an Idempotency-Key made from its messages' ids.
// Any 2xx answer means that they are delivered; [Config] says what the others
// mean. Batching, pacing, timeouts and retries are left to package deliver.
//
// Only bodies are sent, and each must be one JSON value. Errors name the host and
// quote the start of the answer, but show nothing of the URL's credentials, path
// or query, nor of any header's value.
package webhook

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"maps"
	"net/http"
	"sync"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/deliver"
)

// A Sink is a [weir.Sink] that posts to one URL. It is safe for concurrent use.
type Sink struct {
	name     string // All that errors show of the URL.
	format   Format
	gzip     bool
	scope    string
	meanings map[int]meaning
	secrets  *secrets
	template *http.Request
	client   *http.Client

	open   sync.RWMutex // Shared by writes.
	closed bool
}

// New returns a sink. Nothing is dialled until the first write.
func New(cfg Config) (*Sink, error) {
	s, err := newSink(&cfg)
	if err != nil {
		return nil, fmt.Errorf("webhook: %w", err)
	}
	return s, nil
}

func newSink(cfg *Config) (*Sink, error) {
	if !cfg.Format.known() {
		return nil, fmt.Errorf("unknown format %d", cfg.Format)
	}
	meanings, err := cfg.meanings()
	if err != nil {
		return nil, err
	}
	target, err := cfg.target()
	if err != nil {
		return nil, err
	}
	header, err := cfg.userHeader(target.User)
	if err != nil {
		return nil, err
	}
	secrets := newSecrets(target, header)

	target.User = nil
	header.Set("Content-Type", cmp.Or(header.Get("Content-Type"), layouts[cfg.Format].contentType))
	header.Set("User-Agent", cmp.Or(header.Get("User-Agent"), "weir"))
	if cfg.Gzip {
		header.Set("Content-Encoding", "gzip")
	}
	return &Sink{
		name:     "webhook " + target.Host,
		format:   cfg.Format,
		gzip:     cfg.Gzip,
		scope:    cfg.Scope,
		meanings: meanings,
		secrets:  secrets,
		template: &http.Request{Method: http.MethodPost, URL: target, Host: header.Get("Host"), Header: header},
		client:   newClient(cfg.TLS),
	}, nil
}

// Write posts msgs in one request. A body that is not JSON is left out, and once
// the rest are delivered it is rejected, alone, through [weir.Outcomes].
//
// In the [Object] format there is a request for each message, in order, until one
// fails; the outcomes then say which were delivered. The result for a single
// message is never wrapped in outcomes.
func (s *Sink) Write(ctx context.Context, msgs []weir.Message) error {
	if !s.open.TryRLock() { // Only Close takes the other side.
		return s.fail(weir.ErrClosed)
	}
	defer s.open.RUnlock()
	switch {
	case s.closed:
		return s.fail(weir.ErrClosed)
	case s.format == Object && len(msgs) > 1:
		// As a handler's, the messages after a failure are marked as never tried.
		return deliver.Handler(func(ctx context.Context, m weir.Message) error { return s.write(ctx, []weir.Message{m}) }).Write(ctx, msgs)
	}
	return s.write(ctx, msgs)
}

// Close waits for the writes in progress and closes the connections. Later writes
// return [weir.ErrClosed].
func (s *Sink) Close() error {
	s.open.Lock()
	defer s.open.Unlock()
	s.closed = true
	s.client.CloseIdleConnections()
	return nil
}

func (s *Sink) write(ctx context.Context, msgs []weir.Message) error {
	body, unfit := s.format.encode(msgs)
	if body != nil {
		header := maps.Clone(s.template.Header)
		if key, ok := idempotencyKey(s.scope, msgs, unfit); ok {
			header[keyHeader] = []string{key}
		}
		// A failure is the batch's. As an outcome of each message, a rejection
		// would condemn them all instead of being narrowed.
		if err := s.post(ctx, header, body); err != nil {
			return err
		}
	}
	switch len(unfit) {
	case 0:
		return nil
	case 1:
		return unfit[0]
	}
	return unfit
}

func (s *Sink) post(ctx context.Context, header http.Header, body payload) (err error) {
	if s.gzip {
		if body, err = body.gzip(ctx); err != nil {
			return s.fail(err)
		}
	}
	ctx, cancel := context.WithCancel(recallUntilAnswered(ctx))
	defer cancel()
	request := s.template.WithContext(ctx)
	request.Header = header
	request.Body, request.ContentLength = body.open(), body.size()
	request.GetBody = func() (io.ReadCloser, error) { return body.open(), nil }

	answer, err := s.client.Do(request)
	if err != nil {
		return s.fail(s.secrets.hide(err))
	}
	defer answer.Body.Close()
	return s.judge(answer, cancel)
}

func (s *Sink) fail(err error) error { return fmt.Errorf("%s: %w", s.name, err) }
