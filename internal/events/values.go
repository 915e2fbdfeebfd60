package events

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"
)

// JSON's grammar allows repeated names and lone surrogate escapes, and real
// senders produce both. The second option is for the escapes; UTF-8 is checked apart.
var grammarOnly = []jsontext.Options{jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true)}

var errUnfinished = errors.New("unexpected end of input")

// An arrayState is a position in an array at the top level.
type arrayState int

const (
	outside arrayState = iota
	beforeFirst
	afterElement
	afterComma
)

// values reads a sequence of values, and of the elements of arrays.
type values struct {
	window
	array     arrayState
	arrayLine int // where the array opened

	decoder jsontext.Decoder
	pending bytes.Buffer // lets the decoder read the window in place
	// The decoder was given the input from one of these offsets to the other.
	decodingFrom, decodingTo int64
	compact                  []byte
}

// next returns the next event, io.EOF, or a *SyntaxError.
func (v *values) next() (Event, error) {
	for {
		c, ok := v.peekToken()
		switch {
		case !ok && v.array == outside:
			return Event{}, io.EOF
		case !ok:
			return Event{}, v.syntaxError(0, errUnfinished)
		case c == '[' && v.array == outside:
			v.array, v.arrayLine = beforeFirst, v.line
		case c == ']' && (v.array == beforeFirst || v.array == afterElement):
			v.array = outside
		case c == ',' && v.array == afterElement:
			v.array = afterComma
		case v.array == afterElement:
			return Event{}, v.syntaxError(0, fmt.Errorf("invalid character %q after an array element (expecting ',' or ']')", c))
		default:
			e, err := v.value()
			if err == nil && v.array != outside {
				v.array = afterElement
			}
			return e, err
		}
		v.advance(1)
	}
}

// value reads the value at the front of the window.
func (v *values) value() (Event, error) {
	e := Event{Line: v.line, Start: v.offset}
	raw, err := v.decode()
	if err != nil {
		failedAt := 0
		if syntactic, ok := errors.AsType[*jsontext.SyntacticError](err); ok {
			failedAt, err = int(syntactic.ByteOffset), syntactic.Err
		}
		if errors.Is(err, io.ErrUnexpectedEOF) {
			failedAt, err = min(len(v.rest), maxWindow), errUnfinished
		}
		switch {
		case tooDeep(v.rest[:failedAt]):
			return v.skip(e, ErrTooDeep)
		case failedAt > MaxBytes:
			return v.skip(e, ErrTooLarge)
		}
		return e, v.syntaxError(failedAt, err)
	}

	e.Data, e.End = raw, v.offset+int64(len(raw))
	switch {
	case len(raw) > MaxBytes:
		e.Data, e.Fault = nil, ErrTooLarge
	case raw[0] != '{':
		e.Fault = ErrNotObject
	case tooDeep(raw):
		e.Fault = ErrTooDeep
	case isPlain(raw):
		v.advance(len(raw))
		return e, nil
	case !utf8.Valid(raw):
		e.Fault = ErrNotUTF8
	default:
		v.compact = appendCompact(v.compact[:0], raw)
		e.Data = v.compact
	}
	v.advanceLines(len(raw))
	return e, nil
}

// decode validates the value at the front of the window, reading more as needed.
func (v *values) decode() ([]byte, error) {
	// Objects one after another need no new start. Anything else is looked at afresh.
	if v.array == outside && v.rest[0] == '{' && v.decodingTo == v.offset+int64(len(v.rest)) {
		raw, err := v.decoder.ReadValue()
		if err == nil && v.decodingFrom+v.decoder.InputOffset() == v.offset+int64(len(raw)) {
			return v.rest[:len(raw)], nil
		}
	}
	for {
		in := v.rest[:min(len(v.rest), maxWindow)]
		v.pending = *bytes.NewBuffer(in)
		v.decoder.Reset(&v.pending, grammarOnly...)
		v.decodingFrom, v.decodingTo = v.offset, v.offset+int64(len(v.rest))
		raw, err := v.decoder.ReadValue()
		// A number or a word has no closing mark, so only the next byte can end it.
		open := err == nil && in[0] != '{' && in[0] != '[' && in[0] != '"'
		switch {
		case open && len(raw) < len(in) && !endsScalar(in[len(raw)]):
			return nil, &jsontext.SyntacticError{ByteOffset: int64(len(raw)), Err: fmt.Errorf("invalid character %q after a value", in[len(raw)])}
		case open && len(raw) == maxWindow:
			return nil, io.ErrUnexpectedEOF
		case open && len(raw) == len(in), err != nil && errors.Is(err, io.ErrUnexpectedEOF):
			if v.readOn() {
				continue
			}
		}
		return v.rest[:len(raw)], err
	}
}

// readOn adds to an unfinished value. A large one is read until it seems to end
// or has doubled, so that small reads do not have it decoded again and again.
func (v *values) readOn() bool {
	had := len(v.rest)
	if had < 16<<10 {
		return v.more()
	}
	var l lexer
	l.feed(v.rest)
	for fed := had; fed < 2*had && v.more() && l.feed(v.rest[fed:]) < 0; {
		fed = len(v.rest)
	}
	return len(v.rest) > had
}

// skip passes a value that is over a limit, without checking its grammar.
func (v *values) skip(e Event, fault error) (Event, error) {
	var l lexer
	for {
		n := l.feed(v.rest)
		if n >= 0 {
			v.advanceLines(n)
			break
		}
		if v.advanceLines(len(v.rest)); !v.more() {
			break
		}
	}
	e.End, e.Fault = v.offset, fault
	if l.inString || l.depth > 0 {
		return e, v.syntaxError(0, fmt.Errorf("%w, and is never closed", fault))
	}
	return e, nil
}
