package flow

import (
	"cmp"
	"context"
	"runtime"
	"sync"
)

// ParallelConfig configures [ParallelMap].
type ParallelConfig struct {
	// Workers is how many calls may run at once. The default is GOMAXPROCS.
	Workers int
	// Window is how many items may be in the stage: waiting for a worker, being
	// worked on, or waiting their turn to leave. The default is 16 for each worker.
	Window int
	// Unordered publishes results as they finish, so a slow item holds back no other.
	Unordered bool
}

// ParallelMap is [Map] on several goroutines, in the order of the input unless
// cfg says otherwise. The first error from fn cancels p and the other calls at
// once. An error from p follows the results of the items before it.
func ParallelMap[In, Out any](p Publisher[In], cfg ParallelConfig, fn func(context.Context, In) (Out, error)) Publisher[Out] {
	if cfg.Workers == 0 {
		cfg.Workers = runtime.GOMAXPROCS(0)
		cfg.Workers = min(cfg.Workers, cmp.Or(cfg.Window, cfg.Workers))
	}
	cfg.Window = cmp.Or(cfg.Window, 16*cfg.Workers)
	if cfg.Workers < 1 || cfg.Window < cfg.Workers || cfg.Window > maxBuffer {
		return invalid[Out]("ParallelMap: Workers is %d and Window is %d: they must satisfy 1 <= Workers <= Window <= %d", cfg.Workers, cfg.Window, maxBuffer)
	}
	return crewed(func(ctx context.Context, c *crew) feed[Out] {
		upstream := open(c.ctx, p)
		return func(emit func(Out) error) error {
			w := newWindow[In, Out](c.ctx, cfg)
			context.AfterFunc(c.ctx, w.wakeAll)
			c.start(func() error { return upstream(w.admit) }, w.endInput)
			for range cfg.Workers {
				c.start(func() error { return w.work(fn) }, c.failOn)
			}
			return w.drain(ctx, emit)
		}
	})
}

// A window is the items inside a ParallelMap. One lock covers all three roles,
// so that a worker hands in a result and takes its next item in one step.
type window[In, Out any] struct {
	ctx       context.Context
	unordered bool

	mu                           sync.Mutex
	hasRoom, hasInput, hasResult sync.Cond
	slots                        []slot[In, Out]
	// Counts of items so far, from greatest to least. Item i is in slot i mod len(slots).
	admitted, started, finished, emitted uint64
	inputEnded                           bool
	inputErr                             error
}

type slot[In, Out any] struct {
	input  In
	result Out
	ready  bool
}

func newWindow[In, Out any](ctx context.Context, cfg ParallelConfig) *window[In, Out] {
	w := &window[In, Out]{ctx: ctx, unordered: cfg.Unordered, slots: make([]slot[In, Out], cfg.Window)}
	w.hasRoom.L, w.hasInput.L, w.hasResult.L = &w.mu, &w.mu, &w.mu
	return w
}

func (w *window[In, Out]) slot(i uint64) *slot[In, Out] { return &w.slots[i%uint64(len(w.slots))] }

func (w *window[In, Out]) wakeAll() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.hasRoom.Broadcast()
	w.hasInput.Broadcast()
	w.hasResult.Broadcast()
}

func (w *window[In, Out]) admit(item In) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	for w.admitted-w.emitted == uint64(len(w.slots)) {
		if w.ctx.Err() != nil {
			return context.Cause(w.ctx)
		}
		w.hasRoom.Wait()
	}
	w.slot(w.admitted).input = item
	w.admitted++
	w.hasInput.Signal()
	return nil
}

func (w *window[In, Out]) endInput(err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.inputEnded, w.inputErr = true, err
	w.hasResult.Signal()
}

// work calls fn until it fails or the stage stops.
func (w *window[In, Out]) work(fn func(context.Context, In) (Out, error)) error {
	var zero In
	w.mu.Lock()
	for w.ctx.Err() == nil {
		if w.started == w.admitted {
			w.hasInput.Wait()
			continue
		}
		place := w.started
		w.started++
		s := w.slot(place)
		item := s.input
		s.input = zero
		w.mu.Unlock()

		result, err := fn(w.ctx, item)
		if err != nil {
			return err
		}

		w.mu.Lock()
		if w.unordered {
			place = w.finished
			s = w.slot(place)
		}
		w.finished++
		s.result, s.ready = result, true
		if place == w.emitted {
			w.hasResult.Signal()
		}
	}
	w.mu.Unlock()
	return nil
}

// drain emits results until the input has ended or the stage has failed.
func (w *window[In, Out]) drain(ctx context.Context, emit func(Out) error) error {
	// Room is given back a quarter at a time, so the workers are not left idle behind a slow subscriber.
	results := make([]Out, 0, (len(w.slots)+3)/4)
	for ctx.Err() == nil {
		var err error
		if results, err = w.exchange(results); len(results) == 0 {
			return err
		}
		for i := range results {
			if err := emit(results[i]); err != nil {
				return err
			}
		}
	}
	return context.Cause(ctx)
}

// exchange frees the room of results that have been emitted, and refills the
// slice with the next. If there will be none, it says why.
func (w *window[In, Out]) exchange(results []Out) ([]Out, error) {
	var zero Out
	w.mu.Lock()
	defer w.mu.Unlock()
	w.emitted += uint64(len(results))
	w.hasRoom.Signal()
	clear(results)
	results = results[:0]
	for !w.slot(w.emitted).ready {
		if w.ctx.Err() != nil {
			return nil, context.Cause(w.ctx)
		}
		if w.inputEnded && w.emitted == w.admitted {
			return nil, w.inputErr
		}
		w.hasResult.Wait()
	}
	for s := w.slot(w.emitted); s.ready && len(results) < cap(results); s = w.slot(w.emitted + uint64(len(results))) {
		results = append(results, s.result)
		s.result, s.ready = zero, false
	}
	return results, nil
}
