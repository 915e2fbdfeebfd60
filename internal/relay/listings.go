package relay

import (
	"bufio"
	"context"
	"errors"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"time"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"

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
	reader   reader
	readers  *readers
}

// send gives the client what has been written.
func (l *listing) send() error {
	if err := l.Flush(); err != nil {
		return err
	}
	l.begun = true
	defer l.readers.awaiting(l)()
	return l.control.Flush()
}

type listingOutput struct{ *listing }

// Write gives up on a client that has stopped reading.
func (l listingOutput) Write(p []byte) (int, error) {
	l.begun = true
	if err := l.control.SetWriteDeadline(time.Now().Add(bodySilence)); err != nil {
		return 0, err
	}
	defer l.readers.awaiting(l.listing)()
	return l.response.Write(p)
}

func (r *Relay) listing(running context.Context, list func(context.Context, operation, *listing) error) http.HandlerFunc {
	return func(w http.ResponseWriter, req *http.Request) {
		if !r.listings.TryTake() {
			writeError(w, http.StatusServiceUnavailable, errors.New("too many listings are running"))
			return
		}
		defer r.listings.Release()
		w.Header().Set("Content-Type", "application/x-ndjson")
		out := &listing{response: w, control: http.NewResponseController(w), reader: reader{req.RemoteAddr, req.PathValue("stream")}, readers: &r.monitor.readers}
		out.Writer = bufio.NewWriterSize(listingOutput{out}, 64<<10)
		err := r.operate(running, req, func(ctx context.Context, op operation) error {
			op.stream.release() // It only reads, and a slow client must not hold up a reload.
			return list(ctx, op, out)
		})
		switch {
		case err == nil:
			_ = out.Flush()
		case !out.begun && out.Buffered() == 0:
			writeOperatorError(w, err)
		default:
			_ = out.send()
			switch {
			case req.Context().Err() != nil && !errors.Is(err, os.ErrDeadlineExceeded): // The client had read enough.
			case errors.Is(err, context.Canceled):
				r.log.Info("a listing was cut short by a reload or a stop", "path", req.URL.Path)
			default:
				r.log.Warn("a listing was cut short", "path", req.URL.Path, "error", err)
			}
			panic(http.ErrAbortHandler) // It must not look whole.
		}
	}
}

func timeOf(m weir.Message) string { return m.Time.UTC().Format(time.RFC3339Nano) }

func listEvents(ctx context.Context, op operation, out *listing) error {
	from, err := op.from()
	if err != nil {
		return err
	}
	var caughtUp func() error
	if op.flag("follow") {
		caughtUp = out.send
	}
	offsets := op.flag("offsets")
	for m, err := range op.stream.buffer.events(ctx, from, caughtUp) {
		if err != nil {
			return err
		}
		// The writer keeps its error.
		switch payload := payloadOf(m.Body); {
		case payload.Event == nil && offsets:
			err = writeLine(out, &api.Stored{Offset: m.Offset, ID: m.ID.String(), ReceivedAt: timeOf(m), Payload: payload})
		case payload.Event == nil:
			err = writeLine(out, &payload)
		case offsets:
			_, _ = out.Write(appendStoredHead(out.AvailableBuffer(), &m))
			_, _ = out.Write(oneLine(m.Body))
			_, err = out.WriteString("}\n")
		default:
			_, _ = out.Write(oneLine(m.Body))
			err = out.WriteByte('\n')
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// appendStoredHead appends an [api.Stored] as far as its event, which the encoder would parse again.
func appendStoredHead(b []byte, m *weir.Message) []byte {
	b = strconv.AppendUint(append(b, `{"offset":`...), m.Offset, 10)
	b = m.ID.AppendTo(append(b, `,"id":"`...))
	b = m.Time.UTC().AppendFormat(append(b, `","received_at":"`...), time.RFC3339Nano)
	return append(b, `","event":`...)
}

func listDead(ctx context.Context, op operation, out *listing) error {
	sinks, named, err := op.sinks()
	if err != nil {
		return err
	}
	var stores []deadStore
	if !named {
		stores = append(stores, op.stream.rejected)
	}
	for _, k := range sinks {
		stores = append(stores, k.dead)
	}
	for _, store := range stores {
		for m, err := range store.All(ctx) {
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
	case letter.Sink != "":
		out.Payload = payloadOf(m.Body)
	case file != "":
		out.File = filepath.Join(s.dir, oversizedDir, filepath.Base(file))
	default:
		out.Payload = rawPayload(m.Body)
	}
	return out
}

// payloadOf allows for brokers, whose messages need not be JSON.
func payloadOf(body jsontext.Value) api.Payload {
	if body.IsValid(jsonOptions) {
		return api.Payload{Event: body}
	}
	return rawPayload(body)
}

func rawPayload(body []byte) api.Payload {
	if utf8.Valid(body) {
		return api.Payload{Text: string(body)}
	}
	return api.Payload{Base64: body}
}
