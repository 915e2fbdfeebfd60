package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"maps"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/internal/await"
)

// BufferConfig describes a [Buffer]. Cluster and Topic are required.
type BufferConfig struct {
	Cluster Cluster
	Topic   string
	// Partitions is how many the topic gets if it has to be made. The default is one.
	Partitions int
	// MaxBytes bounds what some reader has yet to read, as one broker would store it.
	// Appends are busy beyond it. It is estimated once a second. The default is 10 GiB.
	// What a new reader or a seek goes back to was being kept anyway, and does not count.
	MaxBytes int64
	// Retain is how long after its append a message stays for replay once every reader
	// has it. The default is a week, as Kafka's is.
	Retain time.Duration
	// ReaderBytes and SessionTimeout are each reader's MaxBytes and SessionTimeout; see [SourceConfig].
	ReaderBytes    int
	SessionTimeout time.Duration
}

// A Buffer is a [weir.Buffer] in a topic, which any number of processes may share.
// Beside the topic it keeps TOPIC.receipts, TOPIC.ledger and the topics of its [Letters].
// It makes those that are missing.
//
// Kafka's retention would remove messages that are unread, so the buffer turns it off,
// and deletes what has been read. A retention that is set on the topic itself is left to act.
//
// A batch is stored in a transaction, so readers see all of it or none. Messages
// with a key go to its partition, and a batch's others to one partition together.
// A message's Time is when Kafka took it.
//
// A batch that has a producer is known again, by every process, a few milliseconds
// after it is stored. One that is repeated sooner is stored twice, with the same IDs.
type Buffer struct {
	cfg BufferConfig
	crew
	appends  chan *appending
	receipts receipts
	keeper   keeper
	// stall is stallTime, but for tests that count offsets on a loaded machine.
	stall time.Duration
	// trims says that Kafka deletes nothing by age.
	trims atomic.Bool

	// These need mu.
	stats   BufferStats
	full    error
	letters []*Letters
	readers map[string]bool // those that have been opened
}

// BufferStats is a snapshot of a buffer.
type BufferStats struct {
	// Stored counts the messages that this process has appended.
	Stored uint64
	// Ends has, for each partition, the offset after the last of them.
	Ends map[int32]uint64
	// Partitions is zero until the cluster has answered.
	Partitions int
	// BacklogBytes is the estimate that MaxBytes bounds.
	BacklogBytes, MaxBytes int64
	// Others are the readers that this process has not opened, by name.
	Others map[string]ReaderStats
	// Blocked is why appends are failing, and Err why the topic cannot be measured or trimmed.
	Blocked, Err error
}

// ReaderStats is what Kafka says of a buffer's reader.
type ReaderStats struct {
	// Lag is the offsets that are kept for it.
	Lag uint64
	// Members is how many processes are reading as it.
	Members int
}

// NewBuffer returns a buffer, which the caller closes. It connects when first used.
func NewBuffer(cfg BufferConfig) (*Buffer, error) {
	cfg.Partitions, cfg.MaxBytes, cfg.Retain = cmp.Or(cfg.Partitions, 1), cmp.Or(cfg.MaxBytes, 10<<30), cmp.Or(cfg.Retain, 7*24*time.Hour)
	cfg.ReaderBytes = cmp.Or(cfg.ReaderBytes, defaultBytes)
	_, err := cfg.reader("name").resolve()
	if err = cmp.Or(err, checkTopic(cfg.Topic+receiptsSuffix)); err == nil && (cfg.Partitions < 0 || cfg.MaxBytes < 0 || cfg.Retain < 0) {
		err = errors.New("one of Partitions, MaxBytes and Retain is negative")
	}
	if err != nil {
		return nil, fmt.Errorf("kafka: %w", err)
	}
	b := &Buffer{cfg: cfg, stall: stallTime, appends: make(chan *appending), receipts: receipts{loaded: make(chan struct{})}}
	b.stats.Ends, b.readers = map[int32]uint64{}, map[string]bool{}
	log, err := b.openLetters(cfg.Topic + ledgerSuffix)
	if err != nil {
		return nil, err
	}
	b.keeper = keeper{Buffer: b, turn: make(await.Turn, 1), log: log, book: book{log: log, end: -1}}
	if err := b.init(cfg.Cluster, "topic "+cfg.Topic); err != nil {
		return nil, fmt.Errorf("kafka: %w", err)
	}
	return b, nil
}

// group does not end with the reader's name, which might end as the group of its seeks does.
func (c BufferConfig) group(reader string) string {
	return "weir." + c.Topic + "." + reader + ".readers"
}

func (c BufferConfig) reader(name string) SourceConfig {
	return SourceConfig{Cluster: c.Cluster, Topic: c.Topic, Group: c.group(name), MaxBytes: c.ReaderBytes, SessionTimeout: c.SessionTimeout}
}

func (b *Buffer) start() {
	b.started.Do(func() {
		b.jobs.Go(b.commitAll)
		b.jobs.Go(b.followReceipts)
		b.jobs.Go(b.countLetters)
		b.jobs.Go(b.keeper.keepSpace)
	})
}

// Reader returns a [*Source], which the caller closes. The readers of one name, in
// all processes, share the work as the consumer group weir.TOPIC.NAME.readers. What
// that has not read is kept until [Buffer.Forget], whether or not it is open.
func (b *Buffer) Reader(name string) (weir.Reader, error) {
	if b.life.Err() != nil {
		return nil, weir.ErrClosed
	}
	source, err := NewSource(b.cfg.reader(name))
	if err != nil {
		return nil, err
	}
	source.consult = func(ctx context.Context) (last map[int32]position, trimmed map[int32]int64, err error) {
		err = b.keeper.alone(ctx, func(ctx context.Context) error {
			b.update(func() { b.readers[name] = true })
			_, err := b.keeper.follow(ctx)
			last, trimmed = b.keeper.book.positions(name), b.keeper.book.passable(name)
			return err
		})
		return last, trimmed, err
	}
	b.update(func() { b.readers[name] = true })
	b.start()
	return source, nil
}

// ErrReaderInUse is the refusal to forget a reader whose group has members.
var ErrReaderInUse = errors.New("some process is still reading as it")

// Forget drops a reader's position, and so its hold on what it has not read.
func (b *Buffer) Forget(ctx context.Context, name string) error {
	return b.describe(b.keeper.alone(ctx, func(ctx context.Context) error {
		for _, group := range []string{b.cfg.group(name), b.cfg.group(name) + seekSuffix} {
			deleted, err := kadm.NewClient(b.cluster.client).DeleteGroup(ctx, group)
			if err = cmp.Or(err, deleted.Err); errors.Is(err, kerr.NonEmptyGroup) {
				return fmt.Errorf("reader %s: %w", name, ErrReaderInUse)
			} else if err != nil && !errors.Is(err, kerr.GroupIDNotFound) {
				return fmt.Errorf("deleting the group %s: %w", group, err)
			}
		}
		b.update(func() { delete(b.readers, name) })
		for l := &b.keeper.book; ; {
			if err := l.load(ctx); err != nil {
				return err
			}
			delete(l.Readers, name)
			if won, err := l.save(ctx); won || err != nil {
				b.update(func() { delete(b.stats.Others, name) })
				return err
			}
		}
	}))
}

// Messages returns runs of what is retained, with no group and no order between
// partitions. They end at what is stored now, unless follow is set.
func (b *Buffer) Messages(ctx context.Context, from Start, follow bool) iter.Seq2[[]weir.Message, error] {
	return b.runs(ctx, b.cfg.Topic, from, follow)
}

// Stats returns a snapshot.
func (b *Buffer) Stats() BufferStats {
	b.mu.Lock()
	defer b.mu.Unlock()
	stats := b.stats
	stats.MaxBytes = b.cfg.MaxBytes
	stats.Ends, stats.Others, stats.Blocked = maps.Clone(stats.Ends), maps.Clone(stats.Others), cmp.Or(stats.Blocked, b.full)
	return stats
}

// Close finishes the transaction under way, and fails the appends that are waiting.
func (b *Buffer) Close() (err error) {
	b.disband()
	var all []*Letters
	b.update(func() { all = b.letters })
	for _, l := range all {
		err = errors.Join(err, l.sink.Close())
	}
	return errors.Join(err, b.keeper.log.sink.Close())
}

// persist runs a job again whenever it fails, until the buffer is closed.
func (b *Buffer) persist(job func() error) {
	for failures := 1; b.life.Err() == nil; failures++ {
		began := time.Now()
		if err := job(); time.Since(began) > time.Minute {
			failures = 0
		} else {
			_ = retryDelay.Wait(b.life, failures, err) // The loop sees the end.
		}
	}
}
