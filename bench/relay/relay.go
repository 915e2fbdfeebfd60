package main

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
)

const (
	stream = "bench"

	// fileSinkConfig is stalled for as long as the file's directory is missing.
	fileSinkConfig = "streams: {%s: {sinks: {out: {type: file, path: %q}}}}\n"
)

// A relay is the weir binary, and the load that it has been given.
type relay struct {
	*server
	*load
	dir, addr string
	flags     []string
}

// startRelay starts a relay with no config, which delivers to SQLite.
func startRelay(ctx context.Context, dir string, perRequest int, flags ...string) (*relay, error) {
	addr, _, err := freeAddress()
	if err != nil {
		return nil, err
	}
	ndjson := func(events [][]byte) []byte { return append(bytes.Join(events, []byte("\n")), '\n') }
	l := &load{protocol: httpProtocol(addr, "/v1/streams/"+stream, "application/x-ndjson", ndjson), perRequest: perRequest}
	r := &relay{load: l, dir: dir, addr: addr, flags: flags}
	return r, r.start(ctx)
}

// startFileRelay starts a relay whose sink is a file, stalled until releaseFile.
func startFileRelay(ctx context.Context, dir string, perRequest int) (*relay, error) {
	config := fmt.Appendf(nil, fileSinkConfig, stream, filePath(dir))
	if err := os.WriteFile(filepath.Join(dir, "weir.yaml"), config, 0o600); err != nil {
		return nil, err
	}
	return startRelay(ctx, dir, perRequest, "--config", "weir.yaml")
}

func filePath(dir string) string     { return filepath.Join(dir, "out", "events.ndjson") }
func databasePath(dir string) string { return filepath.Join(dir, "data", "events.db") }

func (r *relay) start(ctx context.Context) (err error) {
	ready := func() error {
		_, err := r.get(ctx, "/readyz")
		return err
	}
	command := append([]string{tool("weir"), "run", "--listen", r.addr, "--data", "data"}, r.flags...)
	r.server, err = startServer(ctx, r.dir, ready, command...)
	return err
}

func (r *relay) get(ctx context.Context, path string) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+r.addr+path, nil)
	if err != nil {
		return nil, err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("GET %s: %s", path, response.Status)
	}
	return io.ReadAll(response.Body)
}

// hasDelivered checks the count that the relay reports for the stream's only sink.
func (r *relay) hasDelivered(ctx context.Context, want int) error {
	body, err := r.get(ctx, "/v1/status")
	if err != nil {
		return err
	}
	var status struct {
		Streams map[string]struct {
			Sinks map[string]struct{ Delivered int }
		}
	}
	if err := json.Unmarshal(body, &status); err != nil {
		return err
	}
	for _, sink := range status.Streams[stream].Sinks {
		if sink.Delivered == want {
			return nil
		}
	}
	return fmt.Errorf("want %d events delivered, and the status is %s", want, body)
}

func (r *relay) awaitDelivery(ctx context.Context) error {
	return r.await(ctx, func() error { return r.hasDelivered(ctx, r.events()) })
}

func (r *relay) releaseFile() error { return os.Mkdir(filepath.Dir(filePath(r.dir)), 0o700) }

// drainAndAuditFile checks that the sink was stalled, and loses nothing by it.
func (r *relay) drainAndAuditFile(ctx context.Context) error {
	if err := r.hasDelivered(ctx, 0); err != nil {
		return err
	}
	if err := r.releaseFile(); err != nil {
		return err
	}
	if err := r.awaitDelivery(ctx); err != nil {
		return err
	}
	return r.auditFile()
}

// auditFile kills the relay first, so that nothing counts that came too late.
func (r *relay) auditFile() error {
	r.kill()
	f, err := os.Open(filePath(r.dir))
	if err != nil {
		return err
	}
	defer f.Close()
	a := newAudit(r.load)
	lines := bufio.NewScanner(f)
	lines.Buffer(make([]byte, 1<<20), 1<<20)
	for lines.Scan() {
		a.see(lines.Bytes())
	}
	if err := lines.Err(); err != nil {
		return err
	}
	return a.verdict()
}

func (r *relay) auditDatabase() error {
	r.kill()
	return auditTable(databasePath(r.dir), newAudit(r.load))
}
