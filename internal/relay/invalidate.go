package relay

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"
	"time"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/change"
	"github.com/weirflow/weir/connect/kafka"
	"github.com/weirflow/weir/internal/await"
	"github.com/weirflow/weir/internal/disk"
	"github.com/weirflow/weir/limit"
)

// An invalidator keeps the caches behind a Redis sink from trusting it too far. It
// resets them when changes have been lost on the way, and works out up to when the
// sink has had every commit.
type invalidator struct {
	stream *stream
	sink   *sink
	keys   map[string][]string // by table
	log    *slog.Logger

	caughtUp atomic.Pointer[time.Time]
}

// CaughtUp is that of the stream's feeds, as seen from behind its buffer.
func (v *invalidator) CaughtUp() (never time.Time) {
	if t := v.caughtUp.Load(); t != nil {
		return *t
	}
	return never
}

// lossesFormat begins with its version. It is only ever compared, so a file of another
// version, or a damaged one, costs a reset.
const lossesFormat = "1 %d\n"

// owed is in the file from when a loss is noticed until the reset, since the signs of
// some losses do not outlast the process.
const owed = "1 owed\n"

func (v *invalidator) run(ctx context.Context) error {
	madeUp := v.load()
	var goal *waterline
	for await.Sleep(ctx, 250*time.Millisecond) == nil {
		if goal == nil || goal.ends == nil {
			goal = v.waterline()
		}
		reached := v.hasReached(goal) // Before losses are counted, since a sink passes what it loses.
		losses, known := v.losses()
		if !known {
			continue
		}
		if now := fmt.Sprintf(lossesFormat, losses); now != madeUp {
			v.save(owed)
			if !v.reset(ctx) {
				break
			}
			madeUp = now
			v.save(now)
		}
		if reached {
			v.caughtUp.Store(&goal.fed)
			goal = v.waterline()
		}
	}
	return nil
}

// A waterline is where each partition ended once the buffer had every commit up to fed.
type waterline struct {
	fed  time.Time // zero if the stream has no feed, or one has yet to catch up
	ends map[int32]uint64
}

func (v *invalidator) feeds(yield func(change.Feed) bool) {
	for _, f := range v.stream.sources {
		if feed, ok := f.from.source.(change.Feed); ok && !yield(feed) {
			return
		}
	}
}

func (v *invalidator) waterline() *waterline {
	w, first := new(waterline), true
	for feed := range v.feeds {
		if fed := feed.CaughtUp(); first || fed.Before(w.fed) {
			w.fed, first = fed, false
		}
	}
	w.ends, _ = v.offsets()
	return w
}

func (v *invalidator) hasReached(w *waterline) bool {
	_, committed := v.offsets()
	for partition, end := range w.ends {
		if committed[partition] < end {
			return false
		}
	}
	return w.ends != nil && v.sink.delivery.Stats().Parked.Count == 0
}

// offsets returns where the buffer ends, and how far the sink has come on any relay. Both
// are nil until that is known.
func (v *invalidator) offsets() (ends, committed map[int32]uint64) {
	if local, ok := v.stream.buffer.(*localBuffer); ok {
		stats := local.Stats()
		reader := stats.Readers[v.sink.name]
		if reader.Backlog == 0 { // What a repair took from the end is never fetched.
			reader.Position = stats.Next
		}
		return map[int32]uint64{0: stats.Next}, map[int32]uint64{0: reader.Position}
	}
	shared := v.stream.buffer.(*sharedBuffer)
	return kafkaOffsets(shared.Stats(), shared.readers[v.sink.name].Stats().Partitions)
}

// kafkaOffsets needs both views: the group's is a little old, and the buffer's lacks
// what was appended before this process began.
func kafkaOffsets(buffer kafka.BufferStats, group []kafka.PartitionStats) (ends, committed map[int32]uint64) {
	if len(group) == 0 || len(group) < buffer.Partitions {
		return nil, nil
	}
	ends, committed = map[int32]uint64{}, map[int32]uint64{}
	for _, p := range group {
		ends[p.Partition], committed[p.Partition] = max(p.End, buffer.Ends[p.Partition]), p.Committed
		if p.Lag == 0 {
			committed[p.Partition] = max(p.Committed, p.End)
		}
	}
	return ends, committed
}

// losses returns a count that changes whenever an event may have failed to reach the sink,
// and that a later process would make too. Of what is rejected at intake, only a source's
// counts, since other senders are told.
func (v *invalidator) losses() (n uint64, known bool) {
	hasSources, delivery := len(v.stream.sources) > 0, v.sink.delivery.Stats()
	switch b := v.stream.buffer.(type) {
	case *localBuffer:
		// Only totals count: a letter that is retried must not make up for a new one.
		stats := b.Stats()
		reader := stats.Readers[v.sink.name]
		n, known = stats.Dropped+stats.Eras+reader.Dropped+reader.Skipped+delivery.ParkedLost+b.dead[v.sink.name].stats().ever, true
		if hasSources {
			n += b.dead[""].stats().ever
		}
	case *sharedBuffer:
		n, known = b.dead[v.sink.name].Ever()
		if hasSources {
			rejected, counted := b.dead[""].Ever()
			n, known = n+rejected, known && counted
		}
	}
	// Nothing counts what Kafka has removed, but a reader stops there until it is told to go on.
	if errors.Is(delivery.Cause, kafka.ErrPositionLost) {
		n++
	}
	for _, f := range v.stream.sources {
		if errors.Is(f.delivery.Stats().Cause, kafka.ErrPositionLost) {
			n++
		}
	}
	return n, known
}

// reset reports whether it succeeded before ctx ended. A try that fails late has emptied the
// caches all the same, so tries are spaced out.
func (v *invalidator) reset(ctx context.Context) bool {
	resets := v.resets()
	for ; resets == nil; resets = v.resets() {
		if await.Sleep(ctx, 250*time.Millisecond) != nil {
			return false
		}
	}
	backoff := limit.Backoff{Initial: 250 * time.Millisecond, Max: 10 * time.Second}
	for failures := 1; ; failures++ {
		err := v.sink.connector.Write(ctx, resets)
		if _, answered := errors.AsType[weir.Outcomes](err); err == nil || answered {
			v.log.Warn("reset the caches, since changes may have been lost", "stream", v.stream.name, "sink", v.sink.name, "error", errorText(err))
			return true
		}
		if failures == 1 && ctx.Err() == nil {
			v.log.Warn("changes may have been lost, and the caches cannot be reset yet", "stream", v.stream.name, "sink", v.sink.name, "error", errorText(err))
		}
		if backoff.Wait(ctx, failures, err) != nil {
			return false
		}
	}
}

// resets returns one for each table, or nil until the feeds know their tables' types.
// Without those, a reset would delete keys that no row could have.
func (v *invalidator) resets() (msgs []weir.Message) {
	for table := range v.keys {
		var events []change.Event
		for feed := range v.feeds {
			if types, known := feed.Types(table); known {
				events = append(events, change.Event{Table: table, Op: change.Reset, Types: types})
			} else if slices.Contains(feed.Tables(), table) {
				return nil
			}
		}
		if len(events) == 0 {
			events = append(events, change.Event{Table: table, Op: change.Reset})
		}
		for _, e := range events {
			msgs = append(msgs, weir.Message{Body: e.AppendTo(nil)})
		}
	}
	return msgs
}

// path is that of the file with the losses at the last reset.
func (v *invalidator) path() string {
	return filepath.Join(v.stream.dir, "sinks", v.sink.name, "losses")
}

func (v *invalidator) load() string {
	text, err := os.ReadFile(v.path())
	if errors.Is(err, os.ErrNotExist) {
		return fmt.Sprintf(lossesFormat, 0)
	}
	return string(text)
}

func (v *invalidator) save(text string) {
	err := disk.MakeDir(disk.OS, filepath.Dir(v.path()))
	if err == nil {
		err = disk.WriteFile(disk.OS, v.path(), func(w io.Writer) error {
			_, err := io.WriteString(w, text)
			return err
		})
	}
	if err != nil {
		v.log.Warn("whether the caches need a reset cannot be recorded", "stream", v.stream.name, "sink", v.sink.name, "error", err)
	}
}
