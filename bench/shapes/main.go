// Command shapes times the relay on work that nothing was tuned to: every way in and
// out, on tiny and huge events, and at ten times the usual scale. It needs Linux.
package main

import (
	"context"

	"github.com/weirflow/weir/bench/internal/measure"
	"github.com/weirflow/weir/bench/internal/rig"
)

const tiny, usual, huge = 40, 200, 1000 << 10 // Bytes in an event.

func main() {
	defer closeBrokers()
	measure.Main(cases)
}

func cases(quick bool) (all []measure.Case, _ error) {
	sized := func(s shape) shape {
		if quick {
			s.events = max(s.events/4, 1)
		}
		return s
	}
	add := func(name string, s shape) { all = append(all, sized(s).throughput("shapes/"+name)) }

	for _, way := range []struct {
		name   string
		route  route
		events int // Of the usual size.
	}{
		{"file", toFile, 1_000_000}, {"sqlite", toSQLite, 400_000}, {"postgres", toPostgres, 100_000}, {"mysql", toMariaDB, 100_000},
		{"http", toHTTP, 500_000}, {"wire", overWire, 500_000}, {"kafka", overKafka, 400_000}, {"rabbitmq", overRabbitMQ, 40_000},
	} {
		add(way.name+"-tiny", shape{route: way.route, bytes: tiny, events: way.events})
		add(way.name, shape{route: way.route, bytes: usual, events: way.events})
		add(way.name+"-huge", shape{route: way.route, bytes: huge, events: max(way.events*usual/huge, 64)})
	}
	for _, way := range []struct {
		name  string
		entry entry
	}{{"gzip", gzipped}, {"zstd", zstandard}, {"text", asText}, {"otlp", asOTLP}, {"tcp", overTCP}, {"syslog", overSyslog}} {
		add("in-"+way.name, shape{route: toFile, entry: way.entry, bytes: usual, events: 500_000})
	}
	add("in-tls", shape{route: toFile, tls: true, bytes: usual, events: 1_000_000})
	add("one-key", shape{route: toHTTP, paths: "key: k,", keys: 1, bytes: usual, events: 500_000})
	add("thousand-keys", shape{route: toHTTP, paths: "key: k,", keys: 1000, bytes: usual, events: 500_000})
	add("million-keys", shape{route: toHTTP, paths: "key: k,", keys: 1_000_000, bytes: usual, events: 1_000_000})
	add("one-of-250-streams", shape{route: toFile, idle: 249, bytes: usual, events: 500_000})
	add("100-streams-huge", shape{route: toFile, streams: 100, bytes: huge, events: 800})
	add("id-file", shape{route: toFile, paths: "id: id,", bytes: usual, events: 500_000})
	add("id-sqlite", shape{route: toSQLite, paths: "id: id,", bytes: usual, events: 200_000})

	tenfold := func(name string, s shape, grow func(*shape)) {
		grown := s
		grow(&grown)
		all = append(all, sized(grown).against("shapes/10x-"+name, sized(s)))
	}
	streams := func(s *shape) { s.streams, s.events = 10*s.streams, 10*s.events }
	tenfold("4-streams", shape{route: toFile, streams: 4, bytes: usual, events: 160_000}, streams)
	tenfold("25-streams", shape{route: toFile, streams: 25, bytes: usual, events: 100_000}, streams)
	tenfold("keys", shape{route: toHTTP, paths: "key: k,", keys: 100_000, bytes: usual, events: 1_000_000}, func(s *shape) { s.keys *= 10 })
	tenfold("backlog", shape{route: toStalledFile, bytes: usual, events: 400_000}, func(s *shape) { s.events *= 10 })
	tenfold("size", shape{route: toFile, bytes: usual, events: 300_000}, func(s *shape) { s.bytes *= 10 })
	return all, nil
}

// throughput counts from the first request until the last event is delivered.
func (s shape) throughput(name string) measure.Case {
	var last cost
	return measure.Case{
		Name: name, Unit: "events/s",
		Weir: s.trial(func(c cost) float64 { last = c; return float64(s.events) / c.seconds }),
		Also: func() map[string]float64 {
			return map[string]float64{"CPU µs an event": last.cpuSeconds * 1e6 / float64(s.events), "peak MiB": last.peakMiB}
		},
	}
}

// against compares processor time for each byte. A ratio of 1 is a cost that grows as the work does.
func (s shape) against(name string, smaller shape) measure.Case {
	peaks := map[string]float64{}
	efficiency := func(s shape, label string) measure.Trial {
		return s.trial(func(c cost) float64 { peaks[label] = c.peakMiB; return float64(s.events*s.bytes) / 1e6 / c.cpuSeconds })
	}
	return measure.Case{
		Name: name, Unit: "MB/CPU-s", Weir: efficiency(s, "peak MiB"),
		Peers: []measure.Peer{{Name: "a tenth", Trial: efficiency(smaller, "peak MiB at a tenth")}},
		Also:  func() map[string]float64 { return peaks },
	}
}

func (s shape) trial(figure func(cost) float64) measure.Trial {
	return rig.InTempDir(func(ctx context.Context, dir string) (float64, error) {
		c, err := s.run(ctx, dir)
		return figure(c), err
	})
}
