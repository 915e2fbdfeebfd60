package cachetest

import (
	"context"
	"errors"
	"math/rand/v2"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/anishathalye/porcupine"

	"github.com/weirflow/weir/cache"
	"github.com/weirflow/weir/internal/testenv"
)

const (
	raceKeys     = 4
	raceWorkers  = 8
	maxInstances = 4
	// RoundSize is the reads and writes in one round of a race.
	RoundSize = raceWorkers * 25
)

// An Instance is one of the caches in a [Race].
type Instance struct {
	*Cache
	// Sync, if not nil, waits until the cache has heard of all changes to a key so far.
	Sync func(key int) error
}

// A Race has workers read and write a few keys in every way that there is. It
// checks each round's history against a model, and then that no entry is stale.
type Race struct {
	Store
	// Faults is set if writes may fail with [cache.ErrNotShared], and Sync too.
	Faults bool

	clock, values atomic.Int64
	mu            sync.Mutex
	versions      [raceKeys][]int // each key's values, in the order of their commits
	history       []porcupine.Operation
}

// The model is of one key. A read may return any value from the newest that its
// instance must know of up to the newest that has been committed.
type (
	state struct {
		committed int
		known     [maxInstances]int
		shared    int // what an instance must know of after Sync
	}
	event struct {
		kind          kind
		key, instance int
		version       int // of a commit or a write
		value         int // of a read
	}
	kind int
)

const (
	commit kind = iota
	write
	unsharedWrite
	read
	syncedRead
)

func (r *Race) model() porcupine.Model {
	return porcupine.Model{
		Partition: func(history []porcupine.Operation) [][]porcupine.Operation {
			byKey := make([][]porcupine.Operation, raceKeys)
			for _, op := range history {
				key := op.Input.(event).key
				byKey[key] = append(byKey[key], op)
			}
			return byKey
		},
		Init: func() any { return state{} },
		Step: func(before, input, _ any) (bool, any) {
			s, e := before.(state), input.(event)
			oldest := s.known[e.instance]
			switch e.kind {
			case commit:
				s.committed++
				return s.committed == e.version, s
			case write:
				s.shared = max(s.shared, e.version)
				fallthrough
			case unsharedWrite:
				s.known[e.instance] = max(oldest, e.version)
				return e.version <= s.committed, s
			case syncedRead:
				oldest = max(oldest, s.shared)
			}
			return slices.Contains(r.versions[e.key][oldest:s.committed+1], e.value), s
		},
	}
}

// Config returns cfg with the race's store, which yields at each step to vary the order.
func (r *Race) Config(cfg Config) Config {
	r.AfterRead(func(context.Context) error {
		dawdle()
		return nil
	})
	cfg.Write = func(ctx context.Context, writes []cache.Write[int, int]) error {
		dawdle()
		*ctx.Value(versionKey{}).(*int) = r.commit(writes[0].Key, writes[0].Value)
		dawdle()
		return nil
	}
	cfg.TTL, cfg.AbsentTTL, cfg.LoadTimeout = time.Hour, time.Hour, 2*time.Minute // Expiry must not hide a stale entry.
	cfg.MaxAbsent = 1e9
	return cfg
}

type versionKey struct{}

func dawdle() {
	for range rand.N(4) {
		runtime.Gosched()
	}
}

func (r *Race) record(began int64, e event) {
	ended := r.clock.Add(1)
	r.mu.Lock()
	defer r.mu.Unlock()
	r.history = append(r.history, porcupine.Operation{Input: e, Call: began, Return: ended})
}

func (r *Race) commit(key, value int) (version int) {
	began := r.clock.Add(1)
	r.mu.Lock()
	r.Put(key, value)
	r.versions[key] = append(r.versions[key], value)
	version = len(r.versions[key]) - 1
	r.mu.Unlock()
	r.record(began, event{kind: commit, key: key, version: version})
	return version
}

// Run runs rounds on instances that were made with [Race.Config].
func (r *Race) Run(t *testing.T, rounds int, instances ...Instance) {
	t.Helper()
	for round := 0; round < rounds && !t.Failed(); round++ {
		r.history = r.history[:0]
		for key := range raceKeys {
			r.versions[key] = []int{r.rows[key]}
		}
		var workers sync.WaitGroup
		for w := range raceWorkers {
			random := rand.New(rand.NewPCG(uint64(round), uint64(w)))
			workers.Go(func() {
				for range RoundSize / raceWorkers {
					r.act(t, random, w%len(instances), instances[w%len(instances)])
				}
			})
		}
		workers.Wait()
		if !porcupine.CheckOperations(r.model(), r.history) {
			t.Fatalf("round %d breaks the model\nversions: %v\nhistory: %+v", round, r.versions, r.history)
		}
		r.checkAtRest(t, instances)
	}
}

func (r *Race) act(t *testing.T, random *rand.Rand, n int, c Instance) {
	e, began := event{key: random.IntN(raceKeys), instance: n}, r.clock.Add(1)
	action := random.IntN(100)
	if action < 70 {
		e.kind = read
		if action < 20 && c.Sync != nil && c.Sync(e.key) == nil {
			e.kind = syncedRead
		}
		if action%4 == 0 {
			values, err := c.GetMany(t.Context(), []int{(e.key + 1) % raceKeys, e.key})
			e.value = values[e.key]
			if err != nil {
				t.Error(err)
			}
		} else {
			e.value = Read(t, c.Cache, e.key)
		}
		r.record(began, e)
		return
	}

	var err error
	ctx, value := context.WithValue(t.Context(), versionKey{}, &e.version), int(r.values.Add(1))
	switch {
	case action < 82:
		err = c.Set(ctx, e.key, value)
	case action < 85:
		err = c.Delete(ctx, e.key)
	case action < 99 || random.IntN(4) > 0:
		e.version = r.commit(e.key, value)
		dawdle()
		err = c.Invalidate(ctx, e.key)
	default:
		e.version = r.commit(e.key, value)
		err = c.InvalidateAll(ctx)
	}
	e.kind = write
	if r.Faults && errors.Is(err, cache.ErrNotShared) {
		e.kind = unsharedWrite
	} else if err != nil {
		t.Error(err)
	}
	r.record(began, e)
}

// checkAtRest waits for every instance to have told and heard everything.
func (r *Race) checkAtRest(t *testing.T, instances []Instance) {
	t.Helper()
	for range 2 { // One that has just told the others may come after them.
		for _, c := range instances {
			for key := 0; key < raceKeys && c.Sync != nil; key++ {
				testenv.Eventually(t, "the instance has caught up", func() bool { return c.Sync(key) == nil })
			}
		}
	}
	for _, c := range instances {
		for key := range raceKeys {
			Expect(t, c.Cache, key, r.rows[key])
		}
	}
}
