package relay

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"iter"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/deliver"
	"github.com/weirflow/weir/internal/alert"
	"github.com/weirflow/weir/internal/api"
	"github.com/weirflow/weir/internal/config"
	"github.com/weirflow/weir/internal/disk"
	"github.com/weirflow/weir/internal/ingest"
	"github.com/weirflow/weir/journal"
	"github.com/weirflow/weir/limit"
	"github.com/weirflow/weir/metrics"
	"github.com/weirflow/weir/queue"
	"github.com/weirflow/weir/wire"
)

// A localBuffer is journals in a stream's directory.
type localBuffer struct {
	*journal.Journal
	dir       string
	priority  limit.Priority
	drops     bool                  // when it is full
	identify  func(*weir.Message)   // nil if the stream has neither key nor id
	dead      map[string]*localDead // by sink; filled as the stream opens
	oversized sync.Mutex            // guards the directory of rejected events that are too large
}

func openLocal(dir string, cfg config.Stream) (*localBuffer, error) {
	// The directory of streams is there, and this one may not be yet.
	space, err := disk.OS.Space(filepath.Dir(dir))
	if err != nil {
		return nil, err
	}
	cfg.Buffer.Reserve = ingest.Reserve(space, cfg.Priority)
	j, err := journal.Open(filepath.Join(dir, "journal"), cfg.Buffer)
	b := &localBuffer{Journal: j, dir: dir, priority: cfg.Priority, drops: cfg.Buffer.Overflow != queue.Block, dead: map[string]*localDead{}}
	if cfg.Key != "" || cfg.ID != "" {
		b.identify = namingOf(cfg).apply
	}
	return b, err
}

func (b *localBuffer) Close() error {
	err := b.Journal.Close()
	for _, store := range b.dead {
		err = errors.Join(err, store.close())
	}
	return err
}

// hasRoom goes by the backlog, since after a restart nothing has yet found the journal full.
func (b *localBuffer) hasRoom() bool {
	stats := b.Stats()
	return b.drops || stats.BacklogBytes <= stats.Capacity/4*3
}

// suit names events on their way out, which costs intake nothing, and lets a corrected path apply to the backlog.
func (b *localBuffer) suit(d *deliver.Config) {
	d.ParkDir, d.ParkBytes = parkDir(b.dir, d.Name), min(b.Stats().MaxBytes, 1<<30)
	d.Identify = b.identify
}

func (b *localBuffer) knownSinks() ([]string, error) {
	names, err := disk.OS.List(filepath.Join(b.dir, "sinks"))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	names = slices.AppendSeq(names, maps.Keys(b.Stats().Readers))
	return slices.DeleteFunc(names, func(name string) bool { return api.CheckName("sink", name) != nil }), nil
}

func (b *localBuffer) reviewFormerSinks(s *stream, log *slog.Logger) (err error) {
	for name, reader := range b.Stats().Readers {
		k := s.sinks[name]
		if k == nil || k.delivery != nil {
			continue
		}
		if k.leftParked, err = deliver.ReadParked(parkDir(b.dir, k.name)); err != nil {
			return err
		}
		if backlog := reader.Backlog + uint64(k.leftParked.Parked.Count); backlog > 0 {
			log.Warn("sink is "+formerSinkAdvice(s.name, name), "stream", s.name, "sink", name, "backlog", backlog)
			continue
		}
		log.Info("forgetting a sink that left the config with no backlog", "stream", s.name, "sink", name)
		if err := b.Forget(name); err != nil {
			return err
		}
	}
	return nil
}

func formerSinkAdvice(stream, sink string) string {
	return "no longer in the config, and its backlog is kept: put it back, or run: weir sink forget " + stream + " " + sink
}

// checkNothingLeft refuses a stream that would leave events behind in dir.
func checkNothingLeft(dir string, cfg config.Stream) (err error) {
	if _, err := os.Stat(filepath.Join(dir, "journal")); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	b, err := openLocal(dir, cfg)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, b.Close()) }()
	names, err := b.knownSinks()
	slices.Sort(names)
	var left uint64
	for _, name := range append(slices.Compact(names), "") {
		_, deadErr := b.deadLetters(name)
		parked, parkedErr := deliver.ReadParked(parkDir(dir, name))
		left += b.Stats().Readers[name].Backlog + b.dead[name].stats().held + uint64(parked.Parked.Count)
		err = errors.Join(err, deadErr, parkedErr)
	}
	if err == nil && left > 0 {
		err = fmt.Errorf("its local buffer still has %s undelivered or dead: go back to that buffer, and see docs/scaling.md", counted(left, "event"))
	}
	return err
}

func (b *localBuffer) forget(_ context.Context, sink string) error {
	return errors.Join(os.RemoveAll(parkDir(b.dir, sink)), b.Forget(sink))
}

func (b *localBuffer) offsetOf(p position) (uint64, error) {
	if p.time.IsZero() {
		return p.offset, nil
	}
	return b.OffsetAt(p.time)
}

func (b *localBuffer) events(ctx context.Context, from position, caughtUp func() error) iter.Seq2[weir.Message, error] {
	return func(yield func(weir.Message, error) bool) {
		next, err := b.offsetOf(from)
		for err == nil {
			end := b.Stats().Next
			for m, err := range b.Messages(next) {
				if !yield(m, err) || err != nil {
					return
				}
				next = m.Offset + 1
			}
			next = max(next, end)
			if caughtUp == nil {
				return
			}
			if err = caughtUp(); err == nil {
				err = b.Wait(ctx, next)
			}
		}
		yield(weir.Message{}, err)
	}
}

func (b *localBuffer) subscribe(ctx context.Context, from uint64) iter.Seq2[weir.Message, error] {
	return wire.Follow(ctx, b.Journal, from)
}

func (b *localBuffer) replay(ctx context.Context, k *sink, to position) (api.Done, error) {
	asked, err := b.offsetOf(to)
	if err != nil {
		return api.Done{}, err
	}
	stats := b.Stats()
	from, position := max(asked, stats.First), stats.Readers[k.name].Position
	var expired string
	if asked < stats.First {
		expired = fmt.Sprintf("; those before offset %d are no longer retained", stats.First)
	}
	if from >= position {
		return done(0, "nothing to replay to %s, which is at offset %d%s", k.name, position, expired), nil
	}
	return done(position-from, "replaying %s to %s from offset %d%s", counted(position-from, "event"), k.name, from, expired),
		k.reader.SeekOffset(ctx, 0, from)
}

func (b *localBuffer) passLoss(ctx context.Context, k *sink, cause error) (api.Done, bool, error) {
	damage, ok := errors.AsType[*journal.DamageError](cause)
	if !ok || damage.From != b.Stats().Readers[k.name].Position || damage.To <= damage.From {
		return api.Done{}, false, nil
	}
	return done(damage.To-damage.From, "%s has passed over the damaged events at offsets %d to %d", k.name, damage.From, damage.To-1),
		true, k.reader.SeekOffset(ctx, 0, damage.To)
}

func (b *localBuffer) account(sinks map[string]*sink, deliveries map[string]deliver.Stats) api.StreamStatus {
	stats, rejected := b.Stats(), b.dead[""].stats()
	status := api.StreamStatus{
		Accepted: stats.Next + stats.Dropped, Dropped: stats.Dropped, Rejected: rejected.ever, Dead: rejected.held,
		BufferBytes: stats.Size, BufferMaxBytes: stats.MaxBytes, BacklogBytes: stats.BacklogBytes, Blocked: errorText(stats.Blocked),
		Sinks: map[string]api.SinkStatus{},
	}
	for name := range sinks {
		dead := b.dead[name].stats()
		status.Dead += dead.held
		// One that has been forgotten has only its dead letters.
		if reader, known := stats.Readers[name]; known {
			status.Dropped = max(status.Dropped, stats.Dropped+reader.Dropped)
			reader.Dropped += stats.Dropped
			status.Sinks[name] = accountFor(reader, dead, deliveries[name])
		}
	}
	return status
}

func (b *localBuffer) reading() alert.Reading {
	stats := b.Stats()
	return alert.Reading{Held: stats.Pressure.Events, BacklogBytes: stats.BacklogBytes, Capacity: stats.Capacity, BodyBytes: &stats.BodyBytes}
}

func (b *localBuffer) record(m metrics.Recorder) {
	stats := b.Stats()
	stats.Readers = nil // Each sink records its own backlog, with what it has parked.
	metrics.Journal(m, stats)
}

// accountFor takes what a reader has done and is nowhere else to be delivered. A
// message is stored elsewhere a moment before the reader passes it, hence the caps.
func accountFor(reader journal.ReaderStats, dead deadStats, delivery deliver.Stats) api.SinkStatus {
	out := api.SinkStatus{Delivered: reader.Done, Skipped: reader.Skipped, Replayed: reader.Replayed}
	take := func(n uint64) uint64 {
		n = min(n, out.Delivered)
		out.Delivered -= n
		return n
	}
	out.Parked, out.Dead, out.Duplicate = take(uint64(delivery.Parked.Count)), take(dead.held), take(reader.Duplicates+delivery.ParkedDuplicates+dead.duplicates)
	out.Dropped, out.Backlog = reader.Dropped+take(dead.purged), reader.Backlog+out.Parked
	out.Skipped += take(delivery.ParkedLost)
	return out
}
