package limit

import "time"

// A clock tells the time since it was made. That takes one reading of the
// system's clocks, where [time.Now] takes two.
type clock struct{ start time.Time }

func newClock() clock { return clock{time.Now()} }

func (c clock) now() time.Duration { return time.Since(c.start) }
