package main

import (
	"context"
	"math/rand/v2"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weirflow/weir"
)

const (
	serviceTime = 100 * time.Millisecond // On average, and give or take a tenth.
	refusalTime = time.Millisecond
)

// A server works on so many requests at once. It queues the rest, or refuses them.
type server struct {
	refuses bool

	mu                sync.Mutex
	capacity, working int
	backlog           []chan struct{}
	served            int
	latency           time.Duration // Summed over those served, from arrival at the limiter.
}

func (s *server) handle(arrived time.Time) error {
	turn := make(chan struct{})
	s.mu.Lock()
	if s.refuses && s.working >= s.capacity {
		s.mu.Unlock()
		time.Sleep(refusalTime)
		return weir.Busy(0, nil)
	}
	s.backlog = append(s.backlog, turn)
	s.dispatch()
	s.mu.Unlock()

	<-turn
	time.Sleep(serviceTime*9/10 + rand.N(serviceTime/5))

	s.mu.Lock()
	defer s.mu.Unlock()
	s.working--
	s.served++
	s.latency += time.Since(arrived)
	s.dispatch()
	return nil
}

func (s *server) dispatch() {
	for ; s.working < s.capacity && len(s.backlog) > 0; s.backlog = s.backlog[1:] {
		s.working++
		close(s.backlog[0])
	}
}

func (s *server) resize(capacity int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.capacity = capacity
	s.dispatch()
}

// harvest returns and resets the totals.
func (s *server) harvest() (served int, latency time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	served, latency = s.served, s.latency
	s.served, s.latency = 0, 0
	return served, latency
}

// simulate calls watch in virtual time, while requests arrive at random at
// overload times what s can serve, each through e's limiter.
func simulate(t *testing.T, e entrant, s *server, overload float64, watch func(limiter)) (err error) {
	gap := float64(serviceTime) / float64(s.capacity) / overload
	synctest.Test(t, func(*testing.T) {
		var l limiter
		if l, err = e.open(); err != nil {
			return
		}
		ctx, stop := context.WithCancel(context.Background())
		var requests sync.WaitGroup
		requests.Go(func() {
			for ctx.Err() == nil {
				time.Sleep(time.Duration(gap * rand.ExpFloat64()))
				arrived := time.Now()
				requests.Go(func() { l.do(context.Background(), func() error { return s.handle(arrived) }) })
			}
		})
		watch(l)
		stop()
		requests.Wait()
	})
	return err
}
