package main

import (
	"context"
	"errors"
	"math"
	"testing"
	"time"

	"github.com/weirflow/weir/bench/internal/measure"
)

// A pair is the two figures that one simulation yields.
type pair [2]float64

// A ledger shares simulations among the cases that report on them, so that the
// nth trial of each case reads the nth simulation of an entrant.
type ledger struct {
	simulate func(entrant) (pair, error)
	results  map[string][]pair
}

func (l *ledger) trial(e entrant, figure func(pair) float64) measure.Trial {
	n := 0
	return func(context.Context) (float64, error) {
		if n == len(l.results[e.name]) {
			p, err := l.simulate(e)
			if err != nil {
				return 0, err
			}
			l.results[e.name] = append(l.results[e.name], p)
		}
		n++
		return figure(l.results[e.name][n-1]), nil
	}
}

// fill gives c its trials. The others are baselines if c already has a peer.
func (l *ledger) fill(c measure.Case, figure func(pair) float64, others ...entrant) measure.Case {
	c.Weir = l.trial(weirLimiter, figure)
	for _, e := range others {
		c.Peers = append(c.Peers, measure.Peer{Name: e.name, Trial: l.trial(e, figure), Baseline: len(c.Peers) > 0})
	}
	return c
}

func first(p pair) float64  { return p[0] }
func second(p pair) float64 { return p[1] }

func goodputCases(t *testing.T, quick bool) []measure.Case {
	period := 30 * time.Second
	if quick {
		period = 10 * time.Second
	}
	l := &ledger{results: map[string][]pair{}, simulate: func(e entrant) (pair, error) { return worstOverload(t, e, period) }}
	return []measure.Case{
		l.fill(measure.Case{
			Name: "limit/goodput", Unit: "share", Target: 0.95,
			Peers: []measure.Peer{measure.Bound("the server's capacity", 1)},
		}, first, weirNoLine, vegas, failsafe),
		l.fill(measure.Case{
			Name: "limit/goodput-latency", Unit: "x unloaded", LowerIsBetter: true, Target: 1,
			Peers: []measure.Peer{measure.Bound("bound", 1.25)},
		}, second, weirNoLine, vegas, failsafe),
	}
}

// worstOverload returns the least goodput and the greatest mean latency over
// every kind of server and overload. Each warms up for as long as it is measured.
func worstOverload(t *testing.T, e entrant, period time.Duration) (worst pair, err error) {
	worst[0] = math.Inf(1)
	for _, capacity := range []int{10, 60} {
		for _, refuses := range []bool{false, true} {
			for _, overload := range []float64{2, 10} {
				s := &server{capacity: capacity, refuses: refuses}
				err = errors.Join(err, simulate(t, e, s, overload, func(limiter) {
					time.Sleep(period)
					s.harvest()
					time.Sleep(period)
					served, latency := s.harvest()
					work := float64(served) * float64(serviceTime)
					worst = pair{min(worst[0], work/float64(period)/float64(capacity)), max(worst[1], float64(latency)/work)}
				}))
			}
		}
	}
	return worst, err
}

func convergeCases(t *testing.T) []measure.Case {
	l := &ledger{results: map[string][]pair{}, simulate: func(e entrant) (times pair, err error) {
		s := &server{capacity: 60}
		err = simulate(t, e, s, 2, func(l limiter) {
			settle(l, s, 60)
			times = pair{settle(l, s, 10), settle(l, s, 60)}
		})
		return times, err
	}}
	row := func(name string, target float64, figure func(pair) float64) measure.Case {
		return l.fill(measure.Case{Name: name, Unit: "s", LowerIsBetter: true, Target: target}, figure, vegas, failsafe)
	}
	return []measure.Case{
		row("limit/converge", 2, func(p pair) float64 { return max(p[0], p[1]) }),
		row("limit/converge-fall", 0, first),
		row("limit/converge-return", 0, second),
	}
}

// settle sets the server's capacity, and returns the seconds until the limit is
// between three quarters of it and twice it, and stays there. A limiter that
// has not settled when patience runs out is given that time.
func settle(l limiter, s *server, capacity int) float64 {
	const stay, patience = 15 * time.Second, 5 * time.Minute
	s.resize(capacity)
	start := time.Now()
	settled := start
	for time.Since(settled) < stay && settled.Sub(start) < patience {
		time.Sleep(serviceTime)
		if n := l.limit(); 4*n < 3*capacity || n > 2*capacity {
			settled = time.Now()
		}
	}
	return settled.Sub(start).Seconds()
}
