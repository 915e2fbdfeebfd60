package main

import (
	"bytes"
	endian "encoding/binary" // The name is taken, by the program.
	"fmt"
	"io"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/s2"
	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/weirflow/weir/connect/otlp"
	. "github.com/weirflow/weir/internal/testenv"
)

// A load is what each of so many clients does, in a full run and in a short one.
type load struct {
	full, short int
	client      func(*trial)
}

// A request is sent until it has an answer that is final, which must be as given.
type request struct {
	path, mediaType, encoding string
	body                      func() []byte

	code   int
	says   string
	events uint64 // that it stores
}

const (
	toStream = "/v1/streams/s"
	msgpack  = "application/msgpack"
	protobuf = "application/x-protobuf"
	grpc     = "application/grpc"
	tenMB    = 50_000 // events
)

var (
	spaces   = repeated("", " ", 33<<20, "{}")
	manyRows = repeated("", fmt.Sprintf("{\"pad\":\"%0189d\"}\n", 0), tenMB, "")
	oneCall  = framed(export(1, []byte("\x1a\x04INFO")))
	// Each name costs a server far more than its few bytes.
	manyHeaders = func() (lines string) {
		for i := range 2000 {
			lines += fmt.Sprintf("%x:\r\n", i)
		}
		return lines
	}()
	// As many as net/http reads ahead, or takes as trailers.
	fewerHeaders = manyHeaders[:strings.LastIndex(manyHeaders[:3900], "\n")+1]
	// Most of a ClientHello of 65,535 bytes.
	longHello = strings.Repeat("\x16\x03\x01\x40\x00\x01\x00\xff\xff"+strings.Repeat("\x00", 16<<10-4), 4)[:65_000]
)

const (
	postHead = "POST " + toStream + " HTTP/1.1\r\nHost: localhost\r\n"
	// HTTP/2's preface and settings, and the start of a frame of 16,000 bytes of headers.
	h2Preface = "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\x00\x00\x00\x04\x00\x00\x00\x00\x00"
	h2Headers = "\x00\x3e\x80\x01\x04\x00\x00\x00\x01"
)

var loads = map[string][]load{
	"swollen": {
		{20, 1, request{toStream, "", "gzip", gzipOf(spaces), 413, "32 MiB", 0}.send},
		{20, 1, request{toStream, "", "zstd", zstdOf(spaces, 8<<20), 413, "32 MiB", 0}.send},
		{20, 1, request{toStream, "", "zstd", zstdOf(spaces, 512<<20), 413, "8 MiB", 0}.send},
		{20, 1, request{toStream, "", "snappy", snappyOf(spaces), 413, "32 MiB", 0}.send},
		{20, 1, request{toStream, "", "snappy", snappyOf(repeated("", " ", 31<<20, "{}")), 200, "", 1}.send},
		{20, 0, request{toStream, "", "snappy", compressed(spaces, func(w io.Writer) io.WriteCloser { return s2.NewWriter(w, s2.WriterSnappyCompat()) }), 413, "32 MiB", 0}.send},
		{20, 0, request{toStream, "", "lz4", compressed(spaces, func(w io.Writer) io.WriteCloser { return lz4.NewWriter(w) }), 413, "32 MiB", 0}.send},
		{20, 0, request{otlp.HTTPPath, protobuf, "gzip", gzipOf(spaces), 413, "32 MiB", 0}.send},
	},
	"deep": {
		{200, 50, request{toStream, "", "", repeated(`{"a":`, "[", 4000, ""), 400, "1000 levels", 0}.send},
		{200, 50, request{toStream, "", "", repeated("", `{"":`, 20_000, ""), 400, "1000 levels", 0}.send},
		{200, 50, request{toStream, "", "", repeated(`{"a":`, "[", 999, strings.Repeat("]", 999)+"}"), 200, "", 1}.send},
		{200, 50, request{toStream, msgpack, "", repeated("", "\x91", 4000, ""), 400, "1000 levels", 0}.send},
		{200, 50, request{otlp.HTTPPath, protobuf, "", export(1, deepRecord(1001)), 400, "1000 levels", 0}.send},
		{200, 50, request{otlp.HTTPPath, "application/json", "", repeated(`{"resourceLogs":[{"scopeLogs":[{"logRecords":[{"body":`,
			`{"arrayValue":{"values":[`, 2000, strings.Repeat("]}}", 2000)+"}]}]}]}"), 400, "1000 levels", 0}.send},
		{10, 1, request{toStream, "", "", repeated("", "[", 10<<20, ""), 400, "1000 levels", 0}.send},
	},
	"huge-lines": {
		{10, 1, request{toStream, "", "", repeated(`{"a":"`, "x", 30<<20, `"}`), 413, "1 MiB", 0}.send},
		{10, 1, request{toStream, "text/plain", "", repeated("", "x", 30<<20, ""), 413, "1 MiB", 0}.send},
		{10, 0, request{toStream, msgpack, "", repeated("\x81\xa1a\xdb\x01\xe0\x00\x00", "x", 30<<20, ""), 413, "1 MiB", 0}.send},
		{10, 1, request{otlp.HTTPPath, protobuf, "", export(1, field(3, make([]byte, 2<<20))), 413, "1 MiB", 0}.send},
		{10, 1, request{toStream, "", "", repeated("", `{"a": "`+strings.Repeat("x", 1<<20-20)+"\"}\n", 10, ""), 200, "", 10}.send},
	},
	"large-bodies-http-grpc": {
		{40, 10, request{toStream, "", "", manyRows, 200, "", tenMB}.send},
		{20, 5, request{toStream, "", "gzip", gzipOf(manyRows), 200, "", tenMB}.send},
		{20, 2, request{toStream, "", "zstd", zstdOf(manyRows, 8<<20), 200, "", tenMB}.send},
		{20, 1, request{otlp.GRPCPath, grpc, "", framed(export(tenMB, field(3, repeated("", "x", 195, "")()))), 200, "", tenMB}.send},
	},
	"idle": {{10_000, 500, saying("")}},
	"half-sent": {
		{5000, 300, saying(postHead + "Pad: " + strings.Repeat("x", 15_000))},
		{5000, 300, saying(postHead + "Content-Length: 9999999\r\n\r\n" + strings.Repeat(" ", 20_000))},
	},
	"many-headers": {{10_000, 300, saying(postHead + manyHeaders)}},
	"pipelined":    {{2000, 100, saying(postHead + "\r\n" + postHead + fewerHeaders)}},
	"trailers": {
		{1000, 50, saying(strings.Replace(postHead, toStream, "/v1/streams/small", 1) + "Transfer-Encoding: chunked\r\n\r\n2\r\n{}\r\n0\r\n" + fewerHeaders + "\r\n")},
		{1000, 50, saying(postHead + "Transfer-Encoding: chunked\r\nTrailer: " + strings.ReplaceAll(manyHeaders, ":\r\n", ",") + "\r\n\r\n")},
	},
	"handshakes-http-grpc-wire-syslog": {
		{600, 10, func(tr *trial) { tr.sayBriefly(tr.Address, longHello) }},
		{600, 10, func(tr *trial) { tr.sayBriefly(tr.grpcAddress, longHello) }},
		{600, 10, func(tr *trial) { tr.sayBriefly(tr.wireAddress, longHello) }},
		{600, 10, func(tr *trial) { tr.sayBriefly(tr.syslogAddress, longHello[:30_000]) }},
	},
	"syslog": {
		{1000, 50, func(tr *trial) { tr.sayBriefly(tr.syslogAddress, strings.Repeat("a\n", 30_000)) }},
		{1000, 50, func(tr *trial) { tr.sayBriefly(tr.syslogAddress, strings.Repeat("\x01", 60_000)) }},
	},
	"posting": {{10_000, 500, request{toStream, "", "", repeated("", a+"\n", 1000, ""), 200, "", 1000}.send}},
	"grpc-idle": {
		{5000, 100, sayingOverH2(h2Preface)},
		{5000, 100, sayingOverH2(h2Preface + h2Headers + strings.Repeat("\x00", 15_000))},
	},
	"grpc-stalled": {{1000, 20, (*trial).stallCalls}},
	"grpc-posting": {{10_000, 200, request{otlp.GRPCPath, grpc, "", oneCall, 200, "", 1}.send}},
}

func init() { maps.Copy(loads, wireLoads()) }

func repeated(before, s string, n int, after string) func() []byte {
	return sync.OnceValue(func() []byte { return slices.Concat([]byte(before), bytes.Repeat([]byte(s), n), []byte(after)) })
}

func compressed(plain func() []byte, compressor func(io.Writer) io.WriteCloser) func() []byte {
	return sync.OnceValue(func() []byte {
		var out bytes.Buffer
		w := compressor(&out)
		Must(w.Write(plain()))
		w.Close()
		return out.Bytes()
	})
}

func gzipOf(plain func() []byte) func() []byte {
	return compressed(plain, func(w io.Writer) io.WriteCloser { return gzip.NewWriter(w) })
}

func zstdOf(plain func() []byte, window int) func() []byte {
	return compressed(plain, func(w io.Writer) io.WriteCloser { return Must(zstd.NewWriter(w, zstd.WithWindowSize(window))) })
}

func snappyOf(plain func() []byte) func() []byte {
	return sync.OnceValue(func() []byte { return s2.EncodeSnappy(nil, plain()) })
}

func field(number protowire.Number, content []byte) []byte {
	return protowire.AppendBytes(protowire.AppendTag(nil, number, protowire.BytesType), content)
}

func export(copies int, record []byte) func() []byte {
	return sync.OnceValue(func() []byte { return field(1, field(2, bytes.Repeat(field(2, record), copies))) })
}

// deepRecord has a body of arrays in arrays.
func deepRecord(levels int) (value []byte) {
	for range levels {
		value = field(5, field(1, value))
	}
	return field(5, value)
}

func framed(message func() []byte) func() []byte {
	return sync.OnceValue(func() []byte {
		return append(endian.BigEndian.AppendUint32([]byte{0}, uint32(len(message()))), message()...)
	})
}

// stallCalls begins all the calls that a connection may have, and finishes none.
func (tr *trial) stallCalls() {
	transport := tr.transport(true)
	for range 8 {
		body, rest := io.Pipe()
		tr.lingering.Go(func() {
			req := Must(http.NewRequestWithContext(tr.ctx, http.MethodPost, tr.url(otlp.GRPCPath), body))
			req.Header.Set("Content-Type", grpc)
			if response, err := transport.RoundTrip(req); err == nil {
				response.Body.Close()
			}
		})
		_, _ = rest.Write(append([]byte("\x00\x00\x10\x00\x00"), make([]byte, 20_000)...)) // It may have been refused.
		tr.atEnd(func() { rest.Close() })
	}
}
