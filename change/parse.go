package change

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"strconv"
	"sync"
	"time"

	"github.com/go-json-experiment/json/jsontext"
)

var parsers = sync.Pool{New: func() any { return new(parser) }}

// Parse reverses [Event.AppendTo]. The event's values share body's memory. Fields
// that it does not know are ignored, but not a version or an operation.
func Parse(body []byte) (Event, error) {
	p := parsers.Get().(*parser)
	defer parsers.Put(p)
	p.body = body
	p.Reset(bytes.NewBuffer(body))
	e, err := p.event()
	if err != nil {
		return Event{}, fmt.Errorf("not a change event: %w", err)
	}
	return e, nil
}

type parser struct {
	jsontext.Decoder
	body []byte
}

func (p *parser) event() (e Event, err error) {
	var version jsontext.Value
	var op, when string
	err = p.object(func(name string) (err error) {
		switch name {
		case "v":
			version, err = p.value()
		case "table":
			e.Table, err = p.text()
		case "op":
			op, err = p.text()
		case "time":
			if when, err = p.text(); err == nil {
				e.Time, err = time.Parse(time.RFC3339Nano, when)
			}
		case "key":
			e.Key, err = p.row()
		case "old":
			e.Old, err = p.row()
		case "new":
			e.New, err = p.row()
		case "omitted":
			e.Omitted, err = p.names()
		case "types":
			e.Types, err = p.types()
		case "reason":
			e.Reason, err = p.text()
		default:
			err = p.SkipValue()
		}
		return err
	})
	switch {
	case version != nil && string(version) != strconv.Itoa(Version): // Which explains any other error.
		return e, fmt.Errorf("its version is %.20s, and this program reads version %d", version, Version)
	case err != nil:
		return e, err
	case version == nil || e.Table == "":
		return e, errors.New(`it lacks "v" or "table"`)
	}
	if _, err := p.ReadToken(); !errors.Is(err, io.EOF) {
		return e, errors.New("something follows the object")
	}
	switch e.Op = Op(op); e.Op {
	case Insert, Update, Delete, Truncate, Reset:
		return e, nil
	default:
		return e, fmt.Errorf(`its "op" is %.20q`, op)
	}
}

func (p *parser) row() (row Row, err error) {
	err = p.object(func(name string) error {
		value, err := p.value()
		row = append(row, Column{name, value})
		return err
	})
	return row, err
}

func (p *parser) types() (Types, error) {
	types := Types{}
	return types, p.object(func(column string) error {
		name, err := p.text()
		types[column] = Type(name)
		return err
	})
}

func (p *parser) names() (names []string, err error) {
	for _, err = p.token('[', "an array"); err == nil && p.PeekKind() != ']'; {
		var name string
		name, err = p.text()
		names = append(names, name)
	}
	if err == nil {
		_, err = p.ReadToken()
	}
	return names, err
}

// object calls member for each name, to read the value that follows it.
func (p *parser) object(member func(name string) error) error {
	if _, err := p.token('{', "an object"); err != nil {
		return err
	}
	for p.PeekKind() != '}' {
		name, err := p.text()
		if err != nil {
			return err
		}
		if err := member(name); err != nil {
			return err
		}
	}
	_, err := p.ReadToken()
	return err
}

func (p *parser) text() (string, error) {
	token, err := p.token('"', "a string")
	return token.String(), err
}

func (p *parser) token(kind jsontext.Kind, what string) (jsontext.Token, error) {
	token, err := p.ReadToken()
	if err == nil && token.Kind() != kind {
		err = fmt.Errorf("expected %s at %.80q", what, p.StackPointer())
	}
	return token, err
}

// value returns the next value as a part of body, which outlives the decoder.
func (p *parser) value() (jsontext.Value, error) {
	value, err := p.ReadValue()
	end := int(p.InputOffset())
	return p.body[end-len(value) : end : end], err
}
