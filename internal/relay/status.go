package relay

import (
	"github.com/weirflow/weir/deliver"
	"github.com/weirflow/weir/internal/api"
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
	stats := s.journal.Stats()
	status := api.StreamStatus{
		Accepted: stats.Next + stats.Dropped, Dropped: stats.Dropped,
		Rejected: s.dead[""].stats().Next, Refused: s.refused.Load(),
		BufferBytes: stats.Size, BufferMaxBytes: stats.MaxSize,
		Sinks: map[string]api.SinkStatus{},
	}
	status.Rate = s.rate.at(status.Accepted)
	if stats.Blocked != nil {
		status.Blocked = stats.Blocked.Error()
	}
	for _, store := range s.dead {
		status.Dead += store.stats().Next
	}

	for name, reader := range stats.Readers {
		// A dead letter is stored a moment before the position passes it.
		dead := min(s.dead[name].stats().Next, reader.Done)
		out := api.SinkStatus{
			Delivered: reader.Done - dead, Backlog: reader.Backlog, Dead: dead,
			Dropped: stats.Dropped + reader.Dropped, Skipped: reader.Skipped,
			State: string(deliver.Down), LastError: formerSinkAdvice(s.name, name),
		}
		if sink := s.sinks[name]; sink != nil {
			delivery := sink.delivery.Stats()
			out.State, out.LastError, out.Rate = string(delivery.State), "", sink.rate.at(out.Delivered)
			if delivery.Cause != nil {
				out.LastError = delivery.Cause.Error()
			}
		}
		if out.Backlog == 0 {
			out.DrainSeconds = new(0.0)
		} else if gain := out.Rate - status.Rate; gain > 0 {
			out.DrainSeconds = new(float64(out.Backlog) / gain)
		}
		status.Sinks[name], status.Dropped = out, max(status.Dropped, out.Dropped)
	}
	return status
}
