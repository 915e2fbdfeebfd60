package kafka

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/deliver"
)

// PipeConfig describes a pipe between two topics of one cluster. From and To are required.
type PipeConfig struct {
	From SourceConfig
	To   string
	// Transform turns each message into any number of them; without it they are copied.
	// It may be called again for a message whose transaction failed. An error is tried
	// again for as long as it takes, unless it is a [weir.RejectedError].
	Transform func(ctx context.Context, m weir.Message) ([]weir.Message, error)
	// DeadLetters is the topic for the messages that Transform rejects, or whose
	// output Kafka does. Without it, a rejection stops Run with an error.
	DeadLetters string
	// MaxRecordBytes is as in [SinkConfig].
	MaxRecordBytes int
}

// A Pipe moves records from one topic to another exactly once, as seen by those who
// read only committed records: its output and its offsets are one transaction. Any
// number of pipes may share a group.
type Pipe struct {
	cfg    PipeConfig
	source *Source
	transactor
	// id is the pipe's alone. It is the group that fences one that has lost its partitions.
	id    string
	stats PipeStats // guarded by the source's mu
}

// PipeStats is a snapshot of a pipe.
type PipeStats struct {
	// Read, Written and Dead count the records of committed transactions.
	Read, Written, Dead uint64
	// Err is the last failure, until a transaction is committed.
	Err    error
	Source SourceStats
}

// transactionSize bounds the input of one transaction.
var transactionSize = weir.Size{Count: 20_000, Bytes: 4 << 20}

// NewPipe returns a pipe, which the caller must Run.
func NewPipe(cfg PipeConfig) (*Pipe, error) {
	if err := cmp.Or(checkTopic(cfg.To), checkTopic(cmp.Or(cfg.DeadLetters, cfg.To))); err != nil {
		return nil, fmt.Errorf("kafka: %w", err)
	}
	if cfg.To == cfg.From.Topic && cfg.Transform == nil || cfg.DeadLetters == cfg.From.Topic && cfg.DeadLetters != "" {
		return nil, fmt.Errorf("kafka: a pipe would copy topic %s into itself for ever", cfg.From.Topic)
	}
	source, err := NewSource(cfg.From)
	if err != nil {
		return nil, err
	}
	p := &Pipe{cfg: cfg, source: source, id: cfg.From.Group + "-" + rand.Text()}
	p.options, err = cfg.From.Cluster.options(append(producing(cfg.MaxRecordBytes), kgo.TransactionalID(p.id), kgo.TransactionTimeout(p.timeout()))...)
	if err != nil {
		source.Close()
		return nil, fmt.Errorf("kafka: %w", err)
	}
	return p, nil
}

// timeout bounds a transaction, and so how long one that was abandoned holds up readers.
func (p *Pipe) timeout() time.Duration { return min(p.source.cfg.SessionTimeout, 15*time.Minute) }

// Run moves records until ctx ends, and then returns nil. It returns an error for a
// rejection with nowhere to go, and for [ErrPositionLost]. Run may be called once.
func (p *Pipe) Run(ctx context.Context) error {
	defer p.source.Close()
	defer p.disconnect()
	for failures := 0; ctx.Err() == nil; {
		items, err := p.gather(ctx)
		if err == nil {
			err = p.write(ctx, items)
		}
		switch {
		case ctx.Err() != nil:
		case weir.IsRejected(err), errors.Is(err, ErrPositionLost), errors.Is(err, weir.ErrClosed):
			return err
		case err != nil:
			p.source.update(func() { p.stats.Err = err })
			p.source.rewind()
			failures++
			_ = retryDelay.Wait(ctx, failures, err) // The loop sees the end.
		default:
			failures = 0
		}
	}
	return nil
}

// An item is one message read, and what is to be written for it.
type item struct {
	lease  weir.Lease
	input  weir.Message
	output []weir.Message
	dead   bool // the output is its letter
}

// gather waits for messages, and transforms them and those close behind.
func (p *Pipe) gather(ctx context.Context) (items []item, _ error) {
	var runs []weir.Run
	for fetching, room := ctx, transactionSize; room.Count > 0 && room.Bytes > 0; {
		run, err := p.source.Fetch(fetching, room)
		if err != nil && len(runs) == 0 {
			return nil, err
		} else if err != nil {
			break
		}
		runs, room = append(runs, run), room.Sub(weir.SizeOf(run.Messages))
		if len(runs) == 1 {
			var cancel context.CancelFunc
			fetching, cancel = context.WithTimeout(ctx, 20*time.Millisecond)
			defer cancel()
		}
	}
	for _, run := range runs {
		for _, m := range run.Messages {
			next, err := p.transform(ctx, item{lease: run.Lease, input: m})
			if err != nil && len(items) > 0 {
				// What came before it need not wait, or be done again.
				return nil, cmp.Or(p.write(ctx, items), err)
			} else if err != nil {
				return nil, err
			}
			items = append(items, next)
		}
	}
	return items, nil
}

func (p *Pipe) transform(ctx context.Context, it item) (item, error) {
	if p.cfg.Transform == nil {
		it.output = []weir.Message{it.input}
		return it, nil
	}
	output, err := p.cfg.Transform(ctx, it.input)
	if weir.IsRejected(err) {
		return p.bury(it, err)
	} else if err != nil {
		return it, p.blame(it, err)
	}
	for _, m := range output {
		m.ID = weir.ID{} // Copies of the input would otherwise pass for repeats of each other.
		it.output = append(it.output, m)
	}
	return it, nil
}

// bury makes an item's output its dead letter.
func (p *Pipe) bury(it item, cause error) (item, error) {
	if p.cfg.DeadLetters == "" || it.dead {
		return it, p.blame(it, cause)
	}
	letter := deliver.DeadLetter{Message: it.input, Sink: p.cfg.To, Error: cause.Error(), Attempts: 1}
	it.output, it.dead = []weir.Message{letter.Pack()}, true
	return it, nil
}

func (p *Pipe) blame(it item, cause error) error {
	return p.source.describe(fmt.Errorf("offset %d of partition %d: %w", it.input.Offset, it.lease.Partition, cause))
}

// write commits items, in halves if Kafka rejects some of their output.
func (p *Pipe) write(ctx context.Context, items []item) error {
	err := p.transact(ctx, items)
	switch half := len(items) / 2; {
	case !weir.IsRejected(err):
		return p.source.describe(err)
	case half == 0:
		letter, err := p.bury(items[0], err)
		if err != nil {
			return err
		}
		return p.write(ctx, []item{letter})
	default:
		if err := p.write(ctx, items[:half]); err != nil {
			return err
		}
		return p.write(ctx, items[half:])
	}
}

// Stats returns a snapshot.
func (p *Pipe) Stats() (stats PipeStats) {
	p.source.update(func() { stats = p.stats })
	stats.Source = p.source.Stats()
	return stats
}
