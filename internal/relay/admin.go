package relay

import (
	"errors"
	"fmt"
	"maps"
	"net/http"
	"path/filepath"
	"slices"
	"time"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/weirflow/weir/deliver"
	"github.com/weirflow/weir/internal/api"
)

func (r *Relay) withStream(handle func(http.ResponseWriter, *http.Request, *stream)) http.HandlerFunc {
	return func(w http.ResponseWriter, req *http.Request) {
		name := req.PathValue("stream")
		switch s, err := r.findStream(name); {
		case s != nil:
			handle(w, req, s)
		case err != nil && !errors.Is(err, errTooManyStreams):
			writeError(w, http.StatusBadRequest, err)
		default:
			writeError(w, http.StatusNotFound, fmt.Errorf("there is no open stream %s", name))
		}
	}
}

func handleDead(w http.ResponseWriter, _ *http.Request, s *stream) {
	w.Header().Set("Content-Type", "application/x-ndjson")
	control := http.NewResponseController(w)
	for _, name := range slices.Sorted(maps.Keys(s.dead)) {
		for m, err := range s.dead[name].letters() {
			if err != nil {
				_ = writeLine(w, &api.Error{Error: err.Error()})
				_ = control.Flush()
				panic(http.ErrAbortHandler) // A listing cut short must not look whole.
			}
			if control.SetWriteDeadline(time.Now().Add(bodySilence)) != nil || writeLine(w, new(s.describe(deliver.Unpack(m)))) != nil {
				return
			}
		}
	}
}

func (s *stream) describe(letter deliver.DeadLetter) api.DeadLetter {
	m := &letter.Message
	out := api.DeadLetter{
		ID: m.ID.String(), ReceivedAt: m.Time.UTC().Format(time.RFC3339Nano),
		Sink: letter.Sink, Error: letter.Error, Attempts: letter.Attempts,
	}
	switch file := m.Header(fileHeader); {
	case file != "":
		out.File = filepath.Join(s.oversizedDir(), file)
	case letter.Sink != "":
		out.Event = jsontext.Value(m.Body)
	case utf8.Valid(m.Body):
		out.Text = string(m.Body)
	default:
		out.Base64 = m.Body
	}
	return out
}

// handleForget releases the backlog of a sink that has left the config.
func (r *Relay) handleForget(w http.ResponseWriter, req *http.Request, s *stream) {
	name := req.PathValue("sink")
	reader, known := s.journal.Stats().Readers[name]
	switch {
	case !known:
		writeError(w, http.StatusNotFound, fmt.Errorf("the stream %s has no sink %.80q", s.name, name))
		return
	case s.sinks[name] != nil:
		writeError(w, http.StatusConflict, fmt.Errorf("the sink %s is in use: take it out of the config first", name))
		return
	}
	if err := s.journal.Forget(name); err != nil {
		writeError(w, http.StatusServiceUnavailable, err)
		return
	}
	r.log.Info("forgot a sink", "stream", s.name, "sink", name, "backlog", reader.Backlog)
	writeJSON(w, http.StatusOK, &api.Affected{Events: reader.Backlog})
}
