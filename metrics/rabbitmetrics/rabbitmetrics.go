// Package rabbitmetrics is the part of package metrics for RabbitMQ.
package rabbitmetrics

import (
	"github.com/weirflow/weir/connect/rabbitmq"
	"github.com/weirflow/weir/metrics"
)

// Source records a [rabbitmq.Source].
func Source(r metrics.Recorder, s rabbitmq.SourceStats) {
	r.Flag("weir_rabbitmq_source_connected", "Whether it is connected.", s.Connected)
	r.Counter("weir_rabbitmq_source_connections_total", "Connections made.", s.Connections)
	r.Counter("weir_rabbitmq_hand_backs_total", "Connections ended to give messages back.", s.HandBacks)
	r.Gauge("weir_rabbitmq_lag_messages", "Messages waiting in the queue.", float64(s.Backlog))
	r.Gauge("weir_rabbitmq_prefetch_limit", "The most messages held at once.", float64(s.Prefetch))
	r.Gauge("weir_rabbitmq_unacked_messages", "Messages held.", float64(s.Unacked))
	r.Counter("weir_rabbitmq_received_total", "Messages received.", s.Received)
	r.Counter("weir_rabbitmq_redelivered_total", "Messages received that had been delivered before.", s.Redelivered)
	r.Outcomes("weir_rabbitmq_settled_total", "Messages let go of.", map[string]uint64{"acked": s.Acked, "renewed": s.Renewed, "retried": s.Retried})
}

// Sink records a [rabbitmq.Sink].
func Sink(r metrics.Recorder, s rabbitmq.SinkStats) {
	r.Flag("weir_rabbitmq_sink_connected", "Whether it is connected.", s.Connected)
	r.Flag("weir_rabbitmq_sink_blocked", "Whether an alarm keeps the broker from taking messages.", s.Blocked != "")
	r.Counter("weir_rabbitmq_sink_connections_total", "Connections made.", s.Connections)
	r.Outcomes("weir_rabbitmq_published_total", "Messages published.", map[string]uint64{"confirmed": s.Confirmed, "unroutable": s.Unroutable, "refused": s.Refused})
}
