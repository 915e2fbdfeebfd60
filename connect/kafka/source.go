package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/internal/await"
)

// ErrPositionLost marks a group that cannot go on from where it was without skipping
// records: retention has removed them, or the topic was made again. A seek ends it.
var ErrPositionLost = errors.New("position lost")

// A Source is a [weir.Reader] of one topic, and one member of a consumer group. It
// joins at the first Wait or Fetch.
type Source struct {
	cfg SourceConfig
	// Its client makes every request but those of membership, which have their own.
	crew
	// review has the group's offsets looked at now, not at the next second.
	review await.Nudge
	tenure tenure
	// consult, if the source reads a buffer, makes sure that the ledger knows of the group.
	// It returns where that was last seen, and how far the buffer has trimmed knowing of it.
	consult func(context.Context) (last map[int32]position, trimmed map[int32]int64, _ error)

	// These are taken in this order, and before mu, which alone is never held for long.
	reading await.Turn // guards the cursors and inflater
	offsets await.Turn // is held from reading the group's offsets to acting on them, and to write them

	inflater      inflater
	metadataLimit int // guarded by offsets

	topic   layout
	member  membership
	feeds   map[int32]*feed
	turns   uint64             // counts each time that a partition is given, filled or served
	pullers map[int32]error    // by broker, with what has long kept each from fetching
	known   map[int32]position // the group's, when last seen
	ends    map[int32]int64
	// lost stops the source. trouble is reported only when there is nothing to hand out.
	lost, trouble error
	window        weir.Size
	writing       func(partition int32) bool
}

// NewSource returns a source, which the caller closes.
func NewSource(cfg SourceConfig) (*Source, error) {
	cfg, err := cfg.resolve()
	if err != nil {
		return nil, fmt.Errorf("kafka: %w", err)
	}
	s := &Source{
		cfg: cfg, review: await.NewNudge(), reading: make(await.Turn, 1), offsets: make(await.Turn, 1), metadataLimit: defaultMetadataLimit,
		feeds: map[int32]*feed{}, pullers: map[int32]error{}, known: map[int32]position{}, ends: map[int32]int64{},
	}
	s.cluster.uncommitted, s.inflater.most = cfg.ReadUncommitted, wholeBytes(cfg.MaxBytes)
	if err := s.init(cfg.Cluster, "topic "+cfg.Topic+", group "+cfg.Group); err != nil {
		return nil, fmt.Errorf("kafka: %w", err)
	}
	return s, nil
}

// requestTimeout bounds the requests that no caller's context does.
const requestTimeout = 15 * time.Second

// Close leaves the group, so that others take its partitions at once. Call it after
// the delivery has stopped.
func (s *Source) Close() error {
	s.update(func() {
		s.stop()
		s.revokeAll()
	})
	s.disband()
	return nil
}

// SourceStats is a snapshot of a source. What it says of the group is up to a
// second old while the cluster answers, and empty until the source has joined.
type SourceStats struct {
	// Lag is the sum of the partitions'.
	Lag        uint64
	Partitions []PartitionStats
	// BufferedBytes is the bytes that count against [SourceConfig.MaxBytes].
	BufferedBytes int
	// Err is what keeps the source from reading, if anything does.
	Err error
}

// PartitionStats is the group's progress in one partition, whichever member has it.
type PartitionStats struct {
	Partition      int32
	Committed, End uint64
	// Lag is the offsets from Committed to End that are not done. Some may hold no
	// record, as those of transaction markers do.
	Lag uint64
	// Held is set if this member has the partition.
	Held bool
}

// Stats returns a snapshot.
func (s *Source) Stats() SourceStats {
	s.mu.Lock()
	defer s.mu.Unlock()
	use := s.usage()
	stats := SourceStats{BufferedBytes: use.fetched + use.inflated, Err: s.describe(cmp.Or(s.fault(), s.outage()))}
	for _, partition := range slices.Sorted(maps.Keys(s.known)) {
		at := s.known[partition]
		end, listed := s.ends[partition]
		if !listed {
			continue
		}
		lag := uint64(max(0, end-at.next-at.done.count()))
		stats.Lag += lag
		stats.Partitions = append(stats.Partitions, PartitionStats{partition, uint64(at.next), uint64(end), lag, s.feeds[partition] != nil})
	}
	return stats
}

// fault returns what has stopped the source. Like every method that takes no
// context and does not say otherwise, it needs mu.
func (s *Source) fault() error {
	var first *feed
	for _, f := range s.feeds {
		if f.fault != nil && f.fetched == 0 && (first == nil || f.lease.Partition < first.lease.Partition) {
			first = f
		}
	}
	if first != nil {
		return first.fault
	}
	return s.lost
}

// outage returns what is wrong for now.
func (s *Source) outage() error {
	err := cmp.Or(s.trouble, s.member.refusal)
	for _, failure := range s.pullers {
		err = cmp.Or(err, failure)
	}
	return err
}
