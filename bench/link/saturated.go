package main

import (
	"context"
	"fmt"
	"time"

	"github.com/weirflow/weir/bench/internal/measure"
)

const (
	linkRate = 50e6 / 8
	// payloadShare is the part of a full Ethernet frame that is TCP's payload.
	payloadShare = 1448.0 / 1514
	// shapedRate is the payload that Weir sends when it is given linkRate.
	shapedRate = linkRate * 0.98 * 1448 / 1538
)

// A series runs a scenario once a round, however many cases read its figures.
type series struct {
	scenario
	outcomes []outcome
}

func (s *series) trial(figure func(outcome) float64) measure.Trial {
	round := 0
	return func(ctx context.Context) (float64, error) {
		if round == len(s.outcomes) {
			o, err := s.worst(ctx)
			if err != nil {
				return 0, err
			}
			s.outcomes = append(s.outcomes, o)
		}
		round++
		return figure(s.outcomes[round-1]), nil
	}
}

func (s *series) control() measure.Trial {
	return s.trial(func(o outcome) float64 { return o.controlP99.Seconds() * 1e3 })
}

func (s *series) bulk() measure.Trial { return s.trial(func(o outcome) float64 { return o.bulk }) }

func lesser(a, b measure.Trial) measure.Trial {
	return func(ctx context.Context) (float64, error) {
		x, err := a(ctx)
		if err != nil {
			return 0, err
		}
		y, err := b(ctx)
		return min(x, y), err
	}
}

func controlCase(name string, target float64, s *series, peers ...measure.Peer) measure.Case {
	return measure.Case{Name: "link/control-" + name, Unit: "ms", LowerIsBetter: true, Target: target, Weir: s.control(), Peers: peers}
}

func saturatedCases(quick bool) []measure.Case {
	base := scenario{congestion: "bbr", warm: 2 * time.Second, window: 4 * time.Second}
	if quick {
		base.window = time.Second
	}
	with := func(sender launcher, changes ...func(*scenario)) *series {
		s := &series{scenario: base}
		s.sender = sender
		for _, change := range changes {
			change(&s.scenario)
		}
		return s
	}
	told, untold := goSender(senderSpec{Work: "mixed", Rate: linkRate}), goSender(senderSpec{Work: "mixed"})
	known, adaptive := with(told), with(untold)
	fifo := with(goSender(senderSpec{Work: "fifo"}), func(s *scenario) { s.bulkOnly = true })
	// Netty does best with frames of one packet, and a shaper that takes stock every 50 ms.
	netty := with(nettySender("mixed", fmt.Sprintf("%.0f", shapedRate), fmt.Sprint(controlEvery.Microseconds()), "50", "1448"),
		func(s *scenario) { s.warm = 3 * time.Second }) // For its compiler.
	knownBound, adaptiveBound := measure.Bound("15 ms", 15), measure.Bound("50 ms", 50)

	cases := []measure.Case{
		controlCase("known", 1, known, knownBound),
		controlCase("adaptive", 1, adaptive, adaptiveBound),
		{Name: "link/bulk", Unit: "Mbit/s", Target: 0.92, Weir: lesser(known.bulk(), adaptive.bulk()), Peers: []measure.Peer{{Name: "FIFO", Trial: fifo.bulk()}}},
		controlCase("netty", 2, known, measure.Peer{Name: nettyName + " GlobalTrafficShapingHandler", Trial: netty.control()}),
	}
	publish := func(name string, s *series, bound measure.Peer) {
		capacity := linkRate * payloadShare * 8 / 1e6
		if s.halve {
			capacity *= 0.25 + 0.75/2
		}
		cases = append(cases, controlCase(name, 0, s, bound), measure.Case{
			Name: "link/bulk-" + name, Unit: "Mbit/s", Weir: s.bulk(), Peers: []measure.Peer{measure.Bound("the link's payload", capacity)},
		})
	}
	cubic := func(s *scenario) { s.congestion = "cubic" }
	distant := func(s *scenario) { s.oneWay = 10 * time.Millisecond }
	publish("known-bbr", known, knownBound)
	publish("adaptive-bbr", adaptive, adaptiveBound)
	publish("known-cubic", with(told, cubic), knownBound)
	publish("adaptive-cubic", with(untold, cubic), adaptiveBound)
	publish("adaptive-tls", with(goSender(senderSpec{Work: "mixed", TLS: true}), func(s *scenario) { s.tls = true }), adaptiveBound)
	publish("known-20ms", with(told, distant), knownBound)
	publish("adaptive-20ms", with(untold, distant), adaptiveBound)
	publish("adaptive-halved", with(untold, func(s *scenario) { s.halve = true }), adaptiveBound)
	return cases
}
