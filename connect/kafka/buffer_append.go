package kafka

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/weirflow/weir"
)

var errNoAnswer = errors.New("kafka: the buffer is waiting for the cluster")

// An appending is a batch on its way into a transaction.
type appending struct {
	weir.Batch
	size    weir.Size
	largest int
	// name stands for the producer and the sequence, and content for what they sent.
	name    weir.Origin
	content uint64
	// parts are the batches that one with a scope stands for. Each leaves a receipt.
	parts []*appending

	receipt weir.Receipt
	result  chan error
}

// Append implements [weir.Appender]. The receipt has no offset. Unlike a journal's, a
// busy error may follow a commit whose answer was lost: repeat it with the same producer.
func (b *Buffer) Append(ctx context.Context, batch weir.Batch) (weir.Receipt, error) {
	b.start()
	if batch.Scope != "" {
		return b.appendScoped(ctx, batch)
	}
	a, err := b.measure(batch)
	if err != nil || a.size.Count == 0 && a.Producer == "" {
		return weir.Receipt{}, err
	}
	if a.Producer != "" {
		if err := b.awaitReceipts(ctx); err != nil {
			return weir.Receipt{}, err
		}
	}
	return b.submit(ctx, a)
}

func (b *Buffer) submit(ctx context.Context, a *appending) (weir.Receipt, error) {
	select {
	case b.appends <- a:
		err := <-a.result // The batch is being read, whatever becomes of ctx.
		return a.receipt, err
	case <-ctx.Done():
		return weir.Receipt{}, b.busy()
	case <-b.life.Done():
		return weir.Receipt{}, weir.ErrClosed
	}
}

// appendScoped stores in one transaction the messages that have no receipt.
func (b *Buffer) appendScoped(ctx context.Context, batch weir.Batch) (weir.Receipt, error) {
	each, err := batch.Split()
	if err = cmp.Or(err, b.awaitReceipts(ctx)); err != nil {
		return weir.Receipt{}, err
	}
	var parts []*appending
	for _, one := range each {
		part, _ := b.measure(one) // Its message is in memory.
		if _, known := b.receipts.find(part.name); !known {
			parts = append(parts, part)
		}
	}
	a, _ := b.measure(weir.Batch{Messages: func(yield func(weir.Message, error) bool) {
		for _, part := range parts {
			for m, err := range part.Messages {
				if !yield(m, err) {
					return
				}
			}
		}
	}})
	a.parts = parts
	if len(parts) > 0 {
		if _, err := b.submit(ctx, a); err != nil {
			return weir.Receipt{}, err
		}
	}
	return weir.Receipt{Stored: len(each)}, nil
}

// named returns those of a batch and its parts that leave a receipt.
func (a *appending) named() []*appending {
	return slices.DeleteFunc(append([]*appending{a}, a.parts...), func(a *appending) bool { return a.Producer == "" })
}

// busy is the answer to a batch that has waited in vain. The first requests to a silent
// cluster take long to fail, and meanwhile the stats must not say that all is well.
func (b *Buffer) busy() error {
	b.mu.Lock()
	defer b.mu.Unlock()
	cause := cmp.Or(b.stats.Blocked, errNoAnswer)
	if b.stats.Partitions == 0 {
		b.stats.Blocked = cause
	}
	return weir.Busy(time.Second, cause)
}

func (b *Buffer) measure(batch weir.Batch) (*appending, error) {
	a := &appending{Batch: batch, result: make(chan error, 1)}
	var content xxhash.Digest
	content.ResetWithSeed(batch.Fingerprint)
	var length [8]byte
	for m, err := range batch.Messages {
		if err != nil {
			return nil, err
		}
		size := m.Bytes() + headerOverhead*len(m.Headers)
		a.size, a.largest = a.size.Add(weir.Size{Count: 1, Bytes: size}), max(a.largest, size)
		if batch.Producer != "" {
			binary.LittleEndian.PutUint64(length[:], uint64(len(m.Body)))
			_, _ = content.Write(length[:])
			_, _ = content.Write(m.Body)
		}
	}
	if batch.Producer != "" {
		a.name, a.content = b.nameOf(batch), content.Sum64()
	}
	return a, nil
}

func (b *Buffer) nameOf(batch weir.Batch) weir.Origin {
	return weir.NamedID(b.cfg.Topic, batch.Producer, strconv.FormatUint(batch.Sequence, 10)).Origin
}

// firstID is the same wherever the batch is appended. It takes in the content, so
// that a name which is used again for other messages cannot hide them.
func (a *appending) firstID() weir.ID {
	return weir.NamedID(string(a.name[:]), strconv.FormatUint(a.content, 16))
}

// These bound what Kafka adds to a message's bytes, with the stamp, and to each header's.
const recordOverhead, headerOverhead = 256, 10

// answerAtOnce reports whether a batch needed no transaction.
func (b *Buffer) answerAtOnce(a *appending, maxBatchBytes int) bool {
	var full error
	b.update(func() { full = b.full })
	switch prior, known := b.receipts.find(a.name); {
	case known && prior.version != receiptVersion:
		a.result <- b.describeAs("topic "+b.cfg.Topic+receiptsSuffix, fmt.Errorf("the batch has a receipt in format %d, and this version of Weir reads %d", prior.version, receiptVersion))
	case known && prior.content == a.content:
		a.receipt = weir.Receipt{Stored: int(prior.stored), Repeat: true}
		a.result <- nil
	case known:
		a.result <- fmt.Errorf("%w: the producer sent other messages under that sequence", weir.ErrConflict)
	case a.largest+recordOverhead > maxBatchBytes:
		a.result <- b.describe(fmt.Errorf("a message of %d bytes is %w for its max.message.bytes or its readers, which allow %d", a.largest, weir.ErrTooLarge, maxBatchBytes))
	case full != nil && a.size.Count > 0:
		a.result <- weir.Busy(reviewEvery, full)
	default:
		return false
	}
	return true
}
