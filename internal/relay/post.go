package relay

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"strings"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/internal/api"
	"github.com/weirflow/weir/internal/ingest"
)

var errKeyReused = errors.New("this Idempotency-Key was used for a request with other events")

func (r *Relay) handlePost(w http.ResponseWriter, req *http.Request) {
	name := req.PathValue("stream")
	s, err := r.findStream(name)
	if err != nil {
		writeError(w, http.StatusBadRequest, err)
		return
	}
	result, err := r.post(req, name, s)
	if err == nil {
		writeJSON(w, http.StatusOK, &result)
		return
	}
	code := statusOf(err)
	if code == http.StatusServiceUnavailable && s != nil {
		s.refused.Add(1)
	}
	writeError(w, code, err)
}

func statusOf(err error) int {
	switch {
	case errors.Is(err, os.ErrDeadlineExceeded):
		return http.StatusRequestTimeout
	case errors.Is(err, weir.ErrTooLarge):
		return http.StatusRequestEntityTooLarge
	case errors.Is(err, ingest.ErrInvalid), errors.Is(err, errTooManyStreams):
		return http.StatusBadRequest
	case errors.Is(err, ingest.ErrEncoding):
		return http.StatusUnsupportedMediaType
	case errors.Is(err, errKeyReused):
		return http.StatusUnprocessableEntity
	}
	// Senders retry this and drop on most else. What is not the request's fault must not lose it.
	return http.StatusServiceUnavailable
}

// post stores a request. The stream is nil if it does not exist yet, and is
// made only for a request that has something to store.
func (r *Relay) post(req *http.Request, name string, s *stream) (api.Result, error) {
	mediaType, _, _ := strings.Cut(req.Header.Get("Content-Type"), ";")
	request, err := r.intake.Receive(ingest.Body{
		Reader:   pacedBody(req),
		Length:   req.ContentLength,
		Encoding: req.Header.Get("Content-Encoding"),
		Text:     strings.EqualFold(strings.TrimSpace(mediaType), "text/plain"),
		Lines:    req.URL.RawQuery != "" && req.URL.Query().Get("lines") == "true",
		Priority: r.cfg.Streams[name].Priority,
	})
	if err != nil {
		return api.Result{}, err
	}
	defer request.Close()
	if request.Good+request.Rejected == 0 && s == nil {
		return api.Result{}, nil
	}
	if s == nil {
		if s, err = r.streamFor(name); err != nil {
			return api.Result{}, err
		}
	}
	return r.store(s, request, req.Header.Get("Idempotency-Key"))
}

func (r *Relay) store(s *stream, request *ingest.Request, key string) (api.Result, error) {
	if request.Rejected > 0 {
		if err := s.buffer.checkRoomForRejects(request); err != nil {
			return api.Result{}, err
		}
	}
	// Not the request's context: a sender may half-close its connection and still want the answer.
	held, cancel := context.WithDeadline(context.Background(), request.HoldUntil())
	defer cancel()
	receipt, err := s.buffer.Append(held, weir.Batch{Messages: request.Events(), Producer: key, Fingerprint: request.Fingerprint})
	if errors.Is(err, weir.ErrConflict) {
		return api.Result{}, errKeyReused
	} else if err != nil {
		return api.Result{}, err
	}

	if request.Rejected > 0 {
		ctx, cancel := context.WithTimeout(context.Background(), ingest.Hold)
		defer cancel()
		switch err := s.buffer.storeRejects(ctx, request, key); {
		case err == nil, errors.Is(err, weir.ErrConflict): // The same events, on other lines.
		case key != "":
			return api.Result{}, fmt.Errorf("cannot store the bad events: %w", err)
		default:
			// With no key a retry would double the good events. The answer still names the bad ones.
			r.log.Error("cannot store rejected events", "stream", s.name, "events", request.Rejected, "error", err)
		}
	}
	return api.Result{Accepted: receipt.Stored, Dropped: receipt.Dropped, Rejected: request.Rejected, Errors: request.Errors}, nil
}
