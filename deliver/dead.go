package deliver

import (
	"context"
	"fmt"
	"slices"
	"strconv"

	"github.com/weirflow/weir"
)

// A dead letter is stored as its message with these headers at the end.
const (
	sinkHeader     = "weir-sink"
	errorHeader    = "weir-error"
	attemptsHeader = "weir-attempts"
)

// A DeadLetter is a message that could not be delivered, and why.
type DeadLetter struct {
	// Message keeps its ID, time, key, headers and body.
	Message  weir.Message
	Sink     string
	Error    string
	Attempts int
}

// Pack returns the letter as one message, to store in a buffer.
func (l DeadLetter) Pack() weir.Message {
	m := l.Message
	m.Headers = append(slices.Clip(m.Headers),
		weir.Header{Name: sinkHeader, Value: l.Sink},
		weir.Header{Name: errorHeader, Value: l.Error},
		weir.Header{Name: attemptsHeader, Value: strconv.Itoa(l.Attempts)})
	return m
}

// Unpack reverses [DeadLetter.Pack]. Any other message is returned as a letter
// with no particulars.
func Unpack(m weir.Message) DeadLetter {
	l := DeadLetter{Message: m}
	if own := len(m.Headers) - 3; own >= 0 && m.Headers[own].Name == sinkHeader {
		l.Sink, l.Error = m.Header(sinkHeader), m.Header(errorHeader)
		l.Attempts, _ = strconv.Atoi(m.Header(attemptsHeader))
		l.Message.Headers = m.Headers[:own:own]
	}
	return l
}

// DeadLetterFunc makes a function a store for [Config.DeadLetters]. A letter is done
// with once it returns nil; after an error or a crash it gets the letter again.
type DeadLetterFunc func(ctx context.Context, letter DeadLetter) error

// Append calls f for each letter.
func (f DeadLetterFunc) Append(ctx context.Context, batch weir.Batch) (receipt weir.Receipt, _ error) {
	for m, err := range batch.Messages {
		if err == nil {
			err = f(ctx, Unpack(m))
		}
		if err != nil {
			return receipt, err
		}
		receipt.Stored++
	}
	return receipt, nil
}

type letter struct {
	DeadLetter
	progress *tracker // nil if the message was parked
}

// giveUp makes a message a dead letter, or with nowhere to put it, which only
// AtMostOnce allows, a loss. The caller takes it out of the lane.
func (d *Delivery) giveUp(l *lane, m weir.Message, cause error, attempts int) {
	if d.cfg.DeadLetters == nil {
		d.counts.Lost++
		d.settle(l, []weir.Message{m})
		return
	}
	next := letter{DeadLetter{Message: m, Sink: d.cfg.Name, Error: cause.Error(), Attempts: attempts}, l.partition.progress}
	if l.isParked() {
		next.progress = nil
		d.settle(l, []weir.Message{m})
	}
	d.stores.letters = append(d.stores.letters, next)
	if d.cfg.HoldKeys && l.kind() == keyLane {
		d.hold(l, true)
	}
}

// lettersAtOnce bounds what is packed for one append.
const lettersAtOnce = 256

// bury stores letters durably, and returns how many it did before the run ended.
// It must be called without mu.
func (d *Delivery) bury(letters []letter) (buried int) {
	for ok := true; ok && buried < len(letters); {
		ok = d.persist(d.finishing, burying, func() error {
			var packed []weir.Message
			for _, l := range letters[buried:min(buried+lettersAtOnce, len(letters))] {
				packed = append(packed, l.Pack())
			}
			// A crash before the commit brings these here again, perhaps in other company.
			stored, err := d.appendLetters(d.finishing, "letters of "+d.cfg.Name, packed)
			buried += stored
			if stored > 0 {
				return nil // It may only have run out of time.
			}
			return err
		})
	}
	return buried
}

// appendLetters returns how many were stored before the first that was not.
func (d *Delivery) appendLetters(ctx context.Context, scope string, packed []weir.Message) (stored int, _ error) {
	// An append that waited for ever would never say why.
	ctx, cancel := context.WithTimeout(ctx, slowWrite)
	defer cancel()
	batch := weir.BatchOf(packed...)
	batch.Scope = scope
	receipt, err := d.cfg.DeadLetters.Append(ctx, batch)
	if err != nil {
		return receipt.Stored + receipt.Dropped, err
	}
	return len(packed), nil
}

// buryLeftovers gives up on what AtMostOnce has committed and a run that has ended
// did not deliver, since no later run will fetch it. It must be called without mu.
func (d *Delivery) buryLeftovers(ctx context.Context) (err error) {
	var left []weir.Message
	d.mu.Lock()
	for _, l := range d.stores.letters {
		if l.progress != nil {
			left = append(left, l.Pack())
		}
	}
	for l := range d.allLanes {
		for _, m := range l.inWindow() {
			left = append(left, DeadLetter{Message: m, Sink: d.cfg.Name, Error: "delivery stopped before the sink had confirmed it", Attempts: l.attempts}.Pack())
		}
	}
	d.mu.Unlock()

	count := &d.counts.Lost
	if len(left) > 0 && d.cfg.DeadLetters != nil {
		if _, err = d.appendLetters(ctx, "", left); err == nil {
			count = &d.counts.Dead
		} else {
			err = fmt.Errorf("deliver: %d messages were lost at the stop: %s: %w", len(left), activityNames[burying], err)
		}
	}
	d.update(func() { *count += uint64(len(left)) })
	return err
}
