package limit

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/weirflow/weir"
)

// ErrOverloaded is the cause of the [weir.BusyError] with which a [Concurrency]
// refuses a caller.
var ErrOverloaded = errors.New("concurrency limit reached")

// ConcurrencyConfig describes a [Concurrency]. The zero value suits a client
// whose callers would rather wait than fail. A server should set MaxWait.
type ConcurrencyConfig struct {
	// The limit starts at Initial (10), and stays between Min (1) and Max (1,000).
	// A default gives way to the fields that are set. Min equal to Max fixes it.
	Initial, Min, Max int

	// MaxWaiting is the most callers in line. The default is 1,000.
	MaxWaiting int
	// MaxWait, if not zero, refuses a caller that has waited so long. Once the
	// line has not been empty for that long, it also serves the newest first:
	// some must be refused in any case, and this spares the rest a long wait.
	MaxWait time.Duration
}

// A Concurrency limits the attempts in flight to what a server can work on
// without queueing or failing them, and finds that number by itself.
type Concurrency struct {
	clock clock

	mu       sync.Mutex
	control  controller
	inFlight int
	line     line // Empty unless the limit is reached.

	admitted, refused uint64
}

// NewConcurrency returns a limiter at its initial limit.
func NewConcurrency(cfg ConcurrencyConfig) (*Concurrency, error) {
	limits, err := span[int]{cfg.Min, cfg.Initial, cfg.Max}.or(1, 10, 1000)
	if err != nil {
		return nil, err
	}
	if cfg.MaxWaiting < 0 || cfg.MaxWait < 0 {
		return nil, fmt.Errorf("limit: negative MaxWaiting %d or MaxWait %v", cfg.MaxWaiting, cfg.MaxWait)
	}
	return &Concurrency{
		clock:   newClock(),
		control: newController(limits),
		line:    line{capacity: cmp.Or(cfg.MaxWaiting, 1000), maxWait: cfg.MaxWait},
	}, nil
}

// A Permit is leave to make one attempt. Take a new one for each retry, or the
// backoff would pass for the server's latency.
//
// Only the first Release or Discard counts, so a Discard can be deferred. A
// permit may be handed on, but only one copy of it may be used.
type Permit struct {
	owner   *Concurrency
	started time.Duration
	level   int // The attempts in flight, with this one, when it started.
	timed   bool
}

// Release ends the attempt, and teaches the limiter its latency and result.
func (p *Permit) Release(err error) { p.end(outcomeOf(err)) }

// Discard gives the permit back and teaches nothing. It is for an attempt that
// was never made, or whose length is up to the client, as a stream's is.
func (p *Permit) Discard() { p.end(irrelevant) }

func (p *Permit) end(result outcome) {
	c := p.owner
	if c == nil {
		return
	}
	p.owner = nil
	if p.timed {
		now := c.clock.now()
		lock(&c.mu)
		c.control.observe(sample{result: result, latency: now - p.started, level: p.level, endLevel: c.inFlight, ended: now})
	} else if lock(&c.mu); result == failed {
		c.control.sparse = false
	}
	c.inFlight--
	if c.line.n > 0 {
		c.serve(c.clock.now())
	}
	c.mu.Unlock()
}

// Acquire returns a permit, waiting in line for one if need be. A caller that
// is shed gets a [weir.BusyError] that wraps [ErrOverloaded]. One whose context
// ends gets the cause, and never a permit.
func (c *Concurrency) Acquire(ctx context.Context, priority Priority) (Permit, error) {
	switch {
	case priority < Low || priority > High:
		return Permit{}, fmt.Errorf("limit: unknown priority %d: use Low, Normal or High", priority)
	case ctx.Err() != nil:
		return Permit{}, context.Cause(ctx)
	}
	lock(&c.mu)
	if c.inFlight < c.control.limit {
		permit := c.admit()
		c.mu.Unlock()
		return permit, nil
	}
	w := &waiter{ctx: ctx, priority: priority, answered: make(chan struct{})}
	if shed := c.line.join(w, c.clock.now()); shed != nil {
		shed.answer(Permit{}, c.refuse())
	}
	c.mu.Unlock()
	return c.await(ctx, w)
}

// TryAcquire is [Concurrency.Acquire], except that it refuses rather than wait.
func (c *Concurrency) TryAcquire() (Permit, error) {
	lock(&c.mu)
	defer c.mu.Unlock()
	if c.inFlight >= c.control.limit {
		return Permit{}, c.refuse()
	}
	return c.admit(), nil
}

func (c *Concurrency) admit() Permit {
	c.inFlight++
	if c.admitted++; c.control.sparse && c.admitted%sparseStride != 0 {
		return Permit{owner: c}
	}
	return Permit{owner: c, started: c.clock.now(), level: c.inFlight, timed: true}
}

// refuse hints at the time that the work ahead of a caller would take.
func (c *Concurrency) refuse() error {
	c.refused++
	rounds := 1 + float64(c.line.n)/float64(c.control.limit)
	return weir.Busy(time.Duration(rounds*c.control.baseline.latency), ErrOverloaded)
}

// serve gives the free slots to those in line.
func (c *Concurrency) serve(now time.Duration) {
	for c.line.n > 0 && c.inFlight < c.control.limit {
		w := c.line.next(now)
		if err := expired(w.ctx); err != nil {
			w.answer(Permit{}, err)
		} else {
			w.answer(c.admit(), nil)
		}
	}
}

func (c *Concurrency) await(ctx context.Context, w *waiter) (Permit, error) {
	var timeout <-chan time.Time
	if c.line.maxWait > 0 {
		timeout = time.After(c.line.maxWait)
	}
	select {
	case <-w.answered:
	case <-ctx.Done():
		c.withdraw(w)
	case <-timeout:
		c.withdraw(w)
	}
	if err := expired(ctx); err != nil {
		w.permit.Discard()
		return Permit{}, err
	}
	return w.permit, w.err
}

// withdraw takes w out of the line, unless it has just been answered.
func (c *Concurrency) withdraw(w *waiter) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.line.leave(w) && w.ctx.Err() == nil {
		w.err = c.refuse()
	}
}

// expired also reads the clock, because on a busy machine a context's timer can
// fire well after its deadline.
func expired(ctx context.Context) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	if deadline, ok := ctx.Deadline(); ok && time.Until(deadline) <= 0 {
		return context.DeadlineExceeded
	}
	return nil
}

// ConcurrencyStats is a snapshot of a [Concurrency].
type ConcurrencyStats struct {
	// InFlight can exceed Limit just after the limit has fallen.
	Limit, InFlight, Waiting int
	// Baseline is the server's mean latency without queueing, or zero until known.
	Baseline time.Duration
	// Admitted counts permits, and Refused counts busy errors.
	Admitted, Refused uint64
}

// Stats returns a snapshot.
func (c *Concurrency) Stats() ConcurrencyStats {
	c.mu.Lock()
	defer c.mu.Unlock()
	return ConcurrencyStats{
		Limit: c.control.limit, InFlight: c.inFlight, Waiting: c.line.n,
		Baseline: time.Duration(c.control.baseline.latency),
		Admitted: c.admitted, Refused: c.refused,
	}
}
