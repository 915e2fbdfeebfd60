package relay

import (
	"bufio"
	"context"
	"errors"
	"net/http"
	"path/filepath"
	"time"
	"unicode/utf8"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/deliver"
	"github.com/weirflow/weir/internal/api"
)

// maxListings bounds the memory that listings take, about a megabyte each.
const maxListings = 16

// A listing is an NDJSON answer under way.
type listing struct {
	*bufio.Writer
	response http.ResponseWriter
	control  *http.ResponseController
	begun    bool
}

// send gives the client what has been written.
func (l *listing) send() error {
	if err := l.Flush(); err != nil {
		return err
	}
	l.begun = true
	return l.control.Flush()
}

type listingOutput struct{ *listing }

// Write gives up on a client that has stopped reading.
func (l listingOutput) Write(p []byte) (int, error) {
	l.begun = true
	if err := l.control.SetWriteDeadline(time.Now().Add(bodySilence)); err != nil {
		return 0, err
	}
	return l.response.Write(p)
}

func (r *Relay) listing(running context.Context, list func(context.Context, operation, *listing) error) http.HandlerFunc {
	return func(w http.ResponseWriter, req *http.Request) {
		select {
		case r.listings <- struct{}{}:
			defer func() { <-r.listings }()
		default:
			writeError(w, http.StatusServiceUnavailable, errors.New("too many listings are running"))
			return
		}
		w.Header().Set("Content-Type", "application/x-ndjson")
		out := &listing{response: w, control: http.NewResponseController(w)}
		out.Writer = bufio.NewWriterSize(listingOutput{out}, 64<<10)
		err := r.operate(running, req, func(ctx context.Context, op operation) error { return list(ctx, op, out) })
		switch {
		case err == nil:
			_ = out.Flush()
		case !out.begun && out.Buffered() == 0:
			writeOperatorError(w, err)
		default:
			if _ = out.send(); !errors.Is(err, context.Canceled) {
				r.log.Warn("a listing was cut short", "path", req.URL.Path, "error", err)
			}
			panic(http.ErrAbortHandler) // It must not look whole.
		}
	}
}

func timeOf(m weir.Message) string { return m.Time.UTC().Format(time.RFC3339Nano) }

func listEvents(ctx context.Context, op operation, out *listing) error {
	next, err := op.from()
	if err != nil {
		return err
	}
	log, offsets := op.stream.journal, op.flag("offsets")
	for {
		end := log.Stats().Next
		for m, err := range log.Messages(next) {
			if err == nil && offsets {
				err = writeLine(out, &api.Stored{Offset: m.Offset, ID: m.ID.String(), ReceivedAt: timeOf(m), Event: m.Body})
			} else if err == nil {
				_, _ = out.Write(m.Body) // The writer keeps its error.
				err = out.WriteByte('\n')
			}
			if err != nil {
				return err
			}
			next = m.Offset + 1
		}
		if next = max(next, end); !op.flag("follow") {
			return nil
		}
		if err := out.send(); err != nil {
			return err
		}
		if err := log.Wait(ctx, next); err != nil {
			return err
		}
	}
}

func listDead(_ context.Context, op operation, out *listing) error {
	sinks, named, err := op.sinks()
	if err != nil {
		return err
	}
	var stores []*deadStore
	if !named {
		stores = append(stores, op.stream.rejected)
	}
	for _, k := range sinks {
		stores = append(stores, k.dead)
	}
	for _, store := range stores {
		for m, err := range store.letters() {
			if err == nil {
				err = writeLine(out, new(op.stream.describe(deliver.Unpack(m))))
			}
			if err != nil {
				return err
			}
		}
	}
	return nil
}

func (s *stream) describe(letter deliver.DeadLetter) api.DeadLetter {
	m := letter.Message
	out := api.DeadLetter{ID: m.ID.String(), ReceivedAt: timeOf(m), Sink: letter.Sink, Error: letter.Error, Attempts: letter.Attempts}
	switch file := m.Header(fileHeader); {
	case file != "":
		out.File = filepath.Join(s.oversizedDir(), file)
	case letter.Sink != "":
		out.Event = m.Body
	case utf8.Valid(m.Body):
		out.Text = string(m.Body)
	default:
		out.Base64 = m.Body
	}
	return out
}
