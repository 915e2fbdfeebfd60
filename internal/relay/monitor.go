package relay

import (
	"cmp"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/weirflow/weir/internal/alert"
	"github.com/weirflow/weir/internal/api"
)

// forgetAfter is how long a subject goes unread before it is taken to have left the config.
const forgetAfter = time.Minute

// A monitor keeps what can only be known over time. It goes by names, and so outlasts reloads.
type monitor struct {
	readers readers

	mu       sync.Mutex
	subjects map[alert.Subject]*subject
}

type subject struct {
	watch   alert.Watch
	read    time.Time
	verdict alert.Verdict
}

func (m *monitor) observe(of alert.Subject, reading alert.Reading) {
	m.mu.Lock()
	defer m.mu.Unlock()
	s := m.subjects[of]
	if s == nil {
		if m.subjects == nil {
			m.subjects = map[alert.Subject]*subject{}
		}
		s = &subject{watch: alert.Watch{Subject: of}}
		m.subjects[of] = s
	}
	s.read = time.Now()
	s.verdict = s.watch.Observe(s.read, reading)
}

func (m *monitor) forgetDeparted() {
	m.mu.Lock()
	defer m.mu.Unlock()
	maps.DeleteFunc(m.subjects, func(_ alert.Subject, s *subject) bool { return time.Since(s.read) > forgetAfter })
}

var severities = []api.Severity{api.Critical, api.Warning, api.Info}

// annotate adds alerts and latencies.
func (m *monitor) annotate(status *api.Status) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for of, s := range m.subjects {
		stream, isStream := status.Streams[of.Stream]
		sink, isSink := stream.Sinks[of.Sink]
		switch {
		case isSink:
			sink.Latency = s.verdict.Latency
			stream.Sinks[of.Sink] = sink
		case of.Sink != "", of.Stream != "" && !isStream:
			continue // It has just left the config.
		}
		status.Alerts = append(status.Alerts, s.verdict.Alerts...)
	}
	slices.SortFunc(status.Alerts, func(a, b api.Alert) int {
		return cmp.Or(slices.Index(severities, a.Severity)-slices.Index(severities, b.Severity),
			cmp.Compare(a.Stream, b.Stream), cmp.Compare(a.Sink, b.Sink), cmp.Compare(a.Name, b.Name))
	})
}

// isBehind is false for a backlog of under a second's work, which is only what is in flight.
func isBehind(sink api.SinkStatus) bool { return float64(sink.Backlog) > sink.Rate }
