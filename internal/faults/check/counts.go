package check

// Counts are a stream's in the relay's status.
type Counts struct {
	Accepted, Rejected int
	// Shared marks a Kafka buffer, whose counts start again with each process.
	Shared bool
	Sinks  map[string]SinkCounts
}

// SinkCounts are a sink's in the relay's status.
type SinkCounts struct {
	Delivered, Duplicate, Backlog, Dead, Dropped, Skipped int
}

// Sample checks counts that were taken at any moment, when the stream must have
// accepted between least and most events.
func (c Counts) Sample(least, most int) []Finding {
	if c.Shared || len(c.Sinks) == 0 { // A stream that could not be opened has no counts.
		return nil
	}
	var found findings
	if c.Accepted < least || c.Accepted > most {
		found.add(Miscounted, nil, "%d accepted, with %d acknowledged and %d sent", c.Accepted, least, most)
	}
	for name, s := range c.Sinks {
		if s.Delivered+s.Duplicate+s.Backlog+s.Dead != c.Accepted || s.Dropped+s.Skipped != 0 {
			found.add(Miscounted, nil, "%d accepted, and %s has %+v", c.Accepted, name, s)
		}
	}
	return found
}

// Final checks a sink's counts, once the whole record is acknowledged and delivered.
func (c Counts) Final(sink string, d Destination, record []Event) []Finding {
	var want SinkCounts
	for _, e := range record {
		switch effect, letter := d.due(e); {
		case effect:
			want.Delivered++
		case letter:
			want.Dead++
		default:
			want.Duplicate++
		}
	}
	got, known := c.Sinks[sink]
	if d.Restores {
		want.Dead = len(d.Dead)
		want.Delivered = max(want.Delivered, c.Accepted-want.Dead)
	}
	if c.Shared {
		want.Delivered = got.Delivered
	}
	var found findings
	if !known || got != want {
		found.add(Miscounted, nil, "the status has %+v, and the record %+v", got, want)
	}
	return found
}
