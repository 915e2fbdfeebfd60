package deliver

import (
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weirflow/weir"
)

// A State sums up how a delivery is doing.
type State string

// The states, from best to worst.
const (
	OK State = "ok"
	// Busy means that it was told to slow down, or that a write is taking long.
	Busy State = "busy"
	// Down means that something failed and is being retried.
	Down State = "down"
)

// slowWrite is how long a write runs before the state says so.
const slowWrite = 2 * time.Second

// Stats is a snapshot of a delivery. Its counts start at zero with each one.
type Stats struct {
	State State
	// Cause is why the state is not OK.
	Cause error
	// Delivered and Dead count messages, and Retries the attempts that failed.
	Delivered, Dead, Retries uint64
	// InFlight is what has been fetched and not yet committed.
	InFlight weir.Size
}

type activity int

const (
	writing activity = iota
	burying
	fetching
	committing
	activities
)

type health struct {
	delivered, dead, retries atomic.Uint64

	mu           sync.Mutex
	failing      [activities]error
	writingSince time.Time
}

func (h *health) report(doing activity, err error) {
	if err != nil {
		h.retries.Add(1)
		if prefix := [activities]string{burying: "store a dead letter", fetching: "fetch", committing: "commit"}[doing]; prefix != "" {
			err = fmt.Errorf("%s: %w", prefix, err)
		}
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	h.failing[doing] = err
}

func (h *health) beginWrite() { h.setWritingSince(time.Now()) }
func (h *health) endWrite()   { h.setWritingSince(time.Time{}) }

func (h *health) setWritingSince(t time.Time) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.writingSince = t
}

// Stats returns a snapshot.
func (d *Delivery) Stats() Stats {
	h := &d.health
	stats := Stats{State: OK, Delivered: h.delivered.Load(), Dead: h.dead.Load(), Retries: h.retries.Load(), InFlight: d.window.size()}
	h.mu.Lock()
	defer h.mu.Unlock()
	if took := time.Since(h.writingSince); !h.writingSince.IsZero() && took >= slowWrite {
		stats.State, stats.Cause = Busy, fmt.Errorf("a write has taken %v so far", took.Round(time.Second))
	}
	for _, err := range h.failing {
		if _, busy := weir.RetryAfter(err); busy {
			stats.State, stats.Cause = Busy, err
		} else if err != nil {
			stats.State, stats.Cause = Down, err
			break
		}
	}
	return stats
}
