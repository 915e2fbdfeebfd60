package deliver_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/deliver"
	"github.com/weirflow/weir/journal"
)

// A moodySink has stuck keys, outages, lost replies and bad messages, and holds
// what it is sent against the order of each key.
type moodySink struct {
	t   *testing.T
	key func(offset uint64) int

	mu      sync.Mutex
	rng     *rand.Rand
	stuck   map[int]bool
	down    bool
	calm    bool
	applied map[uint64]bool
	active  map[int]bool
}

func isBad(offset uint64) bool { return offset%97 == 13 }

func (s *moodySink) Write(ctx context.Context, msgs []weir.Message) error {
	s.mu.Lock()
	keys := map[int]bool{}
	for _, m := range msgs {
		if key := s.key(m.Offset); s.active[key] && !keys[key] {
			s.t.Errorf("key %d is in two writes at once", key)
		} else {
			s.active[key], keys[key] = true, true
		}
	}
	latency, mood := time.Duration(1+s.rng.IntN(20))*time.Millisecond, s.rng.IntN(20)
	s.mu.Unlock()
	time.Sleep(latency)

	s.mu.Lock()
	defer s.mu.Unlock()
	stuck := false
	for key := range keys {
		stuck, s.active[key] = stuck || s.stuck[key], false
	}
	switch {
	case s.down, stuck, ctx.Err() != nil:
		return errServer
	case mood == 0 && !s.calm:
		return weir.Busy(30*time.Millisecond, nil)
	case mood%2 == 0 && slices.ContainsFunc(msgs, func(m weir.Message) bool { return isBad(m.Offset) }):
		return weir.Reject(nil)
	}
	outcomes := make(weir.Outcomes, len(msgs))
	for i, m := range msgs {
		if isBad(m.Offset) {
			outcomes[i] = weir.Reject(nil)
			continue
		}
		for before := m.Offset; before > 0 && m.Offset-before < 100; {
			if before--; s.key(before) == s.key(m.Offset) && !isBad(before) && !s.applied[before] {
				s.t.Errorf("offset %d overtook %d", m.Offset, before)
			}
		}
		s.applied[m.Offset] = true
	}
	if mood == 1 && !s.calm {
		return errServer // The reply is lost.
	}
	return outcomes
}

func TestRandomFaultsAndRestartsLoseAndReorderNothing(t *testing.T) {
	const total = 1500
	for seed := range uint64(18) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			synctest.Test(t, func(t *testing.T) {
				dir, rng, order := t.TempDir(), rand.New(rand.NewPCG(seed, 0)), deliver.Order(seed%3)
				dst := &moodySink{t: t, rng: rand.New(rand.NewPCG(seed, 1)), applied: map[uint64]bool{}, active: map[int]bool{}}
				dst.key = func(offset uint64) int { return [...]int{0, int(offset * offset % 23), int(offset)}[order] }
				log, dead := must(journal.Open(filepath.Join(dir, "log"), journal.Config{})), &letters{}
				defer log.Close()
				msgs := make([]weir.Message, total)
				for i := range msgs {
					msgs[i] = weir.Message{Key: fmt.Append(nil, dst.key(uint64(i))), Body: make([]byte, rng.IntN(3000))}
				}
				must(log.Append(t.Context(), weir.BatchOf(msgs...)))

				cfg := deliver.Config{
					Order: order, Window: weir.Size{Count: 90, Bytes: 150_000}, Grace: 10 * time.Millisecond,
					DeadLetters: dead, ParkDir: filepath.Join(dir, "parked"), ParkBytes: 200_000,
				}
				run := func(length time.Duration) deliver.Stats {
					reader := must(log.Reader("r"))
					defer reader.Close()
					d, stop := start(t, reader, dst, cfg)
					for range 4 {
						time.Sleep(length / 4)
						if held := d.Stats().InFlight; !held.Within(weir.Size{Count: 90, Bytes: 153_100}) {
							t.Errorf("%+v is in flight", held)
						}
						dst.mu.Lock()
						dst.down, dst.stuck = !dst.calm && rng.IntN(8) == 0, map[int]bool{}
						for i := 0; i < 30 && !dst.calm && order != deliver.InOrder; i += 1 + 9*int(deliver.AnyOrder-order) {
							dst.stuck[dst.key(rng.Uint64N(total))] = true
						}
						dst.mu.Unlock()
					}
					equal(t, "Run's error", stop(), nil)
					return d.Stats()
				}
				for range 6 {
					run(time.Duration(rng.IntN(6000)) * time.Millisecond)
				}
				dst.calm = true
				stats := run(2 * time.Minute)

				equal(t, "state, window and parked", fmt.Sprint(stats.State, stats.InFlight, stats.Parked), "ok{0 0} {0 0}")
				equal(t, "position", log.Stats().Readers["r"].Position, total)
				for offset := range uint64(total) {
					if buried := slices.Contains(dead.offsets(), offset); buried != isBad(offset) || buried == dst.applied[offset] {
						t.Fatalf("offset %d: buried %v, applied %v", offset, buried, dst.applied[offset])
					}
				}
			})
		})
	}
}
