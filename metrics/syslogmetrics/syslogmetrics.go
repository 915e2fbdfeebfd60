// Package syslogmetrics is the part of package metrics for syslog and TCP lines.
package syslogmetrics

import (
	"github.com/weirflow/weir/connect/syslog"
	"github.com/weirflow/weir/metrics"
)

// Source records a [syslog.Source].
func Source(r metrics.Recorder, s syslog.Stats) {
	r.Gauge("weir_syslog_connections", "Senders connected.", float64(s.Conns))
	r.Gauge("weir_syslog_held_messages", "Messages read and not yet committed.", float64(s.Held))
	r.Counter("weir_syslog_refused_connections_total", "Connections that were not allowed, failed at TLS or spoke HTTP.", s.Refused)
}
