package otlp

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/klauspost/compress/gzip"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/internal/await"
)

// Config describes a [Handler].
type Config struct {
	// To stores each request's events, whole or not at all.
	To weir.Appender
	// MaxBytes is the size of the largest body, as sent and uncompressed. The default is 20 MiB, as OTLP recommends.
	MaxBytes int
	// Concurrency is how many bodies are in memory at once. The default is 4.
	Concurrency int
}

const (
	// hold is how long a request waits for its turn, and then for room.
	hold = 3 * time.Second
	// bodyTime is how long a sender may keep its turn.
	bodyTime = 30 * time.Second
)

var errEncoding = errors.New("the only compression taken is gzip")

// A Handler stores exports, and asks for no credentials. Serve it at [HTTPPath], and with
// HTTP/2 at [GRPCPath]. Bad records are left out. The answer counts them, and those that
// an overflow policy dropped.
type Handler struct {
	cfg   Config
	turns await.Turn
}

// New checks a config.
func New(cfg Config) (*Handler, error) {
	if cfg.To == nil {
		return nil, errors.New("otlp: To is required")
	}
	if cfg.MaxBytes < 0 || cfg.Concurrency < 0 {
		return nil, fmt.Errorf("otlp: MaxBytes %d and Concurrency %d must not be negative", cfg.MaxBytes, cfg.Concurrency)
	}
	cfg.MaxBytes = cmp.Or(cfg.MaxBytes, 20<<20)
	return &Handler{cfg, make(await.Turn, cmp.Or(cfg.Concurrency, 4))}, nil
}

func (h *Handler) ServeHTTP(w http.ResponseWriter, req *http.Request) {
	export := NewExport(w, req)
	switch rejected, why, err := h.store(export); {
	case err == nil:
		export.Accept(rejected, why)
	case errors.Is(err, weir.ErrTooLarge):
		export.Refuse(http.StatusRequestEntityTooLarge, err)
	case errors.Is(err, ErrMediaType), errors.Is(err, errEncoding):
		export.Refuse(http.StatusUnsupportedMediaType, err)
	case errors.Is(err, ErrInvalid), weir.IsRejected(err):
		export.Refuse(http.StatusBadRequest, err)
	default:
		export.Refuse(http.StatusServiceUnavailable, err)
	}
}

func (h *Handler) store(export Export) (rejected int, why string, _ error) {
	queued, leave := context.WithTimeout(export.req.Context(), hold)
	defer leave()
	if h.turns.Take(queued) != nil {
		return 0, "", weir.Busy(time.Second, errors.New("too many exports at once"))
	}
	defer h.turns.Release()
	_ = http.NewResponseController(export.w).SetReadDeadline(time.Now().Add(bodyTime)) // A wrapped writer may have none.
	payload, err := export.Open(export.req.Body)
	if err != nil {
		return 0, "", err
	}
	body, err := h.read(payload)
	if err == nil && payload.Encoding != "" && payload.Encoding != "identity" {
		body, err = h.uncompress(body, payload.Encoding)
	}
	if err != nil {
		return 0, "", err
	}

	// Events may be many times their body, so they are made again rather than kept.
	records, good := Records(io.NewSectionReader(bytes.NewReader(body), 0, int64(len(body))), payload.Format), 0
	var firstFault error
	for record, err := range records {
		if err != nil {
			return 0, "", err
		}
		if record.Fault == nil {
			good++
		} else if rejected++; rejected == 1 {
			firstFault, why = record.Fault, record.Fault.Error()
		}
	}
	if good == 0 && rejected > 0 {
		return 0, "", weir.Reject(firstFault)
	} else if good == 0 {
		return 0, "", nil
	}
	held, cancel := context.WithTimeout(context.WithoutCancel(export.req.Context()), hold)
	defer cancel()
	receipt, err := h.cfg.To.Append(held, weir.Batch{Messages: func(yield func(weir.Message, error) bool) {
		for record, err := range records {
			if record.Fault == nil && !yield(weir.Message{Body: record.Data}, err) {
				return
			}
		}
	}})
	return rejected + receipt.Dropped, cmp.Or(why, "dropped by the buffer's overflow policy"), err
}

func (h *Handler) read(r io.Reader) ([]byte, error) {
	body, err := io.ReadAll(io.LimitReader(r, int64(h.cfg.MaxBytes)+1))
	if len(body) > h.cfg.MaxBytes {
		return nil, fmt.Errorf("%w: the body is over the limit of %d bytes", weir.ErrTooLarge, h.cfg.MaxBytes)
	}
	return body, err
}

func (h *Handler) uncompress(body []byte, encoding string) ([]byte, error) {
	if !strings.EqualFold(encoding, "gzip") {
		return nil, errEncoding
	}
	z, err := gzip.NewReader(bytes.NewReader(body))
	if err == nil {
		body, err = h.read(z)
	}
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrInvalid, err)
	}
	return body, nil
}
