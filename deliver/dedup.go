package deliver

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/cespare/xxhash/v2"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/journal"
	"github.com/weirflow/weir/queue"
)

// DedupConfig describes a [Dedup].
type DedupConfig struct {
	// Dir is where it keeps the ids, and is required. It belongs to one Dedup.
	Dir string
	// Window is how many of the latest ids it is sure to remember. Each takes up to
	// 80 bytes of memory and 100 of disk. The default is 100,000.
	Window int
}

// A sighting is a digest of an event id, and then one of the message that had it.
// The journal holds a record for each write: a version byte, and its sightings.
const (
	eventDigestSize = 16
	sightingSize    = eventDigestSize + 8
	sightingVersion = 1
)

type eventDigest [eventDigestSize]byte

// A Dedup is a sink that keeps a repeated [weir.Message.EventID] from a sink that
// cannot tell for itself. The same message, retried or replayed, does pass again.
//
// An id is recorded only after its write succeeds, so no message is lost, and a write
// succeeds only once its ids are recorded, so no id is.
type Dedup struct {
	sink    weir.Sink
	log     *journal.Journal
	window  int
	failing atomic.Bool // the last append to log did

	mu               sync.Mutex
	current, earlier map[eventDigest]uint64
	writing          map[eventDigest]*claim
}

// OpenDedup returns a sink in front of another. The caller closes it.
func OpenDedup(sink weir.Sink, cfg DedupConfig) (*Dedup, error) {
	if cfg.Window = cmp.Or(cfg.Window, 100_000); cfg.Dir == "" || cfg.Window < 0 {
		return nil, errors.New("deliver: a Dedup needs a Dir, and a Window that is not negative")
	}
	// Room for the window even if each id has a write, and so a frame, to itself.
	log, err := journal.Open(cfg.Dir, journal.Config{MaxBytes: max(100*int64(cfg.Window), 10<<20), Overflow: queue.DropOldest, Reserve: -1})
	if err != nil {
		return nil, err
	}
	d := &Dedup{
		sink: sink, log: log, window: cfg.Window,
		current: map[eventDigest]uint64{}, earlier: map[eventDigest]uint64{}, writing: map[eventDigest]*claim{},
	}
	for m, err := range log.Messages(0) {
		if err == nil && (len(m.Body)%sightingSize != 1 || m.Body[0] != sightingVersion) {
			err = fmt.Errorf("event ids in %s: %w", cfg.Dir, errBadRecord)
		}
		if err != nil {
			return nil, errors.Join(err, log.Close())
		}
		d.remember(m.Body[1:])
	}
	return d, nil
}

// Close closes the directory, and not the sink.
func (d *Dedup) Close() error { return d.log.Close() }

func (d *Dedup) remember(sightings []byte) {
	for s := range slices.Chunk(sightings, sightingSize) {
		if len(d.current) == d.window {
			d.current, d.earlier = d.earlier, d.current
			clear(d.current)
		}
		d.current[eventDigest(s)] = binary.LittleEndian.Uint64(s[eventDigestSize:])
	}
}

// record has time of its own, since a sink that has used up the write's may still have
// taken messages, which would all be written again.
func (d *Dedup) record(ctx context.Context, sightings []byte) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), slowWrite)
	defer cancel()
	_, err := d.log.Append(ctx, weir.BatchOf(weir.Message{Body: sightings}))
	d.failing.Store(err != nil)
	if err != nil {
		return fmt.Errorf("record event ids: %w", err)
	}
	return nil
}

// A screening is a batch sorted into what to write and what not to.
type screening struct {
	outcomes weir.Outcomes
	fresh    []weir.Message
	indexes  []int // of fresh in the batch
	claims   []claim
	done     chan struct{}
	// twins maps a repeat to the place in fresh of its original in the same batch.
	twins map[int]int
}

// A claim is a write's hold on an id, for the message at a place in its fresh ones.
type claim struct {
	id    eventDigest
	place int
	by    *screening
}

// Write writes the messages whose event ids are new.
func (d *Dedup) Write(ctx context.Context, msgs []weir.Message) error {
	if d.failing.Load() {
		// Each retry would be one more repeat at the sink.
		if err := d.record(ctx, []byte{sightingVersion}); err != nil {
			return err
		}
	}
	s, other := d.screen(msgs)
	for ; other != nil; s, other = d.screen(msgs) {
		select {
		case <-other:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	sightings := append(make([]byte, 0, 1+len(s.claims)*sightingSize), sightingVersion)
	defer func() {
		d.mu.Lock()
		defer d.mu.Unlock()
		d.remember(sightings[1:])
		d.release(s)
		close(s.done)
	}()

	var results weir.Outcomes
	if len(s.fresh) > 0 {
		err := d.sink.Write(ctx, s.fresh)
		results, _ = errors.AsType[weir.Outcomes](err)
		switch {
		case err == nil:
			results = make(weir.Outcomes, len(s.fresh))
		case len(results) == len(s.fresh):
		case len(s.fresh) == 1 && weir.IsRejected(err):
			results = weir.Outcomes{err}
		default:
			return err
		}
	}
	for i, result := range results {
		s.outcomes[s.indexes[i]] = result
	}
	for repeat, original := range s.twins {
		if results[original] != nil {
			s.outcomes[repeat] = weir.ErrNotTried
		}
	}
	for _, c := range s.claims {
		if results[c.place] == nil {
			sightings = binary.LittleEndian.AppendUint64(append(sightings, c.id[:]...), messageDigest(&s.fresh[c.place]))
		}
	}
	if len(sightings) > 1 {
		// If the messages were committed without this, a restart would forget their ids.
		if err := d.record(ctx, sightings); err != nil {
			return err
		}
	}
	return s.outcomes.Err()
}

// screen claims the batch's new ids, or returns a write to wait for that has one.
func (d *Dedup) screen(msgs []weir.Message) (s *screening, other <-chan struct{}) {
	n := len(msgs)
	s = &screening{
		outcomes: make(weir.Outcomes, n), fresh: msgs, indexes: make([]int, 0, n), claims: make([]claim, 0, n),
		twins: map[int]int{}, done: make(chan struct{}),
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	for i := range msgs {
		if m := &msgs[i]; m.EventID != "" {
			sum := sha256.Sum256([]byte(m.EventID))
			id := eventDigest(sum[:])
			original := d.writing[id]
			if original != nil && original.by != s {
				d.release(s)
				return nil, original.by.done
			}
			if original != nil {
				s.twins[i] = original.place
			}
			if original != nil || d.isRepeat(id, m) {
				s.outcomes[i] = weir.ErrDuplicate
				continue
			}
			s.claims = append(s.claims, claim{id, len(s.indexes), s})
			d.writing[id] = &s.claims[len(s.claims)-1]
		}
		s.indexes = append(s.indexes, i)
	}
	if len(s.indexes) < n {
		s.fresh = make([]weir.Message, len(s.indexes))
		for place, i := range s.indexes {
			s.fresh[place] = msgs[i]
		}
	}
	return s, nil
}

// isRepeat reports whether another message has had the id. Like release, it needs mu.
func (d *Dedup) isRepeat(id eventDigest, m *weir.Message) bool {
	owner, seen := d.current[id]
	if !seen {
		owner, seen = d.earlier[id]
	}
	return seen && (owner != messageDigest(m) || m.ID == weir.ID{})
}

func (d *Dedup) release(s *screening) {
	for _, c := range s.claims {
		delete(d.writing, c.id)
	}
}

func messageDigest(m *weir.Message) uint64 { return xxhash.Sum64(m.ID.AppendTo(make([]byte, 0, 64))) }
