package relay

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/weirflow/weir/deliver"
	"github.com/weirflow/weir/internal/alert"
	"github.com/weirflow/weir/internal/calm"
)

// watch does what is due each second: it gives up on silent clients, samples rates,
// evaluates alerts, logs changes of state, and tries again to open broken streams. An
// outage is thus a few lines of log, however long it lasts.
func (r *Relay) watch(ctx context.Context) {
	ticker := time.NewTicker(time.Second)
	defer ticker.Stop()
	crowds := crowds{}
	for {
		select {
		case <-ticker.C:
		case <-ctx.Done():
			return
		}
		r.listener.expire(clock())
		crowds.look(r.crowded(), r.log)
		for _, s := range r.openStreams() {
			// The counts of a closed stream must not follow those of its successor.
			if s.hold() {
				r.observe(s)
				s.release()
			}
		}
		r.monitor.observe(alert.Subject{}, alert.Reading{Held: r.link.Stats().Pressure.Events})
		r.monitor.readers.look(r.wire)
		r.monitor.forgetDeparted()
		r.mu.RLock()
		broken := slices.Collect(maps.Keys(r.broken))
		r.mu.RUnlock()
		for _, name := range broken {
			if s, err := r.use(name); err == nil {
				s.release()
				r.log.Info("opened stream", "stream", name)
			}
		}
	}
}

func (r *Relay) observe(s *stream) {
	status := s.status()
	s.rate.sample(status.Accepted)
	reading := s.buffer.reading()
	reading.Refused, reading.Dead = status.Refused, status.Rejected
	r.monitor.observe(alert.Subject{Stream: s.name}, reading)
	s.waiting.sample(uint64(status.BacklogBytes + status.ParkedBytes))
	if status.Blocked == "" {
		s.unblockedAt.Store(int64(clock()))
	}
	if status.Blocked != s.blocked {
		intake := calm.About("intake")
		if s.blocked = status.Blocked; s.blocked == "" {
			r.log.InfoContext(intake, "taking events again", "stream", s.name)
		} else {
			r.log.WarnContext(intake, "pushing back on senders", "stream", s.name, "why", s.blocked)
		}
	}
	for name, sink := range s.sinks {
		if sink.delivery != nil {
			now, stats := status.Sinks[name], sink.delivery.Stats()
			sink.rate.sample(stats.Delivered + stats.Duplicates)
			r.monitor.observe(alert.Subject{Stream: s.name, Sink: name}, alert.Reading{Dead: stats.Dead, WriteSeconds: &stats.WriteSeconds})
			r.logChange(s, "sink", name, &sink.state, now.State, now.LastError)
		}
	}
	for name, now := range status.Sources {
		r.logChange(s, "source", name, &s.sources[name].state, now.State, now.LastError)
	}
}

func (r *Relay) logChange(s *stream, kind, name string, logged *string, state, cause string) {
	switch {
	case state == *logged:
	case state == string(deliver.OK):
		r.log.InfoContext(calm.About("state"), kind+" is ok", "stream", s.name, kind, name)
	default:
		r.log.WarnContext(calm.About("state"), kind+" is "+state, "stream", s.name, kind, name, "error", cause)
	}
	*logged = state
}

// A meter gives the rate of a count over its last few samples.
type meter struct {
	mu      sync.Mutex
	samples []sample
}

type sample struct {
	time  time.Time
	count uint64
}

func (m *meter) sample(count uint64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.samples = append(m.samples[max(len(m.samples)-4, 0):], sample{time.Now(), count})
}

// at returns the rate, given the count now.
func (m *meter) at(count uint64) float64 {
	m.mu.Lock()
	defer m.mu.Unlock()
	if len(m.samples) == 0 || count <= m.samples[0].count {
		return 0
	}
	return float64(count-m.samples[0].count) / max(time.Since(m.samples[0].time).Seconds(), 0.1)
}
