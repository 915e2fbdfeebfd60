package rabbitmq

import (
	"context"
	"errors"
)

// maxArrived bounds what is remembered for writes that are never tried again.
const maxArrived = 1 << 16

// strays are the flights whose writes have returned without their outcomes. What
// is in the socket cannot be taken back, and arrives when the broker reads again.
// So new writes wait behind them, and a retry leaves out what they delivered.
type strays struct {
	flying map[*flight]struct{}
	// arrived has the names of their messages that were confirmed.
	arrived map[string]struct{}
}

func (s *Sink) abandon(f *flight) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.strays.flying[f] = struct{}{}
	select {
	case <-f.landed:
		s.strays.land(f)
	default:
	}
}

func (s *Sink) awaitStrays(ctx context.Context, pub *publisher) error {
	for {
		s.mu.Lock()
		f := s.strays.any()
		s.mu.Unlock()
		if f == nil {
			return pub.alarm.Load().busy()
		}
		if err := pub.await(ctx, f.landed); err != nil {
			if errors.Is(err, context.DeadlineExceeded) {
				pub.conn.drop() // Two writes have waited in vain, and the broker has not said why.
			}
			return err
		}
	}
}

func (s *strays) any() *flight {
	for f := range s.flying {
		return f
	}
	return nil
}

func (s *strays) land(f *flight) {
	if _, stray := s.flying[f]; !stray {
		return
	}
	delete(s.flying, f)
	if len(s.arrived) > maxArrived {
		clear(s.arrived)
	}
	for i := range f.parcels {
		if p := &f.parcels[i]; p.outcome == nil && p.name != "" {
			s.arrived[p.name] = struct{}{}
		}
	}
}

// excuse marks as done the parcels that a stray has delivered.
func (s *strays) excuse(f *flight) {
	for i := 0; i < len(f.parcels) && len(s.arrived) > 0; i++ {
		p := &f.parcels[i]
		if _, ok := s.arrived[p.name]; ok {
			p.outcome = nil
			delete(s.arrived, p.name)
		}
	}
}
