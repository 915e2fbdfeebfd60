package deliver

import (
	"context"
	"errors"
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

// bury stores packed letters durably.
func (d *Delivery) bury(ctx context.Context, letters []weir.Message) error {
	for _, letter := range letters {
		if d.cfg.DeadLetters == nil {
			return fmt.Errorf("deliver: the message at offset %d was %s; set Config.DeadLetters to go on past it",
				letter.Offset, Unpack(letter).Error)
		}
		batch := weir.BatchOf(letter)
		if letter.ID != (weir.ID{}) {
			// A crash before the commit brings the message here again.
			batch.Producer = fmt.Sprint(d.cfg.Name, " ", letter.ID, " ", letter.Offset)
		}
		err := d.persist(ctx, burying, func() error {
			// An append that waited for ever would never say why.
			ctx, cancel := context.WithTimeout(ctx, slowWrite)
			defer cancel()
			_, err := d.cfg.DeadLetters.Append(ctx, batch)
			if errors.Is(err, weir.ErrConflict) {
				return nil // It is there already, with other particulars.
			}
			return err
		})
		if err != nil {
			return err
		}
		d.health.dead.Add(1)
	}
	return nil
}
