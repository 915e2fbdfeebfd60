package main

import (
	"bytes"
	"fmt"
)

const (
	senders   = 16
	eventSize = 200

	// An event says whose it is and where it belongs, in digits at fixed places.
	blankEvent = `{"sender":"00","request":"00000000","line":"000","time":"2026-01-02T15:04:05.123Z","level":"info",` +
		`"service":"checkout","status":200,"took_ms":12.5,"message":"the order was accepted and is now packed"}`
	eventStart = `{"sender":"`

	senderAt, senderDigits   = len(eventStart), 2
	requestAt, requestDigits = len(`{"sender":"00","request":"`), 8
	lineAt, lineDigits       = len(`{"sender":"00","request":"00000000","line":"`), 3
)

var _ = [1]struct{}{}[len(blankEvent)-eventSize] // Compiles only if the two are equal.

// stamp makes event, a copy of any other, the given one.
func stamp(event []byte, sender, request, line int) []byte {
	putDigits(event[senderAt:][:senderDigits], sender)
	putDigits(event[requestAt:][:requestDigits], request)
	putDigits(event[lineAt:][:lineDigits], line)
	return event
}

func putDigits(field []byte, n int) {
	for i := len(field) - 1; i >= 0; i-- {
		field[i] = '0' + byte(n%10)
		n /= 10
	}
}

// eventsIn returns the events within an encoded request, without copying them.
func eventsIn(encoded []byte) (events [][]byte) {
	for {
		i := bytes.Index(encoded, []byte(eventStart))
		if i < 0 || len(encoded)-i < eventSize {
			return events
		}
		events = append(events, encoded[i:i+eventSize])
		encoded = encoded[i+eventSize:]
	}
}

// An audit checks that what came out of a server is what a load put in: each
// event, byte for byte, once, and in its sender's order.
type audit struct {
	load *load
	seen [senders]int
	want []byte
	err  error
}

func newAudit(l *load) *audit { return &audit{load: l, want: []byte(blankEvent)} }

func (a *audit) see(event []byte) {
	if a.err != nil {
		return
	}
	if len(event) != eventSize {
		a.err = fmt.Errorf("found %.300q, which is no event", event)
		return
	}
	// Any other digits fail the comparison below.
	sender := int(10*(event[senderAt]-'0')+event[senderAt+1]-'0') % senders
	n := a.seen[sender]
	if !bytes.Equal(event, stamp(a.want, sender, n/a.load.perRequest, n%a.load.perRequest)) {
		a.err = fmt.Errorf("found %s in the place of %s", event, a.want)
	}
	a.seen[sender]++
}

func (a *audit) verdict() error {
	if a.err != nil {
		return a.err
	}
	for sender, requests := range a.load.acked {
		if want := requests * a.load.perRequest; a.seen[sender] != want {
			return fmt.Errorf("found %d events of sender %d, who had %d acknowledged", a.seen[sender], sender, want)
		}
	}
	return nil
}
