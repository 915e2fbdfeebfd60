// Package events splits a body into events, which are JSON objects, in memory
// bounded by the size of one event. An event comes out as it went in, less the
// white space between its tokens.
package events

import (
	"errors"
	"fmt"
)

// The limits on one event, as it is sent.
const (
	MaxBytes = 1 << 20
	MaxDepth = 1000
)

// What can be wrong with one event, besides a [SyntaxError].
var (
	ErrTooLarge  = errors.New("the event is over the limit of 1 MiB")
	ErrTooDeep   = errors.New("the event is nested deeper than the limit of 1000 levels")
	ErrNotObject = errors.New("an event must be a JSON object")
	ErrNotUTF8   = errors.New("the event is not valid UTF-8")
)

// A Format is a way to split input.
type Format int

const (
	// Values is any sequence of objects and arrays of objects. A syntax error ends it.
	Values Format = iota
	// Lines is Values on each line by itself. A syntax error costs its line.
	Lines
	// Stream is for input that cannot be read twice. It is Values, but a syntax
	// error costs only the rest of its line unless it is within an array or a
	// document of several lines.
	Stream
	// Text makes each line that is not blank into {"message":"..."}.
	Text
)

// An Event is one piece of the input, good or bad.
type Event struct {
	// Data is the event, or if Fault is set the bytes as sent; of one that is too
	// large, none. It is valid until the next event is read.
	Data  []byte
	Fault error
	// Line is where it begins, from 1. Start and End are its extent in the input.
	Line       int
	Start, End int64
	// Alone is set in the Lines format if the event is a whole, unindented line.
	Alone bool
}

// A SyntaxError is where input stops being JSON. Column counts bytes, from 1.
type SyntaxError struct {
	Line, Column int
	Cause        error
}

func (e *SyntaxError) Error() string {
	return fmt.Sprintf("invalid JSON at line %d, column %d: %v", e.Line, e.Column, e.Cause)
}

func (e *SyntaxError) Unwrap() error { return e.Cause }
