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

// bury stores letters durably. It must be called without mu.
func (d *Delivery) bury(letters []letter) (ok bool) {
	for _, l := range letters {
		batch := weir.BatchOf(l.Pack())
		if m := &l.Message; m.ID != (weir.ID{}) {
			// A crash before the commit brings the message here again.
			batch.Producer = fmt.Sprint(d.cfg.Name, " ", m.ID, " ", m.Offset)
		}
		ok := d.persist(d.finishing, burying, func() error {
			// An append that waited for ever would never say why.
			ctx, cancel := context.WithTimeout(d.finishing, slowWrite)
			defer cancel()
			_, err := d.cfg.DeadLetters.Append(ctx, batch)
			if errors.Is(err, weir.ErrConflict) {
				return nil // It is there already, with other particulars.
			}
			return err
		})
		if !ok {
			return false
		}
	}
	return true
}
