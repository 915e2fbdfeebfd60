package deliver

// A ceiling keeps busy answers from coming in bursts. One comes back fast, and its
// permit would be spent at once on another. So it holds the writes in flight to
// those that the sink did take, and rises by one a round trip until it reaches
// the concurrency limit.
//
// [limit.Concurrency] has a brake of its own, for failures of any kind. That gives up only
// one slot for each, and tries the level again after a fixed wait, since a failure may be
// chance. A busy answer is not, and costs its lanes a pause, so this drops at once and
// waits longer after each try that fails.
type ceiling struct {
	height  int // zero if there is none
	refused int // the height that the last busy answer set
	// wait is the round trips before one more write than that is tried. It grows
	// while such tries fail at once.
	wait      int
	successes int // since it last rose
	calm      int // successes since the last busy answer
}

// The wait grows until it is both so many round trips and so many writes.
const longestWaitTrips, longestWaitWrites = 8, 100

func (c *ceiling) allows(writes int) bool { return c.height == 0 || writes < c.height }

// refuse notes a busy answer that leaves others in flight.
func (c *ceiling) refuse(others int) {
	others = max(others, 1)
	switch justRose := c.height == c.refused+1 && c.successes < c.height; {
	case justRose:
		c.wait = min(2*c.wait, max(longestWaitTrips, longestWaitWrites/others))
	case c.calm > 0 || c.wait == 0: // Refusals that come together count as one.
		c.wait = max(c.wait/2, 1)
	}
	c.height, c.refused, c.calm = others, others, 0
}

func (c *ceiling) succeed(limit int) {
	c.calm++
	needed := c.height
	if c.height == c.refused {
		needed *= c.wait
	}
	if c.successes++; c.successes >= needed {
		c.height, c.successes = c.height+1, 0
	}
	if c.height > limit {
		c.height = 0
	}
}
