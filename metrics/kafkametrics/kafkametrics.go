// Package kafkametrics is the part of package metrics for Kafka. Partitions are
// summed, since a topic may have any number.
package kafkametrics

import (
	"github.com/weirflow/weir/connect/kafka"
	"github.com/weirflow/weir/metrics"
)

// Source records a [kafka.Source].
func Source(r metrics.Recorder, s kafka.SourceStats) {
	var held, worst uint64
	for _, p := range s.Partitions {
		worst = max(worst, p.Lag)
		if p.Held {
			held++
		}
	}
	r.Gauge("weir_kafka_lag_offsets", "Offsets that the group has yet to finish.", float64(s.Lag))
	r.Gauge("weir_kafka_worst_lag_offsets", "The lag of the partition that has the most.", float64(worst))
	r.Gauge("weir_kafka_held_partitions", "Partitions that this member has.", float64(held))
	r.Gauge("weir_kafka_buffered_bytes", "Memory that fetched records hold.", float64(s.BufferedBytes))
	r.Flag("weir_kafka_source_failing", "Whether something keeps it from reading.", s.Err != nil)
}

// Buffer records a [kafka.Buffer].
func Buffer(r metrics.Recorder, s kafka.BufferStats) {
	r.Counter("weir_kafka_buffer_stored_total", "Messages that this process has appended.", s.Stored)
	r.Flag("weir_kafka_buffer_blocked", "Whether appends are failing.", s.Blocked != nil)
	r.Gauge("weir_kafka_buffer_backlog_bytes", "What the slowest readers have yet to read, estimated.", float64(s.BacklogBytes))
	r.Gauge("weir_kafka_buffer_capacity_bytes", "The backlog at which appends are refused.", float64(s.MaxBytes))
	r.Flag("weir_kafka_buffer_upkeep_failing", "Whether the topic cannot be measured or trimmed.", s.Err != nil)
}

// Queue records a [kafka.Queue].
func Queue(r metrics.Recorder, s kafka.QueueStats) {
	r.Gauge("weir_kafka_queue_taken_records", "Records that are this member's now.", float64(s.Taken))
	r.Counter("weir_kafka_queue_accepted_total", "Records finished.", s.Accepted)
	r.Counter("weir_kafka_queue_redelivered_total", "Records that some member had taken before.", s.Redelivered)
	r.DeadLetters("kafka_queue", s.Dead)
	r.Flag("weir_kafka_queue_failing", "Whether something keeps it from reading.", s.Err != nil)
}

// Pipe records a [kafka.Pipe], and its source.
func Pipe(r metrics.Recorder, s kafka.PipeStats) {
	r.Counter("weir_kafka_pipe_read_total", "Records read in committed transactions.", s.Read)
	r.Counter("weir_kafka_pipe_written_total", "Records written in committed transactions.", s.Written)
	r.DeadLetters("kafka_pipe", s.Dead)
	r.Flag("weir_kafka_pipe_failing", "Whether it has failed since its last commit.", s.Err != nil)
	Source(r.With("part", "pipe_source"), s.Source)
}
