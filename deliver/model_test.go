package deliver_test

import (
	"context"
	"flag"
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

var seeds = flag.Uint64("seeds", 24, "how many random histories to try")

const modelMessages = 400

// A moodySink has keys that fail or hang, outages, migrations, lost replies and
// bad messages, and holds what it is sent against what the config promises.
type moodySink struct {
	t    *testing.T
	cfg  deliver.Config
	dead *letters
	keys []int // of each offset
	// A run of bad messages, besides the scattered ones.
	badFrom, badTo uint64

	mu                    sync.Mutex
	rng                   *rand.Rand
	stuck                 map[int]bool
	down, migrating, calm bool
	migrated, replayed    bool
	applied               map[uint64]int
	active                map[int]bool
	overtook              [][2]uint64
}

func (s *moodySink) isBad(offset uint64) bool {
	return offset%97 == 13 || offset >= s.badFrom && offset < s.badTo
}

func isDuplicate(offset uint64) bool { return offset%5 == 2 }

func (s *moodySink) Write(ctx context.Context, msgs []weir.Message) error {
	keys, latency := s.begin(msgs)
	select {
	case <-time.After(latency):
	case <-ctx.Done():
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	stuck, mood := false, s.rng.IntN(20)
	for key := range keys {
		stuck, s.active[key] = stuck || s.stuck[key], false
	}
	switch {
	case ctx.Err() != nil:
		return ctx.Err()
	case s.down:
		return errServer
	case s.migrating:
		return weir.Reject(nil)
	case stuck:
		return errServer
	case mood == 0 && !s.calm:
		return weir.Busy(30*time.Millisecond, nil)
	case mood == 2 && len(msgs) > 10:
		return weir.ErrTooLarge
	case mood%2 == 0 && slices.ContainsFunc(msgs, func(m weir.Message) bool { return s.isBad(m.Offset) }):
		return weir.Reject(nil)
	}
	outcomes := make(weir.Outcomes, len(msgs))
	for i, m := range msgs {
		switch {
		case s.isBad(m.Offset):
			outcomes[i] = weir.Reject(nil)
		case isDuplicate(m.Offset):
			outcomes[i] = weir.ErrDuplicate
			s.applied[m.Offset]++
		default:
			s.apply(m)
		}
	}
	if mood == 1 && !s.calm {
		return errServer // The reply is lost.
	}
	return outcomes
}

func (s *moodySink) begin(msgs []weir.Message) (keys map[int]bool, latency time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	keys, latency = map[int]bool{}, time.Duration(1+s.rng.IntN(20))*time.Millisecond
	for _, m := range msgs {
		key := s.keys[m.Offset]
		if s.active[key] && !keys[key] {
			s.t.Errorf("key %d is in two writes at once", key)
		}
		s.active[key], keys[key] = true, true
		if s.stuck[key] && key%3 == 1 {
			latency = time.Hour
		}
	}
	return keys, latency
}

func (s *moodySink) apply(m weir.Message) {
	if s.applied[m.Offset]++; s.applied[m.Offset] > 1 && s.cfg.AtMostOnce && !s.replayed {
		s.t.Errorf("offset %d was applied twice", m.Offset)
	}
	if time.Since(m.Time) < s.cfg.Delay {
		s.t.Errorf("offset %d came early", m.Offset)
	}
	for before := range m.Offset {
		if s.keys[before] == s.keys[m.Offset] && s.applied[before] == 0 {
			s.overtook = append(s.overtook, [2]uint64{m.Offset, before})
		}
	}
}

func (s *moodySink) changeMood(rng *rand.Rand) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.down, s.migrating, s.stuck = !s.calm && rng.IntN(8) == 0, !s.calm && rng.IntN(12) == 0, map[int]bool{}
	s.migrated = s.migrated || s.migrating
	for i := rng.IntN([...]int{2, 5, 40}[s.cfg.Order]); i > 0 && !s.calm; i-- {
		s.stuck[s.keys[rng.IntN(modelMessages)]] = true
	}
}

// A history is one random life of a delivery.
type history struct {
	t    *testing.T
	rng  *rand.Rand
	log  *journal.Journal
	sink *moodySink
	cfg  deliver.Config
	// skips and crashes say whether it has those.
	skips, crashes bool
}

func pick[T any](rng *rand.Rand, choices ...T) T { return choices[rng.IntN(len(choices))] }

func newHistory(t *testing.T, seed uint64) *history {
	dir, rng, dead := t.TempDir(), rand.New(rand.NewPCG(seed, 0)), &letters{}
	cfg := deliver.Config{
		Order: deliver.Order(seed % 3), Window: weir.Size{Count: 60, Bytes: 100_000}, Timeout: time.Second, Grace: pick(rng, 1, 10*time.Millisecond),
		DeadLetters: dead, ParkDir: filepath.Join(dir, "parked"), ParkBytes: pick[int64](rng, 1000, 50_000, 1<<30),
		RejectRun: pick(rng, -1, 10), MaxAttempts: pick(rng, 0, 0, 0, 4), Rate: pick(rng, 0.0, 0, 200),
		Delay: pick(rng, 0, 0, 3*time.Second), AtMostOnce: rng.IntN(6) == 0,
	}
	cfg.HoldKeys = cfg.Order == deliver.ByKey && !cfg.AtMostOnce && rng.IntN(2) == 0
	if seed%2 == 1 {
		cfg.Pool, cfg.Reserve = must(deliver.NewPool(pick[int64](rng, 50_000, 150_000))), pick(rng, weir.Size{}, weir.Size{Count: 9, Bytes: 2000})
	}
	sink := &moodySink{t: t, cfg: cfg, dead: dead, rng: rand.New(rand.NewPCG(seed, 1)), applied: map[uint64]int{}, active: map[int]bool{}}
	sink.badFrom, sink.badTo = 150, pick[uint64](rng, 0, 180)
	h := &history{t: t, rng: rng, sink: sink, cfg: cfg, skips: rng.IntN(3) == 0, crashes: !cfg.AtMostOnce}

	h.log = must(journal.Open(filepath.Join(dir, "log"), journal.Config{}))
	t.Cleanup(func() { _ = h.log.Close() })
	msgs := make([]weir.Message, modelMessages)
	for i := range msgs {
		sink.keys = append(sink.keys, [...]int{0, i * i % 23, i}[cfg.Order])
		msgs[i] = weir.Message{Key: fmt.Append(nil, sink.keys[i]), EventID: "e", Body: make([]byte, rng.IntN(3000))}
	}
	must(h.log.Append(t.Context(), weir.BatchOf(msgs...)))
	return h
}

// A forgetfulSource loses its commits from some moment on, as in a crash.
type forgetfulSource struct {
	weir.Reader
	crashed chan struct{}
}

func (s forgetfulSource) Commit(ctx context.Context, progress weir.Progress) error {
	select {
	case <-s.crashed:
		<-ctx.Done() // No crash lets a delivery go on believing in a commit that was lost.
		return ctx.Err()
	default:
		return s.Reader.Commit(ctx, progress)
	}
}

// run is one start of the delivery, in which step is called until it returns false.
func (h *history) run(step func(*deliver.Delivery, forgetfulSource) bool) deliver.Stats {
	source := forgetfulSource{must(h.log.Reader("r")), make(chan struct{})}
	defer source.Close()
	d, stop := start(h.t, source, h.sink, h.cfg)
	for step(d, source) {
		stats := d.Stats()
		if held := stats.InFlight; !held.Within(weir.Size{Count: 60, Bytes: 103_100}) || min(held.Count, held.Bytes, stats.Parked.Count) < 0 {
			h.t.Errorf("%+v is in flight, and %+v parked", held, stats.Parked)
		}
	}
	equal(h.t, "Run's error", stop(), nil)
	return d.Stats()
}

func (h *history) misbehave(d *deliver.Delivery, source forgetfulSource) bool {
	h.sink.changeMood(h.rng)
	time.Sleep(time.Duration(h.rng.IntN(pick(h.rng, 100, 3000))) * time.Millisecond)
	switch h.rng.IntN(12) {
	case 0:
		h.sink.mu.Lock()
		h.sink.replayed = true
		h.sink.mu.Unlock()
		position := h.log.Stats().Readers["r"].Position
		equal(h.t, "replay's error", source.SeekOffset(h.t.Context(), 0, position-min(position, h.rng.Uint64N(100))), nil)
	case 1, 2:
		if h.skips {
			_, _ = d.Skip() // Nothing may be blocking.
		}
	case 3:
		if h.crashes {
			close(source.crashed)
			time.Sleep(200 * time.Millisecond)
		}
		return false
	case 4:
		return false
	}
	return true
}

// settle runs against a calm sink, with an operator who releases keys and ends doubt.
func (h *history) settle() deliver.Stats {
	h.sink.calm = true
	h.sink.changeMood(h.rng)
	rounds := 0
	return h.run(func(d *deliver.Delivery, _ forgetfulSource) bool {
		time.Sleep(10 * time.Second)
		stats := d.Stats()
		if stats.HeldKeys > 0 {
			h.checkHeld()
			d.Release(d.Held()...)
		} else if stats.Blocker != nil && weir.IsRejected(stats.Blocker.Cause) {
			_, _ = d.Skip()
		}
		idle := stats.State == deliver.OK && stats.InFlight.Count+stats.Parked.Count == 0 && h.log.Stats().Readers["r"].Backlog == 0
		if idle && h.cfg.Pool != nil {
			// This one's first fetch needs the whole pool.
			count, _ := stalled(h.t, backlog(1), deliver.Config{Pool: h.cfg.Pool})
			equal(h.t, "the pool has been repaid", count, 1)
		}
		rounds++
		return rounds < 100 && !idle
	})
}

// checkHeld is for before the first release: until then nothing may pass a dead letter.
func (h *history) checkHeld() {
	h.sink.mu.Lock()
	defer h.sink.mu.Unlock()
	if h.sink.cfg.HoldKeys && len(h.sink.overtook) > 0 {
		h.t.Errorf("a key was not held: %v", h.sink.overtook[0])
	}
	h.sink.cfg.HoldKeys = false
}

func TestRandomFaultsAndRestartsLoseAndReorderNothing(t *testing.T) {
	for seed := range *seeds {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			synctest.Test(t, func(t *testing.T) {
				h := newHistory(t, seed)
				for range 3 {
					h.run(h.misbehave)
				}
				stats, s := h.settle(), h.sink
				equal(t, fmt.Sprintf("state, window and parked, with %v and %+v", stats.Cause, h.cfg), fmt.Sprint(stats.State, stats.InFlight, stats.Parked), "ok{0 0} {0 0}")
				equal(t, "position", h.log.Stats().Readers["r"].Position, modelMessages)
				equal(t, "parked on disk", must(deliver.ReadParked(h.cfg.ParkDir)).Parked.Count, 0)

				buried := s.dead.offsets()
				mayBuryGood := s.migrated || h.skips || h.cfg.MaxAttempts > 0 || h.cfg.AtMostOnce
				for offset := range uint64(modelMessages) {
					if dead := slices.Contains(buried, offset); !dead && s.applied[offset] == 0 || dead && !s.isBad(offset) && !mayBuryGood {
						t.Fatalf("offset %d: buried %v, applied %d times", offset, dead, s.applied[offset])
					}
				}
				// A message that was given up on may have been a duplicate another time.
				var least, most uint64
				for offset := range uint64(modelMessages) {
					if isDuplicate(offset) && !s.isBad(offset) {
						most++
						if !slices.Contains(buried, offset) && (!h.cfg.AtMostOnce || !s.replayed) {
							least++
						}
					}
				}
				if got := h.log.Stats().Readers["r"].Duplicates + stats.ParkedDuplicates; got < least || got > most {
					t.Fatalf("%d duplicates were counted, not %d to %d", got, least, most)
				}
				for _, pair := range s.overtook {
					if !slices.Contains(buried, pair[1]) {
						t.Fatalf("offset %d overtook %d", pair[0], pair[1])
					}
				}
			})
		})
	}
}
