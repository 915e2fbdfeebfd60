package httplimit

import (
	"fmt"
	"net/http"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/limit"
)

// ServerConfig describes a [Server]. The zero value suits most.
type ServerConfig struct {
	Limits limit.GateConfig
	// Priority ranks a request, given what its client claims. By default a claim
	// to High counts as Normal. The handler's context carries the result.
	Priority func(r *http.Request, claimed limit.Priority) limit.Priority
	// LongLived picks out streams and long polls, which count towards
	// Limits.MaxStreams and not towards the concurrency limit. Go by the route,
	// not by a header that any client could send.
	LongLived func(r *http.Request) bool
}

// A Server is middleware that keeps handlers from being overloaded.
//
// A request holds a slot until its handler returns, flushes or hijacks, or until
// it is seen to be waiting for a slow client.
type Server struct {
	cfg  ServerConfig
	gate *limit.Gate
}

// NewServer returns middleware with nothing in flight.
func NewServer(cfg ServerConfig) (*Server, error) {
	gate, err := limit.NewGate(cfg.Limits)
	if err != nil {
		return nil, fmt.Errorf("httplimit: Limits: %w", err)
	}
	if cfg.Priority == nil {
		cfg.Priority = func(_ *http.Request, claimed limit.Priority) limit.Priority { return min(claimed, limit.Normal) }
	}
	return &Server{cfg: cfg, gate: gate}, nil
}

// Wrap puts next behind the limit, which all that it wraps share.
func (s *Server) Wrap(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		claimed := limit.PriorityNamed(r.Header.Get(PriorityHeader))
		ranked := r.WithContext(limit.WithPriority(r.Context(), s.cfg.Priority(r, claimed)))
		// net/http removes the temporary files of a form only if it finds it in r, and
		// middleware further out looks there for the route.
		defer func() { r.MultipartForm, r.Pattern = ranked.MultipartForm, ranked.Pattern }()

		serve := s.serve
		if s.cfg.LongLived != nil && s.cfg.LongLived(r) {
			serve = s.serveStream
		}
		if err := serve(next, w, ranked); err != nil {
			w.Header().Set(UnprocessedHeader, "1")
			if !Refuse(w, err) {
				Refuse(w, weir.Busy(0, err)) // Its context ended in line, but the client may still be there.
			}
		}
	})
}

func (s *Server) serve(next http.Handler, w http.ResponseWriter, r *http.Request) error {
	permit, err := s.gate.Admit(r.Context())
	if err != nil {
		return err
	}
	e := &exchange{ResponseWriter: w, ctx: r.Context(), slot: slot{permit: permit}}
	defer e.slot.discard() // A panic says nothing about load.
	if r.Body != nil && r.Body != http.NoBody {
		e.body = requestBody{ReadCloser: r.Body, slot: &e.slot}
		r.Body = &e.body
	}
	next.ServeHTTP(e, r)
	e.answered()
	return nil
}

func (s *Server) serveStream(next http.Handler, w http.ResponseWriter, r *http.Request) error {
	end, err := s.gate.AdmitStream(r.Context())
	if err != nil {
		return err
	}
	defer end()
	next.ServeHTTP(&exchange{ResponseWriter: w, ctx: r.Context(), slot: slot{ended: true}}, r)
	return nil
}

// Stats returns a snapshot.
func (s *Server) Stats() limit.GateStats { return s.gate.Stats() }
