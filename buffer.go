package weir

import (
	"context"
	"fmt"
	"iter"
	"slices"
	"time"
)

// A Buffer durably holds a stream between its senders and its sinks.
type Buffer interface {
	Appender
	// Reader opens the reader of that name where it last committed. A new name
	// starts at the oldest message retained.
	Reader(name string) (Reader, error)
}

// An Appender is the writing side of a [Buffer].
type Appender interface {
	// Append stores a batch whole or not at all, and returns once it is durable.
	// If ctx ends while it waits for room, the error is a [BusyError]. Other
	// errors include [ErrTooLarge], [ErrConflict] and [ErrClosed].
	Append(ctx context.Context, batch Batch) (Receipt, error)
}

// A Reader is one consumer's view of a [Buffer]. Readers advance independently.
type Reader interface {
	Source
	// Wait returns once Fetch has something to return, so that a caller can find the
	// memory first. It tells about how large the next message is, or zero if it cannot.
	Wait(ctx context.Context) (bytes int, _ error)
	// SeekOffset durably moves the reader, backwards or forwards, and revokes
	// the lease on what it has fetched so far.
	SeekOffset(ctx context.Context, partition int32, offset uint64) error
	// SeekTime is SeekOffset to the first message appended at t or later.
	SeekTime(ctx context.Context, t time.Time) error
	// Close releases the reader. Its position stays.
	Close() error
}

// A Batch is the messages of one append.
type Batch struct {
	// Messages is a sequence so that a batch need not fit in memory. It is
	// ranged over more than once, on any goroutine, and must yield the same
	// messages each time. A message's bytes may be reused once yield returns.
	Messages iter.Seq2[Message, error]

	// Producer, if not empty, makes a retry harmless: a batch whose Sequence has
	// been stored is not stored again. A producer numbers its batches one after
	// another. An idempotency key is a producer with a single batch.
	Producer string
	Sequence uint64
	// Fingerprint is whatever else must be the same for a batch to be a retry.
	Fingerprint uint64

	// Scope, in place of Producer, makes a retry harmless however its messages are
	// grouped: each is stored once for that scope, its ID and its Offset, or always if
	// it has no ID. Such a batch fits in memory, and is stored in order but not whole:
	// even with an error, the receipt counts how many from its start are done with.
	Scope string
}

// Split returns what a batch with a Scope stands for: one batch for each message.
// An [ErrConflict] for one of those says only that its message has been stored.
func (b Batch) Split() (each []Batch, _ error) {
	for m, err := range b.Messages {
		if err != nil {
			return nil, err
		}
		m.Key, m.Headers, m.Body = slices.Clone(m.Key), slices.Clone(m.Headers), slices.Clone(m.Body)
		one := BatchOf(m)
		if m.ID != (ID{}) {
			one.Producer = fmt.Sprint(b.Scope, " ", m.ID, " ", m.Offset)
		}
		each = append(each, one)
	}
	return each, nil
}

// BatchOf returns a batch of msgs.
func BatchOf(msgs ...Message) Batch {
	return Batch{Messages: func(yield func(Message, error) bool) {
		for i := range msgs {
			if !yield(msgs[i], nil) {
				return
			}
		}
	}}
}

// A Receipt says what became of a batch.
type Receipt struct {
	// Offset is that of the first message stored, unless the batch has a Scope.
	Offset uint64
	// Stored and Dropped add up to the batch. Only an overflow policy drops.
	Stored, Dropped int
	// Repeat marks a batch that had been appended before. The other fields are
	// as they were then if it is the producer's latest batch, and zero if not.
	Repeat bool
}
