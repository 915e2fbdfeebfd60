package weir

import "time"

// Pressure is how much a component has pushed back on those who write to it.
type Pressure struct {
	// Events counts the times that it made a writer wait, or turned one away.
	Events uint64
	// Unwritable is the time for which it has been asking for a pause.
	Unwritable time.Duration
}

// A PressureMeter keeps a component's [Pressure]. Like a [Histogram], it has no lock.
type PressureMeter struct {
	past   Pressure
	pauses int
	since  time.Time
}

// Count notes an event.
func (m *PressureMeter) Count() { m.past.Events++ }

// Pause begins a time of being unwritable, which lasts until every pause has had its Resume.
func (m *PressureMeter) Pause() {
	if m.pauses++; m.pauses == 1 {
		m.since = time.Now()
	}
}

// Resume ends a pause.
func (m *PressureMeter) Resume() {
	if m.pauses--; m.pauses == 0 {
		m.past.Unwritable += time.Since(m.since)
	}
}

// Read includes a pause that has yet to end.
func (m *PressureMeter) Read() Pressure {
	now := m.past
	if m.pauses > 0 {
		now.Unwritable += time.Since(m.since)
	}
	return now
}
