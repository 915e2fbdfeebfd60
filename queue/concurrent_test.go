package queue_test

import (
	"context"
	"errors"
	"math/rand/v2"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/anishathalye/porcupine"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/queue"
)

type verb int

const (
	put verb = iota
	tryPut
	take
	tryTake
	closeQueue
)

type call struct {
	verb verb
	item item
}

type answer struct {
	item item
	err  error
}

func (c call) on(ctx context.Context, q *queue.Queue[item]) (a answer) {
	switch c.verb {
	case put:
		a.err = q.Put(ctx, c.item)
	case tryPut:
		a.err = q.TryPut(c.item)
	case take:
		a.item, a.err = q.Take(ctx)
	case tryTake:
		a.item, a.err = q.TryTake()
	case closeQueue:
		q.Close()
	}
	return a
}

// step reports whether the model could have given that answer.
func (m model) step(c call, a answer) (bool, model) {
	switch {
	case errors.Is(a.err, context.DeadlineExceeded):
		return true, m
	case c.verb == closeQueue:
		m.closed = true
		return true, m
	case c.verb == put || c.verb == tryPut:
		next, _, err := m.put(c.item)
		return errors.Is(a.err, err), next
	}
	next, taken, err := m.take(queue.BatchLimit{Count: 1})
	return errors.Is(a.err, err) && (err != nil || taken[0] == a.item), next
}

// record has four clients make random calls. Those that wait are timed out
// whenever all four are waiting. Checking takes exponential time, so histories
// are short and many.
func record(t *testing.T, cfg queue.Config[item], seed uint64) (history []porcupine.Operation) {
	synctest.Test(t, func(t *testing.T) {
		var (
			q       = newQueue(t, cfg)
			ticks   atomic.Int64
			clients [4][]porcupine.Operation
			wg      sync.WaitGroup
		)
		for client := range clients {
			wg.Go(func() {
				rng := rand.New(rand.NewPCG(seed, uint64(client)))
				for i := range 6 {
					c := call{verb(rng.IntN(4)), item{id: client*100 + i, size: 1 + rng.IntN(4)}}
					if client == 0 && i == 4 {
						c.verb = closeQueue
					}
					ctx, cancel := context.WithTimeout(t.Context(), time.Duration(1+rng.IntN(3)))
					op := porcupine.Operation{ClientId: client, Input: c, Call: ticks.Add(1)}
					runtime.Gosched()
					op.Output = c.on(ctx, q)
					op.Return = ticks.Add(1)
					cancel()
					clients[client] = append(clients[client], op)
				}
			})
		}
		wg.Wait()
		history = slices.Concat(clients[:]...)
	})
	return history
}

// blur makes the items that nobody took alike, as far as cfg allows. The
// checker would otherwise try every order of them, and none makes a difference.
func blur(history []porcupine.Operation, cfg queue.Config[item]) {
	taken := make(map[item]bool)
	for _, op := range history {
		taken[op.Output.(answer).item] = true
	}
	for i, op := range history {
		if c := op.Input.(call); !taken[c.item] {
			c.item.id = -1
			if cfg.Size == nil {
				c.item.size = 0
			}
			history[i].Input = c
		}
	}
}

func TestLinearizable(t *testing.T) {
	for name, cfg := range map[string]queue.Config[item]{
		"block":       {Capacity: 2},
		"unbounded":   {Capacity: queue.Unbounded},
		"drop newest": {Capacity: 2, Overflow: queue.DropNewest},
		"drop oldest": {Capacity: 3, MaxBytes: 6, Size: itemSize, Overflow: queue.DropOldest},
		"sample":      {Capacity: 2, Overflow: queue.Sample, SampleEvery: 2},
	} {
		t.Run(name, func(t *testing.T) {
			spec := porcupine.Model{
				Init: func() any { return model{cfg: &cfg} },
				Step: func(state, in, out any) (bool, any) { return state.(model).step(in.(call), out.(answer)) },
				Equal: func(x, y any) bool {
					a, b := x.(model), y.(model)
					return a.closed == b.closed && a.overflows == b.overflows && slices.Equal(a.items, b.items)
				},
				Hash: func(state any) (sum uint64) { // Without it, each state is compared with all the others.
					for _, it := range state.(model).items {
						sum = sum*1009 + uint64(it.id)
					}
					return sum
				},
			}
			for seed := range uint64(300) {
				history := record(t, cfg, seed)
				blur(history, cfg)
				if !porcupine.CheckOperations(spec, history) {
					t.Fatalf("seed %d is not linearizable: %+v", seed, history)
				}
			}
		})
	}
}

// Batches, hand-offs and waits for bytes are not single steps, so they are held
// to this instead: whatever is cancelled when, each item that was put is taken
// exactly once, in its producer's order, and the bounds hold throughout.
func TestNothingIsLostOrDoubled(t *testing.T) {
	for name, cfg := range map[string]queue.Config[item]{
		"count":          {Capacity: 5},
		"bytes":          {Capacity: 5, MaxBytes: 6, Size: itemSize},
		"hand-off":       {Capacity: queue.Handoff},
		"sized hand-off": {Capacity: queue.Handoff, Size: itemSize},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var (
					q                    = newQueue(t, cfg)
					producing, consuming sync.WaitGroup
					times                [4 * perProducer]atomic.Int32
				)
				for i := range 4 {
					producing.Go(func() { produceAtRandom(t, q, i) })
					consuming.Go(func() {
						var last [4]int
						for _, it := range consumeAtRandom(t, q, cfg, i) {
							times[it.id].Add(1)
							if it.id < last[it.id/perProducer] {
								t.Errorf("item %d is out of order", it.id)
							}
							last[it.id/perProducer] = it.id
						}
					})
				}
				producing.Wait()
				q.Close()
				consuming.Wait()
				for id := range times {
					if n := times[id].Load(); n != 1 {
						t.Fatalf("item %d was taken %d times", id, n)
					}
				}
				if got, n := q.Stats(), uint64(len(times)); got != (queue.Stats{Put: n, Taken: n, Pressure: got.Pressure}) {
					t.Errorf("got %+v after %d items", got, n)
				}
			})
		})
	}
}

const perProducer = 2000

// shortly pauses and returns a deadline so coarse that it often coincides with
// another goroutine's call.
func shortly(t *testing.T, rng *rand.Rand) (context.Context, context.CancelFunc) {
	time.Sleep(time.Duration(rng.IntN(3)))
	return context.WithTimeout(t.Context(), time.Duration(1+rng.IntN(2)))
}

func produceAtRandom(t *testing.T, q *queue.Queue[item], producer int) {
	rng := rand.New(rand.NewPCG(1, uint64(producer)))
	items := make([]item, perProducer)
	for i := range items {
		items[i] = item{id: producer*perProducer + i, size: rng.IntN(7)}
	}
	for len(items) > 0 {
		ctx, cancel := shortly(t, rng)
		if rng.IntN(2) == 0 {
			n, _ := q.PutBatch(ctx, items[:min(len(items), rng.IntN(12))])
			items = items[n:]
		} else if q.Put(ctx, items[0]) == nil {
			items = items[1:]
		}
		cancel()
	}
}

func consumeAtRandom(t *testing.T, q *queue.Queue[item], cfg queue.Config[item], consumer int) (got []item) {
	rng := rand.New(rand.NewPCG(2, uint64(consumer)))
	for err := error(nil); !errors.Is(err, weir.ErrClosed); {
		ctx, cancel := shortly(t, rng)
		limit := queue.BatchLimit{Count: 1 + rng.IntN(8), Linger: time.Duration(rng.IntN(3))}
		if cfg.Size != nil {
			limit.Bytes = 8
		}
		var (
			batch []item
			one   item
		)
		if rng.IntN(2) == 0 {
			batch, err = q.TakeBatch(ctx, nil, limit)
		} else if one, err = q.Take(ctx); err == nil {
			batch = []item{one}
		}
		cancel()
		if len(batch) > limit.Count || limit.Bytes > 0 && bytesOf(batch) > limit.Bytes || (len(batch) == 0) == (err == nil) {
			t.Errorf("got %v, %v under %+v", batch, err, limit)
		}
		if s := q.Stats(); s.Len > max(0, cfg.Capacity) || s.Bytes > cfg.MaxBytes {
			t.Errorf("%+v is out of bounds", s)
		}
		got = append(got, batch...)
	}
	return got
}
