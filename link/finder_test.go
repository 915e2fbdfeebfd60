package link

import (
	"context"
	"fmt"
	"math"
	"slices"
	"testing"
	"time"

	. "github.com/weirflow/weir/internal/testenv"
)

const ms = time.Millisecond

func (s *sim) fill(conns int) {
	for range conns {
		s.bulk(window(max(16*segment, 400<<10/conns)))
	}
}

func TestUnshapedLinkDelaysControl(t *testing.T) {
	simulate(t, Config{Rate: math.Inf(1)}, func(s *sim) {
		s.fill(20)
		time.Sleep(time.Second)
		sp := s.watch(2 * time.Second)
		between(s.t, "p99", sp.p99, 200*ms, time.Hour)
		Equal(s.t, "limit", sp.highest, 0)
	})
}

func TestFullLinkKeepsControlPrompt(t *testing.T) {
	for _, rate := range []float64{simRate, 0} {
		for _, conns := range []int{1, 20} {
			for _, rtt := range []time.Duration{2 * ms, 40 * ms} {
				t.Run(fmt.Sprintf("rate %v, %d connections, %v", rate, conns, rtt), func(t *testing.T) {
					simulate(t, Config{Rate: rate}, func(s *sim) {
						s.set(func() { s.rtt = rtt })
						s.fill(conns)
						time.Sleep(2 * time.Second)
						sp := s.watch(6 * time.Second)
						between(s.t, "carried", sp.carried, 0.94, 1.01)
						between(s.t, "lowest limit", sp.lowest, 0.8, 1)
						between(s.t, "highest limit", sp.highest, 0.95, 1.1)
						between(s.t, "p99", sp.p99, 0, map[float64]time.Duration{simRate: 12 * ms, 0: 35 * ms}[rate])
						Equal(s.t, "busy", s.link.busy(), true)
					})
				})
			}
		}
	}
}

func TestLimitFollowsTheLinkDownAndUp(t *testing.T) {
	for _, part := range []float64{0.85, 0.5, 0.1} {
		t.Run(fmt.Sprint(part), func(t *testing.T) {
			simulate(t, Config{}, func(s *sim) {
				s.fill(5)
				time.Sleep(2 * time.Second)
				s.set(func() { s.neck.rate = part * simRate })
				time.Sleep(4 * time.Second)
				sp := s.watch(4 * time.Second)
				between(s.t, "carried on the narrow link", sp.carried/part, 0.9, 1.01)
				between(s.t, "p99", sp.p99, 0, 30*ms+time.Duration(float64(6*ms)/part))

				s.set(func() { s.neck.rate = simRate })
				between(s.t, "highest limit on the way up", s.watch(9*time.Second).highest, 0.95, 1.25)
				between(s.t, "carried on the wide link", s.watch(2*time.Second).carried, 0.92, 1.01)
			})
		})
	}
}

func TestLinkThatIsNotFullIsLeftAlone(t *testing.T) {
	for name, add := range map[string]func(*sim){
		"light traffic":      func(s *sim) { s.steady(0.7 * simRate) },
		"only a slow reader": func(s *sim) { s.bulk(func(c *simConn) { c.readRate = 0.2 * simRate }) },
		"slow readers among others": func(s *sim) {
			s.steady(0.1 * simRate)
			for range 3 {
				s.bulk(func(c *simConn) { c.readRate = 0.2 * simRate })
			}
		},
		"a slow path among others": func(s *sim) {
			s.steady(0.4 * simRate)
			s.bulk(window(200<<10), func(c *simConn) { c.peer.rate = 0.2 * simRate })
		},
		"a long path": func(s *sim) {
			s.set(func() { s.rtt = 150 * ms })
			c := s.steady(0.5 * simRate)
			s.set(func() { c.window = 1 << 20 })
		},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, Config{}, func(s *sim) {
				add(s)
				Equal(s.t, "limit", s.watch(4*time.Second).highest, 0)
				Equal(s.t, "busy", s.link.busy(), false)
			})
		})
	}
}

func TestSlowPeersDoNotWasteAFullLink(t *testing.T) {
	simulate(t, Config{}, func(s *sim) {
		s.fill(5)
		s.bulk(func(c *simConn) { c.readRate = 0.02 * simRate })
		s.bulk(window(200<<10), func(c *simConn) { c.peer.rate = 0.05 * simRate })
		time.Sleep(4 * time.Second)
		between(s.t, "carried", s.watch(10*time.Second).carried, 0.88, 1.01)
	})
}

// While only slow paths are in use, their bottlenecks cannot be told from the link's.
func TestLimitFromSlowPathsGivesWayToOthers(t *testing.T) {
	for _, part := range []float64{0.1, 0.02} {
		t.Run(fmt.Sprint(part), func(t *testing.T) {
			simulate(t, Config{}, func(s *sim) {
				for range 2 {
					s.bulk(window(int(part*simRate/4)), func(c *simConn) { c.peer.rate = part * simRate })
				}
				time.Sleep(5 * time.Second)
				between(s.t, "mistaken limit", s.link.Stats().Rate/simRate, part, 3*part)
				s.fill(1)
				time.Sleep(2 * time.Second)
				between(s.t, "carried", s.watch(3*time.Second).carried, 0.75, 1.01)
			})
		})
	}
}

func TestNewcomersDoNotUpsetATrueLimit(t *testing.T) {
	simulate(t, Config{}, func(s *sim) {
		s.fill(2)
		time.Sleep(2 * time.Second)
		go every(s.t.Context(), 700*ms, func() { s.bulk() })
		sp := s.watch(12 * time.Second)
		between(s.t, "carried", sp.carried, 0.92, 1.01)
		between(s.t, "p99", sp.p99, 0, 35*ms)
	})
}

// The outcome depends on which goroutine runs first in each instant, so the bound is on a median.
func TestControlStaysPromptWhileTheLinkShrinks(t *testing.T) {
	for _, c := range []struct {
		conns     int
		part      float64
		rtt, most time.Duration
	}{{1, 0.5, 2 * ms, 50 * ms}, {20, 0.5, 2 * ms, 50 * ms}, {20, 0.5, 30 * ms, 80 * ms}, {20, 0.2, 2 * ms, 120 * ms}} {
		t.Run(fmt.Sprint(c), func(t *testing.T) {
			p99s := make([]time.Duration, 5)
			t.Run("at", func(t *testing.T) {
				for i := range p99s {
					at := 2030*ms + time.Duration(i)*200*ms
					t.Run(at.String(), func(t *testing.T) {
						simulate(t, Config{}, func(s *sim) {
							s.set(func() { s.rtt = c.rtt })
							s.fill(c.conns)
							time.Sleep(at)
							s.set(func() { s.neck.rate = c.part * simRate })
							sp := s.watch(2 * time.Second)
							between(s.t, "carried", sp.carried/c.part, 0.85, 1.1)
							p99s[i] = sp.p99
						})
					})
				}
			})
			slices.Sort(p99s)
			between(t, "median p99", p99s[len(p99s)/2], ms, c.most)
		})
	}
}

func TestLinkThatShrinksDuringADrainKeepsItsLimit(t *testing.T) {
	simulate(t, Config{}, func(s *sim) {
		s.bulk(window(400 << 10))
		time.Sleep(530 * ms)
		s.set(func() { s.neck.rate = simRate / 5 })
		between(s.t, "lowest limit", s.watch(4*time.Second).lowest, 0.05, 0.2)
		between(s.t, "p99", s.watch(2*time.Second).p99, 0, 50*ms)
	})
}

func TestAnotherSendersQueueDoesNotStarveUs(t *testing.T) {
	simulate(t, Config{}, func(s *sim) {
		s.fill(2)
		time.Sleep(2 * time.Second)
		s.set(func() { s.extra = func() time.Duration { return 40 * ms } })
		between(s.t, "carried", s.watch(25*time.Second).carried, 0.85, 1.01)
	})
}

func TestJitterDoesNotWalkTheLimitDown(t *testing.T) {
	for _, rtt := range []time.Duration{2 * ms, 20 * ms} {
		t.Run(rtt.String(), func(t *testing.T) { testJitter(t, rtt) })
	}
}

func testJitter(t *testing.T, rtt time.Duration) {
	simulate(t, Config{}, func(s *sim) {
		s.set(func() { s.rtt = rtt })
		s.fill(5)
		time.Sleep(2 * time.Second)
		var pausedUntil time.Time
		s.set(func() { s.extra = func() time.Duration { return max(0, time.Until(pausedUntil)) } })
		go every(s.t.Context(), 10*ms, func() {
			s.set(func() {
				if s.rand.IntN(8) == 0 {
					pausedUntil = time.Now().Add(time.Duration(s.rand.IntN(40)) * ms)
				}
			})
		})
		time.Sleep(10 * time.Second)
		between(s.t, "carried", s.watch(10*time.Second).carried, 0.8, 1.01)
	})
}

func TestUnusedLimitLapses(t *testing.T) {
	simulate(t, Config{}, func(s *sim) {
		c := s.dial(window(100 << 10))
		ctx, stop := context.WithCancel(s.t.Context())
		go flood(ctx, c.writer(c), Normal)
		time.Sleep(2 * time.Second)
		stop()
		time.Sleep(lapse - time.Second)
		between(s.t, "limit", s.link.Stats().Rate/simRate, 0.9, 1.1)
		Equal(s.t, "busy", s.link.busy(), false)
		time.Sleep(2 * time.Second)
		Equal(s.t, "limit", s.link.Stats().Rate, 0)
	})
}

func TestWatermarksFollowTheBandwidthDelayProduct(t *testing.T) {
	for rtt, want := range map[time.Duration]float64{2 * ms: 64 << 10, 160 * ms: simRate * 0.16 / 2, 400 * ms: 300_000} {
		t.Run(rtt.String(), func(t *testing.T) {
			simulate(t, Config{Rate: simRate, MaxWatermarkBytes: 300_000}, func(s *sim) {
				s.set(func() { s.rtt = rtt })
				c := s.dial(window(4 << 20))
				w := c.writer(c)
				Equal(s.t, "first low mark", w.Stats().Watermarks.Low, 32<<10)
				go flood(s.t.Context(), w, Normal)
				time.Sleep(3 * time.Second)
				marks := w.Stats().Watermarks
				between(s.t, "high mark", float64(marks.High), 0.9*want, 1.05*want)
				Equal(s.t, "low mark", marks.Low, marks.High/2)
			})
		})
	}
}

// BBR does this every ten seconds or so, to measure the round trip.
func TestPauseOfALoneSenderIsNotANarrowerLink(t *testing.T) {
	simulate(t, Config{}, func(s *sim) {
		s.set(func() { s.rtt = 40 * ms })
		c := s.bulk(window(400 << 10))
		time.Sleep(3 * time.Second)
		for range 5 {
			s.set(func() { c.window = 4 * segment })
			time.Sleep(220 * ms)
			s.set(func() { c.window = 400 << 10 })
			time.Sleep(500 * ms)
			between(s.t, "carried", s.watch(2*time.Second).carried, 0.85, 1.01)
		}
	})
}
