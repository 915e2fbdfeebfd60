// Package slogbuffer is a [log/slog] handler that batches into any [weir.Sink].
//
// A record becomes a message at once, in the form that [slog.JSONHandler] gives
// it, so its values may change after the call. Logging never waits for the sink:
// when the buffer is full the oldest record is dropped, and the next batch says
// how many were. A failed batch is tried again under the same message IDs, so a
// sink that goes by them takes each record once.
//
// The buffer is memory. What is in it is lost unless [Handler.Close] is called.
package slogbuffer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/deliver"
)

// A Handler is a [slog.Handler]. Those derived from it share its buffer.
type Handler struct {
	json slog.Handler
	*pipeline
}

// A pipeline is what a handler shares with those derived from it.
type pipeline struct {
	records       *records
	delivery      *deliver.Delivery
	lastRejection atomic.Pointer[string]
	echoes        atomic.Uint64

	stopped chan struct{}
	failure error // of the delivery, once it has stopped
	close   func() error
}

// writingFor is the key of a value in the context of the sink's writes.
type writingFor struct{ *pipeline }

// New returns a handler that writes to sink. The caller must Close it.
func New(sink weir.Sink, cfg Config) (*Handler, error) {
	if sink == nil {
		return nil, errors.New("slogbuffer: the sink is nil")
	}
	cfg, err := cfg.resolve()
	if err != nil {
		return nil, err
	}
	p := &pipeline{stopped: make(chan struct{})}
	if p.records, err = newRecords(cfg); err != nil {
		return nil, err
	}
	if p.delivery, err = deliver.Open(p.records, sink, cfg.delivery(p.reject)); err != nil {
		return nil, err
	}
	ctx, abandon := context.WithCancel(context.WithValue(context.Background(), writingFor{p}, true))
	p.close = sync.OnceValue(func() error { return p.flush(cfg.CloseTimeout, abandon) })
	go func() {
		defer close(p.stopped)
		p.failure = p.delivery.Run(ctx)
	}()
	return &Handler{slog.NewJSONHandler(p.records, &cfg.Options), p}, nil
}

// Enabled implements [slog.Handler].
func (h *Handler) Enabled(ctx context.Context, level slog.Level) bool {
	return h.json.Enabled(ctx, level)
}

// Handle buffers a record, or returns [weir.ErrTooLarge] or [weir.ErrClosed]. It
// leaves out one that the sink logs with the context of a write, since writing
// that would cause another.
func (h *Handler) Handle(ctx context.Context, record slog.Record) error {
	if ctx.Value(writingFor{h.pipeline}) != nil {
		h.echoes.Add(1)
		return nil
	}
	return h.json.Handle(ctx, record)
}

// WithAttrs implements [slog.Handler].
func (h *Handler) WithAttrs(attrs []slog.Attr) slog.Handler {
	return &Handler{h.json.WithAttrs(attrs), h.pipeline}
}

// WithGroup implements [slog.Handler].
func (h *Handler) WithGroup(name string) slog.Handler {
	if name == "" {
		return h
	}
	return &Handler{h.json.WithGroup(name), h.pipeline}
}

// Close takes no more records, and writes those that wait. If the sink has not
// taken them within [Config.CloseTimeout], the error says how many are left and
// why. It does not close the sink.
func (h *Handler) Close() error { return h.close() }

func (p *pipeline) flush(timeout time.Duration, abandon func()) error {
	p.records.queue.Close()
	p.awaitStop(timeout)
	cause := p.stats().Cause
	abandon()
	p.awaitStop(time.Second) // A write to a stalled pipe cannot be cancelled, and must not keep a program from ending.
	if left := p.stats().Waiting; left > 0 {
		return fmt.Errorf("slogbuffer: %d records were not written: %w", left, cmp.Or(cause, context.DeadlineExceeded))
	}
	return nil
}

func (p *pipeline) awaitStop(timeout time.Duration) {
	select {
	case <-p.stopped:
	case <-time.After(timeout):
	}
}
