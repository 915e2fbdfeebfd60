package main

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"os"
	"path/filepath"

	"github.com/weirflow/weir/bench/internal/rig"
)

const (
	stream = "bench"

	// fileSinkConfig is stalled for as long as the file's directory is missing.
	fileSinkConfig = "streams: {%s: {sinks: {out: {type: file, path: %q}}}}\n"
)

// A relay is the weir binary, and the load that it has been given.
type relay struct {
	*rig.Relay
	*load
}

// startRelay starts a relay with no config, which delivers to SQLite.
func startRelay(ctx context.Context, dir string, perRequest int, flags ...string) (*relay, error) {
	r, err := rig.StartRelay(ctx, dir, flags...)
	if err != nil {
		return nil, err
	}
	ndjson := func(events [][]byte) []byte { return append(bytes.Join(events, []byte("\n")), '\n') }
	return &relay{r, &load{protocol: httpProtocol(r.Addr, "/v1/streams/"+stream, "application/x-ndjson", ndjson), perRequest: perRequest}}, nil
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

func (r *relay) awaitDelivery(ctx context.Context) error {
	return r.Await(ctx, func() error { return r.HasDelivered(ctx, stream, r.events()) })
}

func (r *relay) releaseFile() error { return os.Mkdir(filepath.Dir(filePath(r.Dir)), 0o700) }

// drainAndAuditFile checks that the sink was stalled, and loses nothing by it.
func (r *relay) drainAndAuditFile(ctx context.Context) error {
	if err := r.HasDelivered(ctx, stream, 0); err != nil {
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
	r.Kill()
	f, err := os.Open(filePath(r.Dir))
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
	r.Kill()
	return auditTable(databasePath(r.Dir), newAudit(r.load))
}
