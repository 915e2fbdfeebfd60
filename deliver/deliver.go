// Package deliver moves messages from a [weir.Source] to a [weir.Sink], in the
// order asked for, at the sink's pace and in bounded memory.
//
// A write takes what is waiting, up to a limit, so batches grow with the backlog
// and a lone message goes at once. A message is committed only when the sink has
// it, or it is durable as a dead letter or a parked message.
//
// A write that fails is narrowed down: to fewer keys, then to fewer messages.
// What happens next depends on where the fault turns out to lie.
//
//   - With one message, which is rejected: it becomes a dead letter.
//   - With one key, while others succeed: the key is stuck. Its messages are
//     parked on disk, in order, and it is retried while the rest go on.
//   - With everything: the sink is down. One small write at a time finds out when
//     it is back. A long run of rejections can be treated the same way.
package deliver

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/internal/await"
)

// A Delivery is the path from one source to one sink.
//
// It is a state machine under one mutex. Whatever blocks (a fetch, a write, a
// commit, the stores) runs on a goroutine that reports its result under the
// mutex and calls advance, which starts whatever has become possible.
type Delivery struct {
	source weir.Source
	sink   weir.Sink
	cfg    Config
	// parking belongs to the store job that is running, if one is.
	parking *parking

	// Nothing new begins once running has ended; what has begun ends with finishing.
	running, finishing context.Context
	stop               context.CancelCauseFunc
	jobs               sync.WaitGroup
	advancing          await.Turn // held for a commit under AtMostOnce

	mu         sync.Mutex
	timer      *time.Timer // calls advance
	timerDue   time.Time
	lessor     weir.Lessor // once a lease has named one
	partitions map[int32]*partition
	window     window
	lanes      schedule
	writes     map[*write]struct{}
	pace       pace
	doubt      doubt
	stores     stores
	committing bool
	commitDue  time.Time
	untold     bool // there is more to commit than what the window has settled
	exhausted  bool // the source has ended
	counts     Counts
	failing    [activities]error
}

// errFinished stops a run whose source has ended.
var errFinished = errors.New("finished")

// Open returns a delivery, with what an earlier one left in [Config.ParkDir]. The caller
// must Run it, which lets go of that directory as it ends.
func Open(source weir.Source, sink weir.Sink, cfg Config) (*Delivery, error) {
	cfg, err := cfg.resolve(source)
	if err != nil {
		return nil, err
	}
	d := &Delivery{
		source: source, sink: sink, cfg: cfg, advancing: make(await.Turn, 1),
		partitions: map[int32]*partition{}, writes: map[*write]struct{}{},
		window: newWindow(cfg), lanes: newSchedule(), stores: newStores(),
	}
	_, handler := sink.(Handler)
	if d.pace, err = newPace(cfg, handler); err != nil {
		return nil, err
	}
	if d.parking, err = openParking(cfg.ParkDir, cfg.ParkBytes); err != nil {
		return nil, err
	}
	if err := d.restoreParked(); err != nil {
		return nil, errors.Join(err, d.parking.close())
	}
	return d, nil
}

// Run delivers until the source ends or ctx does, and then returns nil. Writes
// that are under way when ctx ends have [Config.Grace] to finish and be committed.
//
// It returns an error if the source or the sink is closed, or if a message is
// rejected and there is nowhere to put it. Run may be called once.
func (d *Delivery) Run(ctx context.Context) error {
	finishing, abandon := context.WithCancel(context.WithoutCancel(ctx))
	defer abandon()
	d.mu.Lock()
	if d.running != nil {
		d.mu.Unlock()
		return errors.New("deliver: Run was called twice")
	}
	d.running, d.stop = context.WithCancelCause(ctx)
	d.finishing = finishing
	d.timer = time.AfterFunc(0, func() { d.update(func() { d.timerDue = time.Time{} }) })
	d.jobs.Go(d.fetchAll)
	d.mu.Unlock()

	<-d.running.Done()
	grace := time.AfterFunc(d.cfg.Grace, abandon)
	defer grace.Stop()
	d.mu.Lock()
	d.timer.Stop()
	d.advance()
	d.mu.Unlock()
	d.jobs.Wait()
	d.update(d.window.forfeit)

	err := context.Cause(d.running)
	if errors.Is(err, errFinished) || errors.Is(err, context.Cause(ctx)) {
		err = nil
	}
	if d.cfg.AtMostOnce {
		err = errors.Join(err, d.buryLeftovers(context.WithoutCancel(ctx)))
	}
	return errors.Join(err, d.parking.close())
}

// update makes a change from outside any job. Only a job may start another once
// the run is stopping, or Run could miss it.
func (d *Delivery) update(change func()) {
	d.mu.Lock()
	defer d.mu.Unlock()
	change()
	if d.running != nil && d.running.Err() == nil {
		d.advance()
	}
}

// report makes a change from within a job.
func (d *Delivery) report(change func()) {
	d.mu.Lock()
	defer d.mu.Unlock()
	change()
	d.advance()
}

// advance starts whatever can be started. Like every method that does not say
// otherwise, it needs mu.
func (d *Delivery) advance() {
	if d.finishing.Err() != nil {
		return
	}
	now := time.Now()
	running := d.running.Err() == nil
	if running {
		d.wakeLanes(now)
		d.endRelease()
		d.relievePressure()
	}
	d.startStoring(now) // Before the writes, or a slow lane would never be free to be parked.
	if running {
		d.startWrites(now)
	}
	d.startCommit(now)
	if d.exhausted && d.window.used.Count == 0 && !d.stores.busy && d.onlyHeldRemain() {
		d.stop(errFinished)
	}
}

func (d *Delivery) onlyHeldRemain() bool {
	for l := range d.allLanes {
		if !l.held {
			return false
		}
	}
	return true
}

func (d *Delivery) allLanes(yield func(*lane) bool) {
	for _, p := range d.partitions {
		for _, l := range p.lanes {
			if !yield(l) {
				return
			}
		}
	}
}

// wakeAt has advance called at t, or sooner.
func (d *Delivery) wakeAt(t time.Time) {
	if d.timerDue.IsZero() || t.Before(d.timerDue) {
		d.timerDue = t
		d.timer.Reset(time.Until(t))
	}
}

// persist calls try until it succeeds or ctx ends. It must be called without mu.
func (d *Delivery) persist(ctx context.Context, doing activity, try func() error) (ok bool) {
	for failures := 1; ; failures++ {
		err := try()
		if err != nil && ctx.Err() != nil {
			return false
		}
		if errors.Is(err, weir.ErrClosed) {
			d.stop(err)
			return false
		}
		if err != nil || failures > 1 {
			d.noteFailure(doing, err)
		}
		if err == nil {
			return true
		}
		if d.cfg.Backoff.Wait(ctx, failures, err) != nil {
			return false
		}
	}
}
