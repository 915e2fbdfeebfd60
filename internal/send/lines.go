package send

import (
	"bytes"
	"errors"
	"fmt"
	"slices"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/weirflow/weir/internal/events"
)

const (
	// maxNamed is how many bad events are named before the rest are only counted.
	maxNamed = 100
	// maxLetter is the most of one event that is kept as a dead letter, which must fit a request.
	maxLetter = 31 << 20
)

// A liner turns events, good or bad, into lines for the relay.
type liner struct {
	notify func(string)
	name   string // of the input
	format events.Format
	// doubtful is set while a guess that the input is text has met nothing like JSON.
	doubtful bool

	bad    int
	unsent int // bad events that cannot be sent
}

// line returns nil if there is nothing to send. Sent is the event's extent in the
// input. The result may share memory with either.
func (l *liner) line(e events.Event, sent []byte) []byte {
	if e.Fault == nil {
		if l.doubtful && wrapsJSON(e.Data) {
			l.doubtful = false
			l.tell(e, "this looks like JSON, but the input began as text, so each line is sent as a message: --format json or text decides")
		}
		return e.Data
	}
	if l.bad++; l.bad <= maxNamed {
		l.tell(e, e.Fault.Error())
	}
	if errors.Is(e.Fault, events.ErrTooLarge) {
		return l.oversized(e, sent)
	}
	return l.broken(e)
}

func (l *liner) tell(e events.Event, what string) {
	l.notify(fmt.Sprintf("%s:%d: %s", l.name, e.Line, what))
}

// broken returns a line that the relay will reject too, and so keep as a dead letter.
func (l *liner) broken(e events.Event) []byte {
	if len(bytes.TrimSpace(e.Data)) == 0 {
		l.unsent++ // The relay would take it for a blank line.
		return nil
	}
	line := oneLine(e.Data)
	if errors.Is(e.Fault, events.ErrNotObject) && line[0] == '[' {
		return slices.Concat([]byte("["), line, []byte("]")) // On its own it would be a list of events.
	}
	return line
}

// oversized is broken for an event that is too large.
func (l *liner) oversized(e events.Event, sent []byte) []byte {
	if e.End-e.Start > maxLetter {
		l.tell(e, "only its first 31 MiB are kept in the dead letter")
	}
	switch {
	case len(sent) > events.MaxBytes:
		return oneLine(sent[:min(len(sent), maxLetter)])
	case l.format == events.Text:
		// Only as a message is it too large, and as it stands it may be a good event.
		return append(quoted([]byte(`{"message":`), sent), '}')
	}
	return quoted(nil, sent)
}

// quoted appends text as a JSON string, which by itself is no event.
func quoted(to, text []byte) []byte {
	to, _ = jsontext.AppendQuote(to, text) // What is not UTF-8 is replaced.
	return to
}

func oneLine(text []byte) []byte { return bytes.ReplaceAll(text, []byte("\n"), []byte(" ")) }
