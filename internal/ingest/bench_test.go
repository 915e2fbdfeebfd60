package ingest

import (
	"bytes"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	common "go.opentelemetry.io/proto/otlp/common/v1"
	logs "go.opentelemetry.io/proto/otlp/logs/v1"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"github.com/weirflow/weir/connect/otlp"
	. "github.com/weirflow/weir/internal/testenv"
)

const usual = `{"sender":12,"seq":1234567,"time":"2026-01-02T15:04:05.123Z","level":"info","service":"checkout",` +
	`"host":"web-12","status":200,"took_ms":12.5,"message":"request served from the cache for user 12345 ok"}`

func logsOf(records int, message string) *logs.LogsData {
	text := func(s string) *common.AnyValue {
		return &common.AnyValue{Value: &common.AnyValue_StringValue{StringValue: s}}
	}
	record := &logs.LogRecord{TimeUnixNano: 1767366245_123000000, SeverityNumber: 9, SeverityText: "info", Body: text(message), Attributes: []*common.KeyValue{
		{Key: "service", Value: text("checkout")}, {Key: "host", Value: text("web-12")}, {Key: "status", Value: &common.AnyValue{Value: &common.AnyValue_IntValue{IntValue: 200}}},
	}}
	return &logs.LogsData{ResourceLogs: []*logs.ResourceLogs{{ScopeLogs: []*logs.ScopeLogs{{LogRecords: slices.Repeat([]*logs.LogRecord{record}, records)}}}}}
}

// BenchmarkReceive times a request from its bytes to its events, with the relay's default memory.
func BenchmarkReceive(b *testing.B) {
	lines := func(event string, n int) []byte { return []byte(strings.Repeat(event+"\n", n)) }
	var varied []byte
	for i := range 500 {
		varied = fmt.Appendln(varied, strings.ReplaceAll(usual, "12345", fmt.Sprint(10_000+i*7919%90_000)))
	}
	var indented bytes.Buffer
	Equal(b, "error", json.Indent(&indented, []byte(usual), "", "  "), nil)
	long, short := strings.Repeat("x", 1<<20-300), "request served from the cache for user 12345 ok"
	text, msgpack := Body{MediaType: "text/plain"}, Body{MediaType: "application/msgpack"}
	for _, c := range []struct {
		name    string
		content []byte
		body    Body
	}{
		{"one", []byte(usual), Body{}},
		{"one-gzip", compress("gzip", []byte(usual)), Body{Encoding: "gzip"}},
		{"one-zstd", compress("zstd", []byte(usual)), Body{Encoding: "zstd"}},
		{"one-otlp", Must(proto.Marshal(logsOf(1, short))), Body{Logs: otlp.Protobuf}},
		{"usual", varied, Body{}},
		{"10MB", lines(usual, 50_000), Body{}},
		{"tiny", lines(`{"n":1234567,"a":1}`, 500), Body{}},
		{"huge", lines(`{"s":"`+long+`"}`, 4), Body{}},
		{"not-ascii", lines(strings.ReplaceAll(usual, "cache", "缓存é"), 500), Body{}},
		{"indented", lines(indented.String(), 500), Body{}},
		{"one-bad-line", append(lines(usual, 499), "{"...), Body{}},
		{"text", lines(strings.Repeat(short, 4), 500), text},
		{"text-huge", lines(long, 4), text},
		{"gzip", compress("gzip", varied), Body{Encoding: "gzip"}},
		{"zstd", compress("zstd", varied), Body{Encoding: "zstd"}},
		{"snappy", compress("snappy", varied), Body{Encoding: "snappy"}},
		{"lz4", compress("lz4", varied), Body{Encoding: "lz4"}},
		{"msgpack", bytes.Repeat(pack(nil, Decode[any](usual)[0]), 500), msgpack},
		{"msgpack-huge", bytes.Repeat(pack(nil, map[string]any{"s": long}), 4), msgpack},
		{"otlp", Must(proto.Marshal(logsOf(500, short))), Body{Logs: otlp.Protobuf}},
		{"otlp-huge", Must(proto.Marshal(logsOf(4, long))), Body{Logs: otlp.Protobuf}},
		{"otlp-json", Must(protojson.Marshal(logsOf(500, short))), Body{Logs: otlp.JSON}},
		{"otlp-json-huge", Must(protojson.Marshal(logsOf(4, long))), Body{Logs: otlp.JSON}},
	} {
		b.Run(c.name, func(b *testing.B) {
			in, content, events := Must(Open(b.TempDir(), 20<<20)), new(bytes.Reader), 0
			c.body.Reader, c.body.Length = content, int64(len(c.content))
			b.ReportAllocs()
			for b.Loop() {
				content.Reset(c.content)
				request := Must(in.Receive(c.body))
				for _, err := range request.Events() {
					events++
					if err != nil {
						b.Fatal(err)
					}
				}
				request.Close()
			}
			b.ReportMetric(float64(b.Elapsed())/float64(events), "ns/event")
		})
	}
}
