package relay

import (
	"maps"
	"runtime"
	runtimemetrics "runtime/metrics"
	"slices"

	"github.com/weirflow/weir/change"
	"github.com/weirflow/weir/connect/kafka"
	"github.com/weirflow/weir/connect/rabbitmq"
	"github.com/weirflow/weir/connect/redis"
	"github.com/weirflow/weir/connect/sqltable"
	"github.com/weirflow/weir/connect/syslog"
	"github.com/weirflow/weir/deliver"
	"github.com/weirflow/weir/internal/api"
	"github.com/weirflow/weir/metrics"
	"github.com/weirflow/weir/metrics/kafkametrics"
	"github.com/weirflow/weir/metrics/rabbitmetrics"
	"github.com/weirflow/weir/metrics/redismetrics"
	"github.com/weirflow/weir/metrics/syslogmetrics"
	"github.com/weirflow/weir/wire"
)

const blockedName, blockedHelp = "weir_stream_blocked", "Whether it is refusing events."

// collect is the relay's [metrics.Collector]. It holds no component between scrapes,
// so a reload needs nothing of it.
func (r *Relay) collect(m metrics.Recorder) {
	r.mu.RLock()
	streams := slices.Collect(maps.Values(r.streams))
	for name := range r.broken {
		m.With("stream", name).Flag(blockedName, blockedHelp, true)
	}
	r.mu.RUnlock()
	for _, s := range streams {
		s.record(m.With("stream", s.name))
	}
	metrics.Link(m, r.link.Stats())
	m.Gauge("weir_slow_readers", "Readers that keep the relay waiting.", float64(len(r.monitor.readers.slow())))
	metrics.Listener(m.With("listener", "http"), r.listener.Stats())
	if r.grpc != nil {
		metrics.Listener(m.With("listener", "otlp_grpc"), r.grpc.Stats())
	}
	if r.wire != nil {
		metrics.WireServer(m, r.wire.Stats())
	}

	memory := []runtimemetrics.Sample{{Name: "/memory/classes/total:bytes"}, {Name: "/memory/classes/heap/released:bytes"}}
	runtimemetrics.Read(memory)
	m.Gauge("weir_memory_bytes", "Memory that the Go runtime holds.", float64(memory[0].Value.Uint64()-memory[1].Value.Uint64()))
	m.Gauge("weir_goroutines", "Goroutines.", float64(runtime.NumGoroutine()))
	m.Gauge("weir_start_time_seconds", "When the relay started, in Unix time.", float64(started.Unix()))
}

func (s *stream) record(m metrics.Recorder) {
	status := s.status()
	m.Counter("weir_stream_accepted_total", "Good events, those dropped by the overflow policy included.", status.Accepted)
	m.Gauge("weir_stream_dead_letters", "Dead letters held, from intake and from all sinks.", float64(status.Dead))
	m.Flag(blockedName, blockedHelp, status.Blocked != "")
	m.Backpressure("stream", status.Refused)
	m.DeadLetters("stream", status.Rejected)
	s.buffer.record(m)
	for name, sink := range status.Sinks {
		s.sinks[name].record(m.With("sink", name), sink)
	}
	for name, source := range status.Sources {
		m := m.With("source", name)
		m.State("weir_source_state", deliver.State(source.State))
		m.Counter("weir_source_received_total", "Messages stored from a source.", source.Received)
		recordConnector(m, s.sources[name].from.source)
	}
}

func (k *sink) record(m metrics.Recorder, status api.SinkStatus) {
	m.Gauge("weir_sink_backlog_events", "Events yet to be delivered.", float64(status.Backlog))
	m.Gauge("weir_sink_dead_letters", "Dead letters held.", float64(status.Dead))
	m.Dropped("sink", "policy", status.Dropped)
	m.Dropped("sink", "skipped", status.Skipped)
	if k != nil && k.delivery != nil { // Another relay's has only its status here.
		metrics.Delivery(m, k.delivery.Stats())
		recordConnector(m, k.connector)
	}
}

// recordConnector adds the figures that some kinds of source and sink have of their own.
func recordConnector(m metrics.Recorder, connector any) {
	switch c := connector.(type) {
	case *kafka.Source:
		kafkametrics.Source(m, c.Stats())
	case *kafka.Queue:
		kafkametrics.Queue(m, c.Stats())
	case *rabbitmq.Source:
		rabbitmetrics.Source(m, c.Stats())
	case *rabbitmq.Sink:
		rabbitmetrics.Sink(m, c.Stats())
	case *redis.Sink:
		redismetrics.Sink(m, c.Stats())
	case change.Feed:
		metrics.Feed(m, c.Stats())
	case sqltable.Sink:
		metrics.Table(m, c.Stats())
	case *syslog.Source:
		syslogmetrics.Source(m, c.Stats())
	case *wire.Producer:
		metrics.WireProducer(m, c.Stats())
	}
}
