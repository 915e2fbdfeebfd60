package testenv

import (
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"
)

// A Receiver is an HTTP API that takes NDJSON, and can be told to refuse some.
type Receiver struct {
	URL string

	mu       sync.Mutex
	refusals map[string]int
	lines    []string
}

// NewReceiver runs a receiver until the test ends.
func NewReceiver(t testing.TB) *Receiver {
	r := &Receiver{}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		body, err := io.ReadAll(req.Body)
		r.mu.Lock()
		defer r.mu.Unlock()
		for text, code := range r.refusals {
			if strings.Contains(string(body), text) {
				http.Error(w, "not that one", code)
				return
			}
		}
		if err == nil {
			r.lines = append(r.lines, strings.Fields(string(body))...)
		}
	}))
	t.Cleanup(server.Close)
	r.URL = server.URL
	return r
}

// Refuse has each request that contains one of the texts answered with its code.
func (r *Receiver) Refuse(refusals map[string]int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.refusals = refusals
}

// Lines returns the events taken that contain text.
func (r *Receiver) Lines(text string) []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(r.lines), func(line string) bool { return !strings.Contains(line, text) })
}
