package main

import (
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/weirflow/weir/bench/internal/rig"
)

// The Collector acknowledges a request once its queue has synced it. One consumer
// keeps the order, and makes no difference while the destination is stalled.
const otelConfig = `
extensions:
  file_storage: {directory: ., fsync: true}
receivers:
  otlp: {protocols: {http: {endpoint: %q}}}
exporters:
  otlp_http:
    endpoint: %q
    compression: none
    timeout: 0s
    sending_queue: {storage: file_storage, queue_size: 10000000, num_consumers: 1}
service:
  extensions: [file_storage]
  telemetry: {metrics: {level: none}}
  pipelines:
    logs: {receivers: [otlp], exporters: [otlp_http]}
`

func otelAcked(perRequest int, d time.Duration) rig.Trial {
	return func(ctx context.Context, dir string) (float64, error) {
		addr, _, err := rig.FreeAddress()
		if err != nil {
			return 0, err
		}
		l := &load{protocol: httpProtocol(addr, "/v1/logs", "application/x-protobuf", encodeLogs), perRequest: perRequest}
		sink := &stalledEndpoint{released: make(chan struct{}), audit: newAudit(l)}
		destination := httptest.NewServer(sink)
		defer destination.Close()
		if err := os.WriteFile(filepath.Join(dir, "otel.yaml"), fmt.Appendf(nil, otelConfig, addr, destination.URL), 0o600); err != nil {
			return 0, err
		}
		collector, err := rig.StartServer(ctx, dir, rig.Listening(addr), rig.Tool("otelcol"), "--config", "otel.yaml")
		if err != nil {
			return 0, err
		}
		defer collector.Kill()
		if err := l.runFor(ctx, addr, d); err != nil {
			return 0, err
		}
		rate := l.rate()
		close(sink.released)
		return rate, collector.Await(ctx, sink.verdict)
	}
}

// encodeLogs makes an ExportLogsServiceRequest with each event the string body of
// a record, which is the least work for the Collector.
func encodeLogs(events [][]byte) []byte {
	const resourceLogs, scopeLogs, logRecords, body, stringValue = 1, 2, 2, 5, 1
	field := func(number byte, value []byte) []byte {
		const lengthDelimited = 2
		return append(binary.AppendUvarint([]byte{number<<3 | lengthDelimited}, uint64(len(value))), value...)
	}
	var records []byte
	for _, event := range events {
		records = append(records, field(logRecords, field(body, field(stringValue, event)))...)
	}
	return field(resourceLogs, field(scopeLogs, records))
}

// A stalledEndpoint holds requests until it is released, and then audits them.
type stalledEndpoint struct {
	released chan struct{}
	mu       sync.Mutex
	audit    *audit
}

func (e *stalledEndpoint) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	request, err := io.ReadAll(r.Body)
	if err != nil {
		http.Error(w, err.Error(), http.StatusServiceUnavailable)
		return
	}
	select {
	case <-e.released:
	case <-r.Context().Done():
		return
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, event := range eventsIn(request) {
		e.audit.see(event)
	}
}

func (e *stalledEndpoint) verdict() error {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.audit.verdict()
}
