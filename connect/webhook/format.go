package webhook

import (
	"bytes"
	"errors"
	"fmt"
	"slices"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/weirflow/weir"
)

// A Format is how messages make up the body of a request.
type Format int

const (
	// NDJSON is one message a line. A body that spans lines is compacted.
	NDJSON Format = iota
	// Array is one JSON array of the messages.
	Array
	// Object is one message a request, as it is.
	Object
)

type layout struct {
	name, contentType    string
	open, between, close []byte
}

var layouts = []layout{
	NDJSON: {"ndjson", "application/x-ndjson", nil, []byte("\n"), []byte("\n")},
	Array:  {"array", "application/json", []byte("["), []byte(","), []byte("]")},
	Object: {"object", "application/json", nil, nil, nil},
}

var (
	errNotJSON = weir.Reject(errors.New("the body is not one JSON value"))

	// Whether these are acceptable is for the destination to say.
	lenient = []jsontext.Options{jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true)}
)

func (f Format) known() bool { return f >= 0 && int(f) < len(layouts) }

func (f Format) String() string {
	if !f.known() {
		return fmt.Sprintf("Format(%d)", int(f))
	}
	return layouts[f].name
}

// UnmarshalText reads "ndjson", "array" or "object".
func (f *Format) UnmarshalText(text []byte) error {
	i := slices.IndexFunc(layouts, func(l layout) bool { return l.name == string(text) })
	if i < 0 {
		return fmt.Errorf("unknown format %q: use ndjson, array or object", text)
	}
	*f = Format(i)
	return nil
}

// encode lays out the messages that f can carry, and returns a nil payload if
// there are none. The outcomes reject the others, and are nil if there are none.
func (f Format) encode(msgs []weir.Message) (payload, weir.Outcomes) {
	var unfit weir.Outcomes
	l := &layouts[f]
	p := make(payload, 0, 2*len(msgs)+1)
	lead := l.open
	for i := range msgs {
		body, ok := f.carry(msgs[i].Body)
		if !ok {
			if unfit == nil {
				unfit = make(weir.Outcomes, len(msgs))
			}
			unfit[i] = errNotJSON
			continue
		}
		p, lead = p.add(lead).add(body), l.between
	}
	if len(p) == 0 {
		return nil, unfit
	}
	return p.add(l.close), unfit
}

// carry returns body as f sends it. Anything but one whole JSON value could
// pass for several messages, or none, or swallow its neighbours.
func (f Format) carry(body jsontext.Value) (_ []byte, ok bool) {
	if f == NDJSON && (bytes.IndexByte(body, '\n') >= 0 || bytes.IndexByte(body, '\r') >= 0) {
		line := body.Clone()
		err := line.Compact(lenient...)
		return line, err == nil
	}
	return body, body.IsValid(lenient...)
}
