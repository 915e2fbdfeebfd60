// Package otlp receives OpenTelemetry logs over HTTP, as protobuf or JSON, and over gRPC.
//
// Each record becomes a JSON object that carries its resource and scope, with ids in
// hex and attributes as plain objects. A field that is not set is left out:
//
//	{"time":"2026-01-02T15:04:05.5Z","severity":"INFO","severity_number":9,"body":"paid",
//	 "attributes":{"order":7},"trace_id":"5b8efff798038103d269b633813fc60c","span_id":"eee19b7ec3c1b174",
//	 "resource":{"service.name":"shop"},"scope":{"name":"checkout"}}
//
// A [Handler] does the whole job. A server that keeps bodies in its own way uses the
// two halves: an [Export] is the request and its answer, and [Records] converts the body.
//
// A request is never built up as a tree of messages, which would take many times its
// size: it is converted where it lies, a record at a time. gRPC is served by net/http.
package otlp
