package relay

import (
	"github.com/weirflow/weir"
	"github.com/weirflow/weir/deliver"
	"github.com/weirflow/weir/internal/api"
	"github.com/weirflow/weir/journal"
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
	status.Bottleneck = bottleneck(status.Streams)
	return status
}

func (s *stream) status() api.StreamStatus {
	stats, rejected := s.journal.Stats(), s.rejected.stats()
	status := api.StreamStatus{
		Accepted: stats.Next + stats.Dropped, Dropped: stats.Dropped,
		Rejected: rejected.ever, Dead: rejected.held, Refused: s.refused.Load(),
		BufferBytes: stats.Size, BufferMaxBytes: stats.MaxSize,
		Sinks: map[string]api.SinkStatus{},
	}
	status.Rate = s.rate.at(status.Accepted)
	if stats.Blocked != nil {
		status.Blocked = stats.Blocked.Error()
	}
	for name, k := range s.sinks {
		dead := k.dead.stats()
		status.Dead += dead.held
		reader, known := stats.Readers[name]
		if !known {
			continue // It has been forgotten, and only its dead letters remain.
		}
		status.Dropped = max(status.Dropped, stats.Dropped+reader.Dropped)
		out := k.status(reader, dead)
		if out.Dropped += stats.Dropped; k.delivery == nil {
			out.State, out.LastError = string(deliver.Down), formerSinkAdvice(s.name, name)
		}
		if out.Backlog == 0 {
			out.DrainSeconds = new(0.0)
		} else if gain := out.Rate - status.Rate; gain > 0 {
			out.DrainSeconds = new(float64(out.Backlog) / gain)
		}
		status.Sinks[name] = out
	}
	return status
}

func (k *sink) status(reader journal.ReaderStats, dead deadStats) api.SinkStatus {
	stats := deliver.Stats{Parked: weir.Size{Count: k.leftParked}}
	if k.delivery != nil {
		stats = k.delivery.Stats()
	}
	out := api.SinkStatus{
		Skipped: reader.Skipped, Replayed: reader.Replayed,
		State: string(stats.State), Concurrency: stats.Concurrency, StuckKeys: stats.StuckKeys, HeldKeys: stats.HeldKeys,
	}
	// What the reader has done and is nowhere else has been delivered. A message is
	// stored elsewhere a moment before the reader passes it, hence the caps.
	done := reader.Done
	take := func(n uint64) uint64 {
		n = min(n, done)
		done -= n
		return n
	}
	out.Parked, out.Dead, out.Duplicate = take(uint64(stats.Parked.Count)), take(dead.held), take(reader.Duplicates+dead.duplicates)
	out.Dropped, out.Backlog = reader.Dropped+take(dead.purged), reader.Backlog+out.Parked
	out.Delivered, out.Rate = done, k.rate.at(stats.Delivered+stats.Duplicates)

	if stats.Cause != nil {
		out.LastError = stats.Cause.Error()
	}
	if b := stats.Blocker; b != nil {
		out.Blocker = &api.Blocker{ID: b.ID.String(), Offset: b.Offset, Key: string(b.Key), Attempts: b.Attempts, Error: b.Cause.Error()}
	}
	if k.table != nil {
		out.Unmapped = k.table.Stats().Unmapped
	}
	return out
}
