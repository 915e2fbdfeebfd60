package wire

import (
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"time"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/link"
)

const (
	// maxFaults is the most messages that are named in one refusal.
	maxFaults = 256
	// batchOverhead is what a batch is charged beyond its bytes.
	batchOverhead = 128
)

var errStalled = weir.Busy(0, errors.New("the rest of the batch was too long in coming"))

// An intake is a channel that a client publishes on. The session's reader
// gathers its batches, and a goroutine of its own appends them, one at a time.
type intake struct {
	session  *session
	channel  uint32
	producer string
	holder   holder
	stop     context.CancelCauseFunc
	batches  chan assembly

	// These need session.mu.
	pieces  assembly
	heard   time.Time // the last piece
	refusal error     // ends the channel after the batches that came before it
}

// openIntake needs mu.
func (s *session) openIntake(f *frame) (err error) {
	if len(f.tail) <= producerIDSize || len(f.tail) > producerIDSize+maxName {
		return violation("OPEN needs a producer of %d bytes and a name of 1 to %d", producerIDSize, maxName)
	}
	if s.server.cfg.Publish == nil {
		return fmt.Errorf("%w: this server takes no messages", ErrDenied)
	}
	in := &intake{
		session: s, channel: f.channel,
		producer: "wire/" + hex.EncodeToString(f.tail[:producerIDSize]),
		holder:   s.server.holder(string(f.tail[producerIDSize:]), false),
		batches:  make(chan assembly, maxUnacked),
	}
	if in.stop, err = s.start(s.server.producers, len(s.intakes), in.run); err == nil {
		s.intakes[f.channel] = in
	}
	return err
}

// receive takes a PUBLISH or a MORE. It needs session.mu.
func (in *intake) receive(f *frame) error {
	if in.refusal != nil {
		return nil
	}
	if f.kind == kindPublish {
		size, err := in.pieces.announced(f)
		if err != nil {
			return err
		}
		if err := in.reserve(size); err != nil {
			in.refuse(err)
			return nil
		}
		in.pieces.begin(f, size, in.session.server.spares.get(size))
	}
	records, err := in.pieces.add(f)
	if records == nil {
		in.heard = in.session.conn.heard
		return err
	}
	in.batches <- assembly{in.pieces.number, len(records), records} // reserve saw room.
	return nil
}

func (in *intake) reserve(size int) error {
	server := in.session.server
	switch {
	case size > server.largest():
		return fmt.Errorf("%w: a batch has %d bytes and the server takes %d, unless it is given more memory", weir.ErrTooLarge, size, server.largest())
	case len(in.batches) == cap(in.batches):
		return weir.Busy(0, fmt.Errorf("more than %d batches are unacknowledged", maxUnacked))
	case !server.memory.take(in.holder, size+batchOverhead):
		return errMemoryFull
	}
	return nil
}

func (in *intake) release(b assembly) {
	if b.bytes != nil {
		in.session.server.memory.give(in.holder, b.size+batchOverhead)
	}
}

// refuse takes no more batches. It needs session.mu.
func (in *intake) refuse(err error) {
	if in.refusal == nil {
		in.release(in.pieces)
		in.pieces, in.refusal = assembly{}, err
		close(in.batches)
	}
}

// run stores batches until one fails, and discards those behind it: that is what
// keeps a producer's order, and lets it know that they are not stored.
func (in *intake) run(ctx context.Context) {
	s := in.session
	defer s.forget(in.channel)
	err := in.storeAll(ctx)
	s.mu.Lock()
	in.refuse(err)
	s.mu.Unlock()
	for b := range in.batches {
		in.release(b)
	}
	if s.ctx.Err() == nil && !errors.Is(context.Cause(ctx), errCancelled) {
		s.end(link.Urgent, in.channel, err)
	}
}

func (in *intake) storeAll(ctx context.Context) error {
	to, err := in.session.server.cfg.Publish(ctx, in.holder.stream)
	if err != nil {
		return notOpened(err)
	}
	for ctx.Err() == nil {
		select {
		case <-ctx.Done():
		case b, ok := <-in.batches:
			if !ok {
				return in.refusal
			}
			if err := in.store(ctx, to, b); err != nil {
				return err
			}
		}
	}
	return errShuttingDown // In any other case nobody is listening.
}

// notOpened keeps a fault of the stream from being taken for one of the messages.
func notOpened(err error) error {
	if _, busy := weir.RetryAfter(err); busy {
		return err
	}
	if weir.IsRejected(err) || errors.Is(err, ErrDenied) {
		return marked(ErrDenied, err)
	}
	return marked(errUnavailable, err)
}

func (in *intake) store(ctx context.Context, to weir.Appender, b assembly) error {
	s := in.session
	receipt, err := in.append(ctx, to, b)
	in.release(b) // Before the answer, which may bring the next.
	outcomes, each := errors.AsType[weir.Outcomes](err)
	switch _, busy := weir.RetryAfter(err); {
	case each:
		return in.nameFaults(outcomes)
	case busy && !errors.Is(err, weir.ErrFull):
		return errors.Join(err, errUnavailable) // It may have stopped waiting for a commit that went on.
	case err != nil:
		return err
	}
	s.server.spares.put(b.bytes)
	ack := numbers{b.number, receipt.Offset, uint64(receipt.Stored), uint64(receipt.Dropped), flag(receipt.Repeat)}
	return s.conn.send(s.ctx, link.Urgent, &frame{kind: kindAck, channel: in.channel, numbers: ack})
}

func (in *intake) append(ctx context.Context, to weir.Appender, b assembly) (weir.Receipt, error) {
	messages := records(b.bytes)
	for _, err := range messages {
		if err != nil {
			return weir.Receipt{}, err
		}
	}
	ctx, cancel := context.WithTimeout(ctx, in.session.server.cfg.Hold)
	defer cancel()
	return to.Append(ctx, weir.Batch{Messages: messages, Producer: in.producer, Sequence: b.number})
}

// nameFaults tells the client which messages had their batch refused, and
// returns the error for the batch.
func (in *intake) nameFaults(outcomes weir.Outcomes) error {
	s := in.session
	refusal, named := error(outcomes), 0
	for i, err := range outcomes {
		if !weir.IsRejected(err) && !errors.Is(err, weir.ErrTooLarge) {
			continue
		}
		c, text := describe(err)
		fault := frame{kind: kindFault, channel: in.channel, numbers: numbers{uint64(i), uint64(c)}, tail: text}
		if err := s.conn.send(s.ctx, link.Urgent, &fault); err != nil {
			return err
		}
		refusal, named = err, named+1
		if named == maxFaults {
			break
		}
	}
	return refusal
}
