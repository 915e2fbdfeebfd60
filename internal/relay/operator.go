package relay

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"time"

	"github.com/weirflow/weir/internal/api"
)

// An operatorError is a request that cannot be carried out as it was made.
type operatorError struct {
	code    int
	message string
}

func (e *operatorError) Error() string { return e.message }

func refuse(code int, format string, args ...any) error {
	return &operatorError{code, fmt.Sprintf(format, args...)}
}

func writeOperatorError(w http.ResponseWriter, err error) {
	code := http.StatusServiceUnavailable
	if refusal, ok := errors.AsType[*operatorError](err); ok {
		code = refusal.code
	}
	writeError(w, code, err)
}

// An operation is an operator's request about one stream.
type operation struct {
	*http.Request
	stream *stream
}

// operate calls handle with a context that also ends when the relay stops or the stream
// closes. It holds the stream open until handle releases it.
func (r *Relay) operate(running context.Context, req *http.Request, handle func(context.Context, operation) error) error {
	name := req.PathValue("stream")
	s, err := r.findStream(name)
	if err != nil && !errors.Is(err, errTooManyStreams) {
		return refuse(http.StatusBadRequest, "%v", err)
	} else if s == nil {
		return refuse(http.StatusNotFound, "there is no open stream %s", name)
	}
	if s, err = r.use(name); err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(req.Context())
	defer cancel()
	defer context.AfterFunc(running, cancel)()
	defer context.AfterFunc(s.life, cancel)()
	return handle(ctx, operation{req, s})
}

// command serves a request that changes something, and logs what it did.
func (r *Relay) command(running context.Context, do func(context.Context, operation) (api.Done, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, req *http.Request) {
		err := r.operate(running, req, func(ctx context.Context, op operation) error {
			defer op.stream.release()
			if !op.stream.operating.TryLock() {
				return refuse(http.StatusConflict, "another command is running on the stream %s", op.stream.name)
			}
			defer op.stream.operating.Unlock()
			done, err := do(ctx, op)
			if err == nil {
				r.log.Info(done.Message, "stream", op.stream.name)
				writeJSON(w, http.StatusOK, &done)
			}
			return err
		})
		if err != nil {
			writeOperatorError(w, err)
		}
	}
}

// sinks returns the sink that the request names, or all of them if it names none.
func (op operation) sinks() (sinks []*sink, named bool, _ error) {
	name := cmp.Or(op.PathValue("sink"), op.URL.Query().Get("sink"))
	for _, other := range slices.Sorted(maps.Keys(op.stream.sinks)) {
		if name == "" || name == other {
			sinks = append(sinks, op.stream.sinks[other])
		}
	}
	if name != "" && len(sinks) == 0 {
		return nil, true, refuse(http.StatusNotFound, "the stream %s has no sink %.80q", op.stream.name, name)
	}
	return sinks, name != "", nil
}

// liveSink returns the sink in the path, which must be in the config.
func (op operation) liveSink() (*sink, error) {
	sinks, _, err := op.sinks()
	if err != nil {
		return nil, err
	}
	if sinks[0].delivery == nil {
		return nil, refuse(http.StatusConflict, "the sink %s is no longer in the config", sinks[0].name)
	}
	return sinks[0], nil
}

// from reads the parameter of that name.
func (op operation) from() (position, error) {
	text := op.URL.Query().Get("from")
	if offset, err := strconv.ParseUint(cmp.Or(text, "0"), 10, 64); err == nil {
		return position{offset: offset}, nil
	}
	if t, err := time.Parse(time.RFC3339, text); err == nil {
		return position{time: t}, nil
	}
	if ago, err := time.ParseDuration(text); err == nil {
		return position{time: time.Now().Add(-ago.Abs())}, nil
	}
	return position{}, refuse(http.StatusBadRequest, "from: %.80q is not an offset, a time such as 2026-01-02T15:04:05Z, or a time ago such as 15m", text)
}

// flag reads a parameter that is true if it has any value but a false one.
func (op operation) flag(name string) bool {
	query := op.URL.Query()
	value, err := strconv.ParseBool(query.Get(name))
	return value || err != nil && query.Get(name) != ""
}
