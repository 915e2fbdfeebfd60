package kafka

import (
	"cmp"
	"context"
	"io"
	"iter"
	"math"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weirflow/weir"
)

// A scan reads a topic's committed records, with no group.
type scan struct {
	client *kgo.Client
	origin weir.Origin
	// ends holds, for each partition that has not been read that far, where it
	// ended when the scan began.
	ends map[int32]int64
}

// scanBytes is how much a scan asks for at a time.
const scanBytes = 256 << 10

// scan begins at from, but no more than so many offsets before a partition's end.
func (b *Buffer) scan(ctx context.Context, name string, from Start, most int64) (*scan, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	topic, err := describeTopic(ctx, b.cluster.client, name)
	if err != nil {
		return nil, err
	}
	places, ends, err := b.cluster.locateRetained(ctx, topic, from)
	if err != nil {
		return nil, err
	}
	offsets := map[int32]kgo.Offset{}
	for partition, place := range places {
		place = max(place, ends[partition]-most)
		offsets[partition] = kgo.NewOffset().At(place)
		if place == ends[partition] {
			delete(ends, partition)
		}
	}
	// The last offset may be a marker's, which shows that the end has come.
	client, err := b.cfg.Cluster.client(
		kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{name: offsets}), kgo.FetchIsolationLevel(kgo.ReadCommitted()),
		kgo.KeepControlRecords(), kgo.MaxConcurrentFetches(1), kgo.FetchMaxBytes(scanBytes), kgo.FetchMaxWait(longestPoll))
	return &scan{client: client, origin: topic.id, ends: ends}, err
}

func (s *scan) close()         { s.client.Close() }
func (s *scan) caughtUp() bool { return len(s.ends) == 0 }

// poll waits for records. It returns none if all that came were markers.
func (s *scan) poll(ctx context.Context) (msgs []weir.Message, _ error) {
	fetches := s.client.PollFetches(ctx)
	for r := range fetches.RecordsAll() {
		if end, behind := s.ends[r.Partition]; behind && r.Offset+1 >= end {
			delete(s.ends, r.Partition)
		}
		if !r.Attrs.IsControl() {
			msgs = append(msgs, messageOf(s.origin, r))
		}
	}
	return msgs, fetches.Err()
}

// next returns at least one message, or [io.EOF] once the scan has caught up.
func (s *scan) next(ctx context.Context) (msgs []weir.Message, err error) {
	// The transaction of a dead process may be in the way.
	ctx, cancel := context.WithTimeout(ctx, 2*abandonTime+time.Second)
	defer cancel()
	for len(msgs) == 0 && err == nil {
		if s.caughtUp() {
			return nil, io.EOF
		}
		msgs, err = s.poll(ctx)
	}
	return msgs, err
}

func (b *Buffer) runs(ctx context.Context, topic string, from Start, follow bool) iter.Seq2[[]weir.Message, error] {
	return func(yield func([]weir.Message, error) bool) {
		s, err := b.scan(ctx, topic, from, math.MaxInt64)
		if err == nil {
			defer s.close()
		}
		for read := s.next; err == nil; {
			if follow {
				read = s.poll
			}
			var msgs []weir.Message
			if msgs, err = read(ctx); len(msgs) > 0 && !yield(msgs, nil) {
				return
			}
		}
		if err != io.EOF { //nolint:errorlint // A broken connection's error may wrap it.
			yield(nil, cmp.Or(ctx.Err(), b.describeAs("topic "+topic, err)))
		}
	}
}
