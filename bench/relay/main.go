// Command relay measures the weir binary beside Redis Streams, NATS JetStream and
// the OpenTelemetry Collector. It needs Linux.
//
// Every trial starts its server afresh in a temporary directory, loads it from 16
// connections, and afterwards reads back all that was acknowledged. TMPDIR must
// be on a real disk, or fsync costs nothing.
package main

import (
	"errors"
	"time"

	"github.com/weirflow/weir/bench/internal/measure"
	"github.com/weirflow/weir/bench/internal/rig"
)

const batch = 500 // Events in a request.

// A scale is how much work trials do.
type scale struct {
	duration                                time.Duration
	sqliteRows, stalledEvents, backlogBytes int
}

var (
	fullScale  = scale{duration: 1500 * time.Millisecond, sqliteRows: 800_000, stalledEvents: 3_000_000, backlogBytes: 2 << 30}
	quickScale = scale{duration: 500 * time.Millisecond, sqliteRows: 200_000, stalledEvents: 400_000, backlogBytes: 128 << 20}
)

func main() { measure.Main(cases) }

func cases(quick bool) ([]measure.Case, error) {
	s := fullScale
	if quick {
		s = quickScale
	}
	redisVersion, redisErr := rig.Version("redis-server")
	natsVersion, natsErr := rig.Version(rig.Tool("nats-server"))
	if err := errors.Join(redisErr, natsErr); err != nil {
		return nil, err
	}
	brokers := func(perRequest int) []measure.Peer {
		return []measure.Peer{
			{Name: "redis " + redisVersion, Trial: rig.InTempDir(redisAcked(perRequest, s.duration))},
			{Name: "nats " + natsVersion, Trial: rig.InTempDir(natsAcked(perRequest, s.duration))},
		}
	}
	batchPeers, singlePeers := brokers(batch), brokers(1)
	if !quick {
		otelVersion, err := rig.Version(rig.Tool("otelcol"))
		if err != nil {
			return nil, err
		}
		otel := func(perRequest int) measure.Peer {
			return measure.Peer{Name: "otel collector " + otelVersion, Baseline: true, Trial: rig.InTempDir(otelAcked(perRequest, s.duration))}
		}
		batchPeers, singlePeers = append(batchPeers, otel(batch)), append(singlePeers, otel(1))
	}

	return []measure.Case{{
		Name: "relay/batch-ack", Unit: "events/s", Target: 3,
		Weir: rig.InTempDir(weirAcked(batch, s.duration)), Peers: batchPeers,
	}, {
		Name: "relay/batch-delivered", Unit: "events/s", Target: 2,
		Weir: rig.InTempDir(weirToFile(s.duration)), Peers: brokers(batch),
	}, {
		Name: "relay/single-ack", Unit: "events/s", Target: 1,
		Weir: rig.InTempDir(weirAcked(1, s.duration)), Peers: singlePeers,
	}, {
		Name: "relay/sqlite", Unit: "events/s", Target: 0.7,
		Weir: rig.InTempDir(weirToSQLite(s.sqliteRows)), Peers: bulkPeers(s.sqliteRows),
	}, {
		Name: "relay/stalled-memory", Unit: "MiB", Target: 1, LowerIsBetter: true,
		Weir: rig.InTempDir(weirStalledMemory(s.stalledEvents)), Peers: []measure.Peer{measure.Bound("64 MiB", 64)},
	}, {
		Name: "relay/restart", Unit: "s", Target: 1, LowerIsBetter: true,
		Weir: rig.InTempDir(weirRestart(s.backlogBytes / eventSize)), Peers: []measure.Peer{measure.Bound("1 s", 1)},
	}}, nil
}
