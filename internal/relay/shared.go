package relay

import (
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"log/slog"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/connect/kafka"
	"github.com/weirflow/weir/deliver"
	"github.com/weirflow/weir/internal/alert"
	"github.com/weirflow/weir/internal/api"
	"github.com/weirflow/weir/internal/config"
	"github.com/weirflow/weir/internal/ingest"
	"github.com/weirflow/weir/metrics"
	"github.com/weirflow/weir/metrics/kafkametrics"
)

// A sharedBuffer is a Kafka topic, which other relays may be using too. Its maps are
// by sink, and are filled as the stream opens.
type sharedBuffer struct {
	*kafka.Buffer
	stream   string
	naming   naming
	keyed    bool
	readers  map[string]*kafka.Source
	dead     map[string]*kafka.Letters
	rejected atomic.Uint64

	mu    sync.Mutex
	sizes weir.Histogram
}

func openShared(stream string, cfg config.Stream, memory deliveryMemory) (*sharedBuffer, error) {
	shared := *cfg.Shared
	shared.ReaderBytes = memory.readAhead()
	b, err := kafka.NewBuffer(shared)
	return &sharedBuffer{
		Buffer: b, stream: stream, naming: namingOf(cfg), keyed: cfg.Key != "",
		readers: map[string]*kafka.Source{}, dead: map[string]*kafka.Letters{},
	}, err
}

// Append names each event first, since its key chooses its partition.
func (b *sharedBuffer) Append(ctx context.Context, batch weir.Batch) (weir.Receipt, error) {
	batch.Messages = edited(batch.Messages, func(m *weir.Message) {
		b.naming.apply(m)
		if b.keyed && m.Key == nil {
			m.Key = []byte{} // Those with none share one.
		}
	})
	batch.Messages = b.measured(batch.Messages)
	return b.Buffer.Append(ctx, batch)
}

// measured notes the sizes of messages in the first pass over them.
func (b *sharedBuffer) measured(messages iter.Seq2[weir.Message, error]) iter.Seq2[weir.Message, error] {
	var passed atomic.Bool
	return func(yield func(weir.Message, error) bool) {
		if passed.Swap(true) {
			messages(yield)
			return
		}
		var sizes weir.Histogram
		edited(messages, func(m *weir.Message) { sizes.Observe(float64(len(m.Body))) })(yield)
		b.mu.Lock()
		defer b.mu.Unlock()
		b.sizes.Add(&sizes)
	}
}

func (b *sharedBuffer) reading() alert.Reading {
	stats := b.Stats()
	b.mu.Lock()
	defer b.mu.Unlock()
	return alert.Reading{BacklogBytes: stats.BacklogBytes, Capacity: stats.MaxBytes, BodyBytes: new(b.sizes)}
}

func (b *sharedBuffer) record(m metrics.Recorder) {
	m.Sizes(b.reading().BodyBytes)
	kafkametrics.Buffer(m, b.Stats())
	for name, reader := range b.readers {
		kafkametrics.Source(m.With("sink", name), reader.Stats())
	}
}

func (b *sharedBuffer) Reader(name string) (weir.Reader, error) {
	reader, err := b.Buffer.Reader(name)
	if err == nil {
		b.readers[name] = reader.(*kafka.Source)
	}
	return reader, err
}

func (b *sharedBuffer) Close() (err error) {
	for _, reader := range b.readers {
		err = errors.Join(err, reader.Close())
	}
	return errors.Join(err, b.Buffer.Close())
}

func (b *sharedBuffer) hasRoom() bool {
	stats := b.Stats()
	return stats.Partitions > 0 && stats.Blocked == nil
}

// suit has nothing parked, since what one relay parked would be overtaken once another had
// its partition. A run of rejections is still a sign of a sink that is unwell.
func (*sharedBuffer) suit(d *deliver.Config) { d.RejectRun = 100 }

// A sink that is not in this relay's config may be in another's, so only an operator lets one
// go. Which there are is not known until Kafka answers, and then account tells of them.

func (*sharedBuffer) knownSinks() ([]string, error)                 { return nil, nil }
func (*sharedBuffer) reviewFormerSinks(*stream, *slog.Logger) error { return nil }

func (b *sharedBuffer) forget(ctx context.Context, sink string) error {
	err := b.Forget(ctx, sink)
	if errors.Is(err, kafka.ErrReaderInUse) {
		return refuse(http.StatusConflict, "the sink %s is in use by another relay: take it out of every config first", sink)
	}
	return err
}

func (b *sharedBuffer) deadLetters(sink string) (_ deadStore, err error) {
	b.dead[sink], err = b.Letters(sink)
	return b.dead[sink], err
}

func (b *sharedBuffer) checkRoomForRejects(*ingest.Request) error { return nil }

// pieceBytes is how much of an oversized event goes in each of its dead letters.
const pieceBytes = 512 << 10

func (b *sharedBuffer) storeRejects(ctx context.Context, request *ingest.Request, key string) error {
	letters := func(yield func(weir.Message, error) bool) {
		letter := func(body []byte, fault string, err error) bool {
			return yield(deliver.DeadLetter{Message: weir.Message{Body: body}, Error: fault}.Pack(), err)
		}
		for reject, err := range request.Rejects() {
			if reject.Oversized == nil {
				if !letter(reject.Data, reject.Fault, err) {
					return
				}
				continue
			}
			pieces, piece := (reject.Oversized.Size()-1)/pieceBytes+1, make([]byte, pieceBytes)
			for i := range pieces {
				n, err := io.ReadFull(reject.Oversized, piece[:min(pieceBytes, reject.Oversized.Size()-i*pieceBytes)])
				if !letter(piece[:n], fmt.Sprintf("%s (piece %d of %d)", reject.Fault, i+1, pieces), err) {
					return
				}
			}
		}
	}
	store := b.dead[""].AppendOnce
	if key == "" {
		store = b.dead[""].Append
	}
	receipt, err := store(ctx, weir.Batch{Messages: letters, Producer: key})
	if err == nil && !receipt.Repeat {
		b.rejected.Add(uint64(request.Rejected))
	}
	return err
}

func (p position) start() kafka.Start {
	if p.time.IsZero() {
		return kafka.AtOffset(p.offset)
	}
	return kafka.AtTime(p.time)
}

func (b *sharedBuffer) events(ctx context.Context, from position, caughtUp func() error) iter.Seq2[weir.Message, error] {
	return func(yield func(weir.Message, error) bool) {
		pause := func() error { return nil }
		if caughtUp != nil {
			pause = caughtUp
		}
		err := pause()
		for run, readErr := range b.Messages(ctx, from.start(), caughtUp != nil) {
			for _, m := range run {
				if !yield(m, nil) {
					return
				}
			}
			if err = errors.Join(err, readErr); err == nil {
				err = pause()
			}
			if err != nil {
				yield(weir.Message{}, err)
				return
			}
		}
	}
}

func (b *sharedBuffer) subscribe(ctx context.Context, from uint64) iter.Seq2[weir.Message, error] {
	switch partitions := b.Stats().Partitions; partitions {
	case 0:
		return failing(weir.Busy(time.Second, errors.New("the relay is waiting for Kafka")))
	case 1:
		return b.events(ctx, position{offset: from}, func() error { return nil })
	default:
		return failing(fmt.Errorf("the stream's topic has %d partitions, and so no one order to subscribe to: read it as a Kafka consumer", partitions))
	}
}

func (b *sharedBuffer) replay(ctx context.Context, k *sink, from position) (api.Done, error) {
	offsets, err := b.readers[k.name].Rewind(ctx, from.start())
	if offsets == 0 {
		return done(0, "nothing to replay to %s", k.name), err
	}
	return done(offsets, "replaying up to %s to %s, on every relay", counted(offsets, "event"), k.name), err
}

func (b *sharedBuffer) passLoss(ctx context.Context, k *sink, cause error) (api.Done, bool, error) {
	if err := resetBeforePassing(ctx, cause, k); err != nil {
		return api.Done{}, true, err
	}
	return passKafkaLoss(ctx, k.name, b.readers[k.name], cause)
}

// resetBeforePassing resets the caches behind sinks if cause is a loss. Once that is
// passed, nothing but this relay's disk would say that a reset is owed.
func resetBeforePassing(ctx context.Context, cause error, sinks ...*sink) error {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	for _, k := range sinks {
		if k.invalidator != nil && errors.Is(cause, kafka.ErrPositionLost) && !k.invalidator.reset(ctx) {
			return fmt.Errorf("the caches behind %s must be reset first, and cannot be yet", k.name)
		}
	}
	return nil
}

func passKafkaLoss(ctx context.Context, name string, source weir.Source, cause error) (_ api.Done, met bool, _ error) {
	group, isGroup := source.(interface {
		PassLoss(context.Context) (uint64, error)
	})
	if !isGroup || !errors.Is(cause, kafka.ErrPositionLost) {
		return api.Done{}, false, nil
	}
	offsets, err := group.PassLoss(ctx)
	return done(offsets, "%s has passed over %s that Kafka no longer has", name, counted(offsets, "offset")), true, err
}

// account counts what this relay has done since it started. Backlogs and dead letters are everyone's.
func (b *sharedBuffer) account(_ map[string]*sink, deliveries map[string]deliver.Stats) api.StreamStatus {
	stats := b.Stats()
	status := api.StreamStatus{
		Shared: true, Accepted: stats.Stored, Rejected: b.rejected.Load(), Dead: b.dead[""].Held(), Blocked: errorText(stats.Blocked), LastError: errorText(stats.Err),
		BufferBytes: stats.BacklogBytes, BacklogBytes: stats.BacklogBytes, BufferMaxBytes: stats.MaxBytes, Sinks: map[string]api.SinkStatus{},
	}
	for name, reader := range b.readers {
		group, counts := reader.Stats(), deliveries[name].Counts
		out := api.SinkStatus{Delivered: counts.Delivered, Duplicate: counts.Duplicates, Dead: b.dead[name].Held()}
		for _, p := range group.Partitions {
			// What this relay has just stored counts before the reader has heard of it.
			lag := p.Lag + max(stats.Ends[p.Partition], p.End) - p.End
			out.Partitions, out.Backlog = append(out.Partitions, api.Partition{Number: p.Partition, Lag: lag, Here: p.Held}), out.Backlog+lag
		}
		out.Lag = new(out.Backlog)
		if len(group.Partitions) == 0 {
			out.Lag, out.Backlog = nil, stats.Stored // It has yet to join its group.
		}
		status.Dead, status.Sinks[name] = status.Dead+out.Dead, out
	}
	for name, other := range stats.Others {
		out := api.SinkStatus{Backlog: other.Lag, Lag: new(other.Lag), State: string(deliver.OK)}
		if other.Members == 0 {
			out.State, out.LastError = string(deliver.Down), formerSinkAdvice(b.stream, name)
		}
		if b.readers[name] == nil {
			status.Sinks[name] = out
		}
	}
	return status
}
