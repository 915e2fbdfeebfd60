package relay

import (
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/weirflow/weir/deliver"
	"github.com/weirflow/weir/internal/api"
	"github.com/weirflow/weir/wire"
)

// Status returns a snapshot of every stream.
func (r *Relay) Status() api.Status {
	status := api.Status{Streams: map[string]api.StreamStatus{}}
	for _, s := range r.openStreams() {
		status.Streams[s.name] = s.status()
	}
	r.mu.RLock()
	for name, err := range r.broken {
		status.Streams[name] = api.StreamStatus{Blocked: err.Error()}
	}
	r.mu.RUnlock()
	link, slow := r.link.Stats(), r.monitor.readers.slow()
	status.Link = api.LinkStatus{Rate: link.Rate, Saturated: link.Saturated, SlowReaders: slow[:min(len(slow), maxSlowReaders)]}
	r.monitor.annotate(&status)
	status.Bottleneck, status.BottleneckAt = bottleneck(status)
	return status
}

func (s *stream) status() api.StreamStatus {
	deliveries := make(map[string]deliver.Stats, len(s.sinks))
	for name, k := range s.sinks {
		if k.delivery != nil {
			deliveries[name] = k.delivery.Stats()
		} else {
			left := k.leftParked
			left.State, left.Cause = deliver.Down, errors.New(formerSinkAdvice(s.name, name))
			deliveries[name] = left
		}
	}
	status := s.buffer.account(s.sinks, deliveries)
	status.Refused, status.Rate = s.refused.Load(), s.rate.at(status.Accepted)
	for name, out := range status.Sinks {
		if k := s.sinks[name]; k != nil { // A shared buffer also tells of other relays' sinks.
			k.describe(&out, deliveries[name])
		}
		status.ParkedBytes = max(status.ParkedBytes, int64(deliveries[name].Parked.Bytes))
		if out.Backlog == 0 {
			out.DrainSeconds = new(0.0)
		} else if gain := out.Rate - status.Rate; gain > 0 {
			out.DrainSeconds = new(float64(ownBacklog(out)) / gain)
		}
		status.Sinks[name] = out
	}
	status.FillSeconds = s.fillSeconds(status)
	status.Sources = make(map[string]api.SourceStatus, len(s.sources))
	for name, f := range s.sources {
		status.Sources[name] = f.status()
	}
	return status
}

// fillSeconds counts what is parked as growth. Parking empties the buffer in steps, and
// only until its own store is full.
func (s *stream) fillSeconds(status api.StreamStatus) *float64 {
	growth := s.waiting.at(uint64(status.BacklogBytes + status.ParkedBytes))
	if growth == 0 || !slices.ContainsFunc(slices.Collect(maps.Values(status.Sinks)), isBehind) {
		return nil
	}
	return new(float64(max(s.buffer.reading().Capacity-status.BacklogBytes, 0)) / growth)
}

// ownBacklog leaves out the partitions that other relays are delivering.
func ownBacklog(sink api.SinkStatus) uint64 {
	for _, p := range sink.Partitions {
		if !p.Here {
			sink.Backlog -= p.Lag
		}
	}
	return sink.Backlog
}

// describe adds to a sink's counts how it is doing.
func (k *sink) describe(out *api.SinkStatus, stats deliver.Stats) {
	out.State, out.LastError, out.Rate = string(stats.State), errorText(stats.Cause), k.rate.at(stats.Delivered+stats.Duplicates)
	out.Concurrency, out.StuckKeys, out.HeldKeys = stats.Concurrency, stats.StuckKeys, stats.HeldKeys
	out.Batch, out.RateLimit = stats.Batch, stats.Rate
	_, out.OverLink = k.connector.(*wire.Producer)
	if b := stats.Blocker; b != nil {
		out.Blocker = &api.Blocker{ID: b.ID.String(), Offset: b.Offset, Key: string(b.Key), Attempts: b.Attempts, Error: errorText(b.Cause), Suspected: stats.BlockerSuspected}
	}
	if k.table != nil {
		out.Unmapped = k.table.Stats().Unmapped
	}
}

// errorText is one line, since it goes into sentences.
func errorText(err error) string {
	if err == nil {
		return ""
	}
	return strings.Join(strings.Fields(err.Error()), " ")
}
