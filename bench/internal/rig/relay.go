package rig

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
)

// A Relay is the weir binary, with its data under Dir.
type Relay struct {
	*Server
	Dir, Addr string
	flags     []string
}

// StartRelay runs weir in dir, with more flags for its command run.
func StartRelay(ctx context.Context, dir string, flags ...string) (*Relay, error) {
	addr, _, err := FreeAddress()
	if err != nil {
		return nil, err
	}
	r := &Relay{Dir: dir, Addr: addr, flags: flags}
	return r, r.Start(ctx)
}

// Start starts a relay that was killed, and waits until it is ready.
func (r *Relay) Start(ctx context.Context) (err error) {
	ready := func() error {
		_, err := r.Request(ctx, http.MethodGet, "/readyz", nil)
		return err
	}
	command := append([]string{Tool("weir"), "run", "--listen", r.Addr, "--data", "data"}, r.flags...)
	r.Server, err = StartServer(ctx, r.Dir, ready, command...)
	return err
}

// Request returns the body of an answer, which must be 200.
func (r *Relay) Request(ctx context.Context, method, path string, body io.Reader) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, method, "http://"+r.Addr+path, body)
	if err != nil {
		return nil, err
	}
	response, err := client.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("%s %s: %s", method, path, response.Status)
	}
	return io.ReadAll(response.Body)
}

var client = http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 64}}

// HasDelivered checks how many events a stream's only sink has taken, duplicates included.
func (r *Relay) HasDelivered(ctx context.Context, stream string, want int) error {
	body, err := r.Request(ctx, http.MethodGet, "/v1/status", nil)
	if err != nil {
		return err
	}
	var status struct {
		Streams map[string]struct {
			Sinks map[string]struct{ Delivered, Duplicate int }
		}
	}
	if err := json.Unmarshal(body, &status); err != nil {
		return err
	}
	for _, counts := range status.Streams[stream].Sinks {
		if counts.Delivered+counts.Duplicate == want {
			return nil
		}
	}
	return fmt.Errorf("want %d events delivered, and the status is %s", want, body)
}
