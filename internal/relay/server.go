package relay

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"path"
	"strings"
	"sync"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/internal/api"
	"github.com/weirflow/weir/internal/dashboard"
	"github.com/weirflow/weir/internal/retryafter"
	"github.com/weirflow/weir/metrics"
)

// shutdownTime is how long the requests under way have when the relay stops.
const shutdownTime = 5 * time.Second

// serveUntil runs a server until ctx ends, and returns when no handler is running.
func serveUntil(ctx context.Context, server *http.Server, listener net.Listener, handle http.HandlerFunc) (err error) {
	var handling sync.RWMutex
	server.Handler = http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		if !handling.TryRLock() {
			panic(http.ErrAbortHandler) // Its connection has been closed.
		}
		defer handling.RUnlock()
		handle(w, req)
	})
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(listener) }()
	select {
	case err = <-failed:
	case <-ctx.Done():
	}
	grace, cancel := context.WithTimeout(context.Background(), shutdownTime)
	defer cancel()
	if server.Shutdown(grace) != nil {
		server.Close()
	}
	handling.Lock() // For good.
	return err
}

func (r *Relay) serveHTTP(ctx context.Context) error {
	server := &http.Server{
		ConnContext: withConn, ConnState: r.listener.track, ErrorLog: r.listener.log,
		DisableGeneralOptionsHandler: true, // It would read a body with no limit of time.
	}
	server.RegisterOnShutdown(func() { time.AfterFunc(2*patience, r.listener.CloseIdle) })
	routes := r.routes(ctx)
	return serveUntil(ctx, server, r.listener, func(w http.ResponseWriter, req *http.Request) {
		c, err := connOf(req), checkHead(req)
		if err != nil || !r.listener.mayStay(c) {
			w.Header().Set("Connection", "close")
		}
		if err != nil {
			req.Header, req.Trailer = nil, nil // net/http keeps the request while it waits for the body.
			writeError(w, http.StatusRequestHeaderFieldsTooLarge, err)
		} else {
			routes.ServeHTTP(w, req)
		}
		// What remains is up to the client: to finish its body, and take the answer.
		c.awaitFor(bodySilence)
	})
}

var errStopping = errors.New("the relay is stopping")

func (r *Relay) routes(running context.Context) http.Handler {
	mux := http.NewServeMux()
	open := func(pattern string, handle http.HandlerFunc) { mux.Handle(pattern, handle) }
	guarded := func(pattern string, handle http.HandlerFunc) { mux.Handle(pattern, r.guard(mayOperate, handle)) }

	dashboard.Register(mux)
	open("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "ok") })
	open("GET /readyz", func(w http.ResponseWriter, _ *http.Request) {
		if running.Err() != nil {
			writeError(w, http.StatusServiceUnavailable, errStopping)
		} else {
			fmt.Fprintln(w, "ok")
		}
	})
	guarded("GET /v1/status", func(w http.ResponseWriter, _ *http.Request) { writeJSON(w, http.StatusOK, new(r.Status())) })
	guarded("GET /metrics", metrics.Handler(r.collect).ServeHTTP)
	open("POST /v1/streams/{stream}", r.guardPost(r.handlePost))
	open("POST /v1/logs", r.handleLogs)
	guarded("GET /v1/streams/{stream}/events", r.listing(running, listEvents))
	guarded("GET /v1/streams/{stream}/dead", r.listing(running, listDead))
	guarded("POST /v1/streams/{stream}/dead/retry", r.command(running, retryDead))
	guarded("DELETE /v1/streams/{stream}/dead", r.command(running, purgeDead))
	guarded("POST /v1/streams/{stream}/sinks/{sink}/replay", r.command(running, replay))
	guarded("POST /v1/streams/{stream}/sinks/{sink}/skip", r.command(running, skip))
	guarded("DELETE /v1/streams/{stream}/sinks/{sink}", r.command(running, forget))
	noRoute := r.guard(mayWrite, func(w http.ResponseWriter, req *http.Request) { handleUnrouted(mux, w, req) })
	mux.Handle("/", noRoute)

	return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		// The mux would answer these with a redirect, which can turn a POST into a GET.
		if p := req.URL.Path; p != path.Clean(p) {
			noRoute.ServeHTTP(w, req)
		} else {
			mux.ServeHTTP(w, req)
		}
	})
}

// handleUnrouted answers in JSON what the mux would answer in plain text.
func handleUnrouted(mux *http.ServeMux, w http.ResponseWriter, req *http.Request) {
	for _, method := range []string{http.MethodGet, http.MethodPost, http.MethodDelete} {
		other := *req
		other.Method = method
		if _, pattern := mux.Handler(&other); strings.HasPrefix(pattern, method) && method != req.Method && req.URL.Path != "/" && req.URL.Path == path.Clean(req.URL.Path) {
			w.Header().Set("Allow", method)
			writeError(w, http.StatusMethodNotAllowed, fmt.Errorf("use %s here", method))
			return
		}
	}
	if name, ok := strings.CutPrefix(req.URL.Path, "/v1/streams/"); ok && req.Method == http.MethodPost {
		if err := api.CheckName("stream", name); err != nil {
			writeError(w, http.StatusBadRequest, err)
			return
		}
	}
	writeError(w, http.StatusNotFound, errors.New("there is no such endpoint: events go to POST /v1/streams/{stream}"))
}

var (
	// Errors may quote bytes that are not UTF-8, and events go out as they came in.
	jsonOptions = json.JoinOptions(jsontext.AllowInvalidUTF8(true), jsontext.AllowDuplicateNames(true), jsontext.PreserveRawStrings(true), json.Deterministic(true))
	jsonType    = []string{"application/json"}
)

func writeJSON[T any](w http.ResponseWriter, code int, value *T) {
	w.Header()["Content-Type"] = jsonType
	w.WriteHeader(code)
	_ = writeLine(w, value) // The client has gone.
}

func writeLine[T any](w io.Writer, value *T) error {
	if err := json.MarshalWrite(w, value, jsonOptions); err != nil {
		return err
	}
	_, err := io.WriteString(w, "\n")
	return err
}

func writeError(w http.ResponseWriter, code int, err error) {
	switch code {
	case http.StatusUnauthorized:
		w.Header().Set("WWW-Authenticate", "Bearer")
	case http.StatusServiceUnavailable:
		wait, _ := weir.RetryAfter(err)
		retryafter.Write(w.Header(), cmp.Or(wait, time.Second))
	}
	writeJSON(w, code, &api.Error{Error: err.Error()})
}
