// Package deliver moves messages from a [weir.Source] to a [weir.Sink], in
// order, at the sink's pace and in bounded memory.
//
// Fetching, writing and committing overlap. A write takes all that is waiting,
// up to a limit, so batches grow with the backlog and a lone message goes at
// once. A message is committed only when the sink has it or it is a durable dead
// letter; until then it is retried, for as long as that takes.
package deliver

import (
	"context"
	"errors"
	"io"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/queue"
)

// A Delivery is the path from one source to one sink.
type Delivery struct {
	source weir.Source
	sink   weir.Sink
	cfg    Config

	started atomic.Bool
	window  window
	fetched *queue.Queue[weir.Run]
	written *queue.Queue[step]
	health  health
}

// A step is progress that is ready to commit, and the room that this frees.
type step struct {
	progress weir.Progress
	size     weir.Size
}

// New returns a delivery that is ready to run.
func New(source weir.Source, sink weir.Sink, cfg Config) (*Delivery, error) {
	cfg, err := cfg.resolve()
	if err != nil {
		return nil, err
	}
	d := &Delivery{source: source, sink: sink, cfg: cfg, window: newWindow(cfg.Window)}
	// The window bounds both queues, so a put never waits.
	if d.fetched, err = queue.New(queue.Config[weir.Run]{Capacity: queue.Unbounded}); err != nil {
		return nil, err
	}
	if d.written, err = queue.New(queue.Config[step]{Capacity: queue.Unbounded}); err != nil {
		return nil, err
	}
	return d, nil
}

// Run delivers until the source ends or ctx does, and then returns nil. A write
// that is under way when ctx ends has [Config.Grace] to finish and be committed.
//
// It returns an error if the source or the sink is closed, or if a message is
// rejected and there is nowhere to put it. Run may be called once.
func (d *Delivery) Run(ctx context.Context) error {
	if d.started.Swap(true) {
		return errors.New("deliver: Run was called twice")
	}
	stages, running := errgroup.WithContext(ctx)
	// Nothing new begins once running has ended; what has begun ends with finishing.
	finishing, abandon := context.WithCancel(context.WithoutCancel(ctx))
	defer abandon()
	context.AfterFunc(running, func() {
		select {
		case <-time.After(d.cfg.Grace):
			abandon()
		case <-finishing.Done():
		}
	})

	stage := func(run func() error) {
		stages.Go(func() error {
			if err := run(); ctx.Err() == nil {
				return err
			}
			return nil
		})
	}
	stage(func() error { return d.fetchAll(running) })
	stage(func() error { return d.writeAll(running, finishing) })
	stage(func() error { return d.commitAll(finishing) })
	return stages.Wait()
}

func (d *Delivery) fetchAll(ctx context.Context) error {
	for {
		if err := d.window.awaitRoom(ctx, d.cfg.Batch); err != nil {
			return err
		}
		var (
			run   weir.Run
			ended bool
		)
		err := d.persist(ctx, fetching, func() (err error) {
			if run, err = d.source.Fetch(ctx, d.cfg.Batch); errors.Is(err, io.EOF) {
				ended = true
				return nil
			}
			return err
		})
		if err != nil {
			return err
		}
		if len(run.Messages) > 0 {
			d.window.add(weir.SizeOf(run.Messages))
			if err := d.fetched.TryPut(run); err != nil {
				return err
			}
		}
		if ended {
			d.fetched.Close()
			return nil
		}
	}
}

func (d *Delivery) writeAll(running, finishing context.Context) error {
	defer d.written.Close()
	batches := batcher{runs: d.fetched, limit: d.cfg.Batch}
	for {
		batch, size, err := batches.next(running)
		if errors.Is(err, weir.ErrClosed) {
			return nil
		} else if err != nil {
			return err
		}
		progress := weir.Progress{Lease: batch.Lease, Next: batch.Messages[size.Count-1].Offset + 1}
		if err := d.writeLeased(running, finishing, batch); err != nil && batch.Lease.Held() {
			return err
		}
		if err := d.written.TryPut(step{progress, size}); err != nil {
			return err
		}
	}
}

func (d *Delivery) commitAll(ctx context.Context) error {
	var steps []step
	for {
		var err error
		if steps, err = d.written.TakeBatch(ctx, steps[:0], queue.BatchLimit{}); errors.Is(err, weir.ErrClosed) {
			return nil
		} else if err != nil {
			return err
		}
		for i, s := range steps {
			superseded := slices.ContainsFunc(steps[i+1:], func(later step) bool { return later.progress.Lease == s.progress.Lease })
			if superseded {
				continue
			}
			err := d.persist(ctx, committing, func() error {
				if !s.progress.Lease.Held() {
					return nil
				}
				return d.source.Commit(ctx, s.progress)
			})
			if err != nil {
				return err
			}
		}
		for _, s := range steps {
			d.window.remove(s.size)
		}
	}
}

// persist calls try until it succeeds, what it uses is closed, or ctx ends.
func (d *Delivery) persist(ctx context.Context, doing activity, try func() error) error {
	for failures := 1; ; failures++ {
		err := try()
		if err != nil && ctx.Err() != nil {
			return context.Cause(ctx)
		}
		d.health.report(doing, err)
		if err == nil || errors.Is(err, weir.ErrClosed) {
			return err
		}
		if err := d.cfg.Backoff.Wait(ctx, failures, err); err != nil {
			return err
		}
	}
}
