package behind_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/anishathalye/porcupine"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/cache"
	"github.com/weirflow/weir/cache/behind"
	. "github.com/weirflow/weir/internal/testenv"
)

var seeds = flag.Int("seeds", 12, "how many random histories to try")

// An event is a write of a key, or a read. The empty value is absence.
type event struct {
	key, value string
	read       bool
}

// registers is the model: a map that never held what the database would not take.
var registers = porcupine.Model{
	Partition: func(history []porcupine.Operation) (parts [][]porcupine.Operation) {
		for _, key := range modelKeys {
			parts = append(parts, slices.DeleteFunc(slices.Clone(history), func(op porcupine.Operation) bool {
				e := op.Input.(event)
				return e.key != key || doomed(e.value)
			}))
		}
		return parts
	},
	Init: func() any { return "" },
	Step: func(state, input, _ any) (bool, any) {
		e := input.(event)
		return !e.read || e.value == state, e.value
	},
}

var modelKeys = strings.Fields("a b c d e f")

func doomed(value string) bool {
	return strings.HasPrefix(value, "bad") || strings.HasPrefix(value, "stuck")
}

// A trial is clients of a cache that holds two values, over a database that is
// slow, fails and loses replies, through several crashes.
type trial struct {
	t     *testing.T
	db    *database
	clock atomic.Int64

	mu      sync.Mutex
	random  *rand.Rand
	history []porcupine.Operation
	mishaps map[write]int
}

func (tr *trial) intN(n int) int {
	tr.mu.Lock()
	defer tr.mu.Unlock()
	return tr.random.IntN(n)
}

func (tr *trial) dawdle() { time.Sleep(time.Duration(tr.intN(4)*tr.intN(40)) * time.Millisecond) }

func (tr *trial) record(do func() event) {
	called := tr.clock.Add(1)
	e := do()
	tr.mu.Lock()
	defer tr.mu.Unlock()
	tr.history = append(tr.history, porcupine.Operation{Input: e, Call: called, Return: tr.clock.Add(1)})
}

// open returns a cache that stops reaching the database once crashed is set.
func (tr *trial) open(dir string, maxBytes int, crashed *atomic.Bool) *behind.Cache[string, string] {
	return Must(behind.OpenCache(config{
		Dir: dir, Codec: cache.JSON[string]{}, MaxBytes: maxBytes, MaxBatch: 1 + tr.intN(4), GiveUpAfter: time.Second,
		Linger: time.Duration(tr.intN(100)) * time.Millisecond,
		Load: func(ctx context.Context, keys []string) (map[string]string, error) {
			tr.dawdle()
			defer tr.dawdle()
			return tr.db.load(ctx, keys)
		},
		Write: func(ctx context.Context, writes []write) error {
			tr.dawdle()
			if crashed.Load() || tr.intN(10) == 0 {
				return tr.mishap(writes, errDown)
			}
			tr.checkForward(writes)
			err := tr.db.write(ctx, writes)
			tr.dawdle()
			if tr.intN(10) == 0 {
				return tr.mishap(writes, errors.New("the reply was lost"))
			}
			return err
		},
	}, cache.Config[string, string]{MaxSize: 2, MaxAbsent: 2}))
}

// mishap lets a write fail alone four times, which is one too few to be given up on.
func (tr *trial) mishap(writes []write, err error) error {
	tr.mu.Lock()
	defer tr.mu.Unlock()
	if len(writes) == 1 {
		if tr.mishaps[writes[0]]++; tr.mishaps[writes[0]] > 4 {
			return weir.Busy(0, err)
		}
	}
	return err
}

// checkForward fails if the database is given a value from before the one that it has.
func (tr *trial) checkForward(writes []write) {
	rows := tr.db.contents()
	tr.mu.Lock()
	defer tr.mu.Unlock()
	for _, w := range writes {
		given, held := tr.writeOf(w.Key, w.Value), tr.writeOf(w.Key, rows[w.Key])
		if given != nil && held != nil && given.Return < held.Call && !doomed(w.Value) {
			tr.t.Errorf("%s went back from %s to %s", w.Key, rows[w.Key], w.Value)
		}
	}
}

func (tr *trial) writeOf(key, value string) *porcupine.Operation {
	for i, op := range tr.history {
		if value != "" && op.Input == (event{key: key, value: value}) {
			return &tr.history[i]
		}
	}
	return nil
}

func (tr *trial) act(c *behind.Cache[string, string]) event {
	e := event{key: modelKeys[tr.intN(len(modelKeys))], value: fmt.Sprint(tr.clock.Add(1))}
	var err error
	switch n := tr.intN(40); {
	case n < 20:
		if e.value, err = c.Get(tr.t.Context(), e.key); errors.Is(err, cache.ErrNotFound) {
			err = nil
		}
		e.read = true
	case n < 24:
		e.value, err = "", c.Delete(tr.t.Context(), e.key)
	default:
		e.value = map[int]string{24: "bad", 25: "bad", 26: "stuck"}[n] + e.value
		err = c.Set(tr.t.Context(), e.key, e.value)
	}
	if err != nil {
		tr.t.Error(err)
	}
	return e
}

func TestRandomHistories(t *testing.T) {
	for seed := range uint64(*seeds) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			t.Parallel()
			tr := &trial{db: newDatabase(), random: rand.New(rand.NewPCG(seed, 0)), mishaps: map[write]int{}}
			synctest.Test(t, tr.run)
			Equal(t, "linearizable", porcupine.CheckOperations(registers, tr.history), true)
		})
	}
}

func (tr *trial) run(t *testing.T) {
	tr.t = t
	dir, maxBytes := t.TempDir(), 8<<(10+2*tr.intN(2))
	for range 4 {
		var crashed atomic.Bool
		c := tr.open(dir, maxBytes, &crashed)
		var clients sync.WaitGroup
		for range 4 {
			clients.Go(func() {
				for range 10 + tr.intN(30) {
					tr.dawdle()
					tr.record(func() event { return tr.act(c) })
				}
			})
		}
		clients.Wait()
		tr.dawdle()
		dir = image(t, dir)
		crashed.Store(true)
		Equal(t, "Close", c.Close(), nil)
	}

	c := tr.open(dir, maxBytes, new(atomic.Bool))
	defer c.Close()
	for c.Store.Stats().Unflushed.Count > 0 {
		put(t, c.Store, "other=1") // A stuck key is given up on only while others succeed.
		time.Sleep(10 * time.Second)
	}
	for _, key := range modelKeys {
		tr.record(func() event { return event{key: key, value: tr.db.contents()[key], read: true} })
	}
	tr.checkNoneVanished(rejections(t, c.Store))
}

// checkNoneVanished fails unless each doomed write was rejected or superseded.
func (tr *trial) checkNoneVanished(rejected []string) {
	for _, op := range tr.history {
		e := op.Input.(event)
		supersedes := func(later porcupine.Operation) bool {
			l := later.Input.(event)
			return l.key == e.key && !l.read && !doomed(l.value) && later.Return > op.Call
		}
		if !e.read && doomed(e.value) && !slices.Contains(rejected, e.key+"="+e.value) && !slices.ContainsFunc(tr.history, supersedes) {
			tr.t.Errorf("%s=%s vanished", e.key, e.value)
		}
	}
}
