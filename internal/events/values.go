package events

import (
	"fmt"
	"io"
	"unicode/utf8"
)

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

	checker
	compact []byte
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
	n, err := v.measure()
	switch {
	case err == nil:
	case v.deepest > MaxDepth:
		return v.skip(e, ErrTooDeep)
	case n > MaxBytes:
		return v.skip(e, ErrTooLarge)
	default:
		return e, v.syntaxError(n, err)
	}

	raw := v.rest[:n]
	e.Data, e.End = raw, v.offset+int64(len(raw))
	switch {
	case len(raw) > MaxBytes:
		e.Data, e.Fault = nil, ErrTooLarge
	case raw[0] != '{':
		e.Fault = ErrNotObject
	case v.deepest > MaxDepth:
		e.Fault = ErrTooDeep
	case v.wide && !utf8.Valid(raw):
		e.Fault = ErrNotUTF8
	case v.spaced:
		v.compact = appendCompact(v.compact[:0], raw)
		e.Data = v.compact
	}
	if v.spaced {
		v.advanceLines(n)
	} else {
		v.advance(n)
	}
	return e, nil
}

// measure checks the value at the front of the window, reading more as needed.
func (v *values) measure() (int, error) {
	for {
		in := v.rest[:min(len(v.rest), maxWindow)]
		n, err := v.check(in)
		// A number or a word has no closing mark, so only the next byte can end it.
		open := err == nil && in[0] != '{' && in[0] != '[' && in[0] != '"'
		switch {
		case open && n < len(in) && !endsScalar(in[n]):
			return unexpected(in, n, "after a value")
		case open && n == maxWindow:
			return n, errUnfinished
		case n == len(in) && (open || err != nil) && v.readOn():
		default:
			return n, err
		}
	}
}

// readOn adds to an unfinished value. A large one is read until it seems to end
// or has doubled, so that small reads do not have it checked again and again.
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
		v.advanceLines(len(v.rest))
		if !v.more() {
			break
		}
	}
	e.End, e.Fault = v.offset, fault
	if l.inString || l.depth > 0 {
		return e, v.syntaxError(0, fmt.Errorf("%w, and is never closed", fault))
	}
	return e, nil
}
