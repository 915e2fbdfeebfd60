package limit

import (
	"container/heap"
	"context"
	"errors"
	"math"
	"math/rand/v2"
	"time"

	"github.com/weirflow/weir"
)

// A world drives a controller against a model server, in virtual time. Callers
// are always ready, so they keep the limit full unless demand caps them.
type world struct {
	workers int                            // How many attempts the server works on at once.
	service func(*rand.Rand) time.Duration // How long it works on one.
	refusal time.Duration                  // If set, it refuses after this long rather than queue.
	timeout time.Duration                  // If set, callers give up after this long,
	gaveUp  error                          // with this error.
	errors  float64                        // The share of attempts that fail whatever the load.
	demand  int                            // If set, the number of callers.

	control  controller
	rng      *rand.Rand
	now      time.Duration
	inFlight int
	working  int
	backlog  []*attempt
	events   events
}

type attempt struct {
	started time.Duration
	level   int
	over    bool
}

const unloaded = 50 * time.Millisecond

var (
	errRefused = weir.Busy(0, nil)
	errBroken  = errors.New("broken")
)

func newWorld(seed uint64, workers int, service func(*rand.Rand) time.Duration) *world {
	return &world{
		workers: workers, service: service, gaveUp: context.DeadlineExceeded,
		control: newController(span[int]{1, 10, 1000}), rng: rand.New(rand.NewPCG(seed, 1)),
	}
}

// These service times all have the mean that they are given.

func steady(mean time.Duration) func(*rand.Rand) time.Duration {
	return func(r *rand.Rand) time.Duration { return time.Duration(float64(mean) * (0.9 + 0.2*r.Float64())) }
}

func exponential(mean time.Duration) func(*rand.Rand) time.Duration {
	return func(r *rand.Rand) time.Duration { return time.Duration(float64(mean) * r.ExpFloat64()) }
}

func lognormal(mean time.Duration) func(*rand.Rand) time.Duration {
	return func(r *rand.Rand) time.Duration {
		return time.Duration(float64(mean) * math.Exp(0.5*r.NormFloat64()-0.125))
	}
}

// cached answers nine requests in ten from a cache.
func cached(mean time.Duration) func(*rand.Rand) time.Duration {
	return func(r *rand.Rand) time.Duration {
		if r.IntN(10) > 0 {
			return mean / 10
		}
		return mean * 91 / 10
	}
}

// A report is what callers saw during a run.
type report struct {
	goodput  float64 // As a share of what the workers could do.
	latency  float64 // The mean over successes, as a multiple of the service time.
	failures float64 // Their share of the attempts.
	lowest   int     // Of the limit.
	highest  int
}

func (w *world) run(d, meanService time.Duration) report {
	var successes, failures, total float64
	r := report{lowest: math.MaxInt}
	finish := func(a *attempt, err error) {
		if a.over {
			return
		}
		a.over = true
		w.control.observe(sample{result: outcomeOf(err), latency: w.now - a.started, ended: w.now, level: a.level, endLevel: w.inFlight})
		w.inFlight--
		if err != nil {
			failures++
			return
		}
		successes++
		total += float64(w.now - a.started)
	}
	for end := w.now + d; w.now < end; {
		w.start()
		e := heap.Pop(&w.events).(event)
		w.now = e.at
		if e.worked {
			w.working--
		}
		finish(e.attempt, e.err)
		r.lowest, r.highest = min(r.lowest, w.control.limit), max(r.highest, w.control.limit)
	}
	r.goodput = successes * float64(meanService) / float64(d) / float64(w.workers)
	r.latency = total / successes / float64(meanService)
	r.failures = failures / (successes + failures)
	return r
}

// start admits callers up to the limit, and puts idle workers to work.
func (w *world) start() {
	for w.inFlight < w.control.limit && (w.demand == 0 || w.inFlight < w.demand) {
		w.inFlight++
		a := &attempt{started: w.now, level: w.inFlight}
		if w.refusal > 0 && w.working+len(w.backlog) >= w.workers {
			heap.Push(&w.events, event{at: w.now + w.refusal, attempt: a, err: errRefused})
			continue
		}
		if w.timeout > 0 {
			heap.Push(&w.events, event{at: w.now + w.timeout, attempt: a, err: w.gaveUp})
		}
		w.backlog = append(w.backlog, a)
	}
	for ; w.working < w.workers && len(w.backlog) > 0; w.backlog = w.backlog[1:] {
		w.working++
		e := event{at: w.now + w.service(w.rng), attempt: w.backlog[0], worked: true}
		if w.rng.Float64() < w.errors {
			e.err = errBroken
		}
		heap.Push(&w.events, e)
	}
}

type event struct {
	at      time.Duration
	attempt *attempt
	err     error
	worked  bool
}

type events []event

func (e events) Len() int           { return len(e) }
func (e events) Less(i, j int) bool { return e[i].at < e[j].at }
func (e events) Swap(i, j int)      { e[i], e[j] = e[j], e[i] }
func (e *events) Push(x any)        { *e = append(*e, x.(event)) }

func (e *events) Pop() any {
	last := (*e)[len(*e)-1]
	*e = (*e)[:len(*e)-1]
	return last
}
