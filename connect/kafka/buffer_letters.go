package kafka

import (
	"context"
	"errors"
	"io"
	"iter"
	"math"
	"strconv"
	"sync/atomic"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/weirflow/weir"
)

// maxLetterBytes leaves room for a dead letter of any message that a buffer takes.
const maxLetterBytes = 64 << 20

// Letters are dead letters in a topic beside a [Buffer], where they stay until they
// are taken or purged. The topic is made for the first.
type Letters struct {
	buffer  *Buffer
	topic   string
	sink    *Sink
	ensured atomic.Bool
	held    atomic.Uint64
	ever    atomic.Uint64
	counted atomic.Bool
}

// Letters returns those in the topic TOPIC.dead.NAME, or with no name TOPIC.dead.
// They last until the buffer is closed.
func (b *Buffer) Letters(name string) (*Letters, error) {
	topic := b.cfg.Topic + ".dead"
	if name != "" {
		topic += "." + name
	}
	l, err := b.openLetters(topic)
	if err != nil {
		return nil, err
	}
	b.update(func() { b.letters = append(b.letters, l) })
	return l, nil
}

func (b *Buffer) openLetters(topic string) (*Letters, error) {
	sink, err := NewSink(SinkConfig{Cluster: b.cfg.Cluster, Topic: topic, MaxRecordBytes: maxLetterBytes})
	return &Letters{buffer: b, topic: topic, sink: sink}, err
}

func (l *Letters) ensure(ctx context.Context) error {
	return l.buffer.ensureSingle(ctx, l.topic, map[string]string{retentionTime: forever, retentionBytes: forever, "max.message.bytes": strconv.Itoa(maxLetterBytes)})
}

func (l *Letters) describe(err error) error { return l.buffer.describeAs("topic "+l.topic, err) }

// Append stores letters as [Sink.DeadLetters] does.
func (l *Letters) Append(ctx context.Context, batch weir.Batch) (receipt weir.Receipt, err error) {
	defer func() { l.ensured.Store(err == nil) }()
	if !l.ensured.Load() {
		if err := l.ensure(ctx); err != nil {
			return receipt, err
		}
	}
	receipt, err = l.sink.DeadLetters().Append(ctx, batch)
	l.held.Add(uint64(receipt.Stored))
	l.ever.Add(uint64(receipt.Stored))
	return receipt, err
}

// AppendOnce is Append, unless a batch of that producer and sequence has been stored whole.
func (l *Letters) AppendOnce(ctx context.Context, batch weir.Batch) (weir.Receipt, error) {
	b, mark := l.buffer, weir.BatchOf()
	mark.Producer, mark.Sequence = l.topic+"\x00"+batch.Producer, batch.Sequence
	b.start()
	if err := b.awaitReceipts(ctx); err != nil {
		return weir.Receipt{}, err
	}
	if _, known := b.receipts.find(b.nameOf(mark)); known {
		return weir.Receipt{Repeat: true}, nil
	}
	receipt, err := l.Append(ctx, batch)
	if err == nil {
		_, _ = b.Append(ctx, mark) // Without it a repeat adds letters, and no more.
	}
	return receipt, err
}

// Held is how many letters there are. Those of other processes count within a second or so.
func (l *Letters) Held() uint64 { return l.held.Load() }

// Ever is Held, with those that have been taken or purged. It is known once the cluster has answered.
func (l *Letters) Ever() (n uint64, known bool) {
	known = l.counted.Load()
	return l.ever.Load(), known
}

// countLetters is the job that keeps Held up to date.
func (b *Buffer) countLetters() {
	for alive := true; alive; alive = pause(b.life, reviewEvery, nil) {
		var all []*Letters
		b.update(func() { all = b.letters })
		for _, l := range all {
			_, _ = l.span(b.life) // The committer reports a cluster that is out of reach.
		}
	}
}

// span returns the offsets of the letters.
func (l *Letters) span(ctx context.Context) (held span, err error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	if _, held, err = l.buffer.cluster.retained(ctx, l.topic, 0); errors.Is(err, kerr.UnknownTopicOrPartition) {
		err = nil
	}
	if err == nil {
		l.held.Store(uint64(held.to - held.from))
		l.ever.Store(uint64(held.to))
		l.counted.Store(true)
	}
	return held, l.describe(err)
}

// All returns the letters, oldest first.
func (l *Letters) All(ctx context.Context) iter.Seq2[weir.Message, error] {
	return func(yield func(weir.Message, error) bool) {
		if held, err := l.span(ctx); err != nil {
			yield(weir.Message{}, err)
		} else if held.to > held.from {
			for msgs, err := range l.buffer.runs(ctx, l.topic, Earliest(), false) {
				if err != nil {
					yield(weir.Message{}, err)
					return
				}
				for _, m := range msgs {
					if !yield(m, nil) {
						return
					}
				}
			}
		}
	}
}

// Purge deletes the letters, and returns how many there were.
func (l *Letters) Purge(ctx context.Context) (uint64, error) {
	held, err := l.span(ctx)
	if err != nil || held.to == held.from {
		return 0, err
	}
	return uint64(held.to - held.from), l.deleteBefore(ctx, held.to)
}

func (l *Letters) deleteBefore(ctx context.Context, offset int64) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	if err := l.buffer.cluster.deleteBefore(ctx, l.topic, map[int32]int64{0: offset}); err != nil {
		return l.describe(err)
	}
	_, err := l.span(ctx)
	return err
}

// Take calls use, if there are any letters, with a source of those that are held now.
// What is committed to it is deleted.
func (l *Letters) Take(ctx context.Context, use func(weir.Source) error) error {
	held, err := l.span(ctx)
	if err != nil || held.to == held.from {
		return err
	}
	s, err := l.buffer.scan(ctx, l.topic, Earliest(), math.MaxInt64)
	if err != nil {
		return l.describe(err)
	}
	defer s.close()
	return use(&taking{Letters: l, scan: s, end: uint64(held.to)})
}

type taking struct {
	*Letters
	scan  *scan
	end   uint64 // later letters may be those that were just taken, rejected again
	ready []weir.Message
}

func (t *taking) Fetch(ctx context.Context, limit weir.Size) (_ weir.Run, err error) {
	if len(t.ready) == 0 {
		if t.ready, err = t.scan.next(ctx); err != nil {
			return weir.Run{}, err
		}
	}
	var size weir.Size
	for _, m := range t.ready {
		more := size.Add(weir.Size{Count: 1, Bytes: m.Bytes()})
		if m.Offset >= t.end || size.Count > 0 && !more.Within(limit) {
			break
		}
		size = more
	}
	if size.Count == 0 {
		return weir.Run{}, io.EOF
	}
	run := weir.Run{Messages: t.ready[:size.Count:size.Count]}
	t.ready = t.ready[size.Count:]
	return run, nil
}

func (t *taking) Commit(ctx context.Context, progress weir.Progress) error {
	return t.deleteBefore(ctx, int64(progress.Next))
}
