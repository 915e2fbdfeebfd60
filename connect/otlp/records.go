package otlp

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"iter"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/weirflow/weir"
)

// A Format is how a body is written.
type Format int

// The formats. gRPC carries Protobuf.
const (
	Protobuf Format = iota + 1
	JSON
)

// maxEvents bounds what a body swells to, as each event repeats its resource and scope.
const maxEvents = 128 << 20

var (
	// ErrInvalid marks a body that is not an export of logs.
	ErrInvalid = errors.New("invalid OTLP")

	errSwollen = fmt.Errorf("%w: with a resource and scope in each, the events are over the limit of 128 MiB: send smaller batches", weir.ErrTooLarge)
	errStopped = errors.New("stopped")
)

// A Record is one log record, good or bad.
type Record struct {
	// Data is the event, or if Fault is set the record as sent; of one over 1 MiB, none.
	// It is valid until the next record is read.
	Data []byte
	// Fault is set if the record is malformed, or if its event would be over 1 MiB or
	// 1,000 levels deep. The first of those two is [weir.ErrTooLarge].
	Fault error
	// Start and End are its extent in the body.
	Start, End int64
}

// Workspace returns about the most memory that [Records] takes for a body of that size.
func Workspace(size int64) int {
	stack := min(256*size, 1<<20) // A level of nesting is a few bytes, and several calls.
	return int(min(8*size, 6*maxEvent) + stack)
}

// Records converts an uncompressed body. The sequence ends after an error, which is
// [ErrInvalid], [weir.ErrTooLarge] if the events come to over 128 MiB, or the body's own.
func Records(body *io.SectionReader, format Format) iter.Seq2[Record, error] {
	convert := func(yield func(Record, error) bool) {
		c := &converter{window: window{body: body}, format: format, yield: yield}
		err := c.walk(span{0, body.Size()}, &requestEnvelope, func(_ protowire.Number, s span) error { return c.resourceLogs(s) })
		if !errors.Is(err, errStopped) && cmp.Or(c.failed, err) != nil {
			yield(Record{}, cmp.Or(c.failed, err))
		}
	}
	// Pull runs it on a stack of its own, which is freed at the end. The caller's would stay
	// as deep as the deepest record, for as long as the sender kept its connection.
	return func(yield func(Record, error) bool) {
		next, stop := iter.Pull2(convert)
		defer stop()
		for {
			if record, err, ok := next(); !ok || !yield(record, err) {
				return
			}
		}
	}
}

type converter struct {
	window
	format     Format
	transcoder transcoder
	// The resource and the scope are rendered once, as members for each event to end with.
	resource, scope, event renderer
	made                   int
	yield                  func(Record, error) bool
}

func (c *converter) walk(s span, fields *envelope, visit visitor) error {
	if c.format == JSON && s.start < s.end {
		return c.walkJSON(s, fields, visit)
	}
	return c.walkProtobuf(s, fields, visit)
}

// load returns the message at s as protobuf, or the string there if it has no schema.
func (c *converter) load(r *renderer, s span, fields schema) (message []byte) {
	var err error
	if s.end-s.start > maxEvent {
		err = errTooLarge
	} else if s.start < s.end {
		message = c.all(s)
		if c.format == JSON {
			message, err = c.transcoder.transcode(message, fields)
		}
	}
	r.fail(err)
	return message
}

// describe renders an envelope's resource or scope, wherever among its children that is.
func (c *converter) describe(r *renderer, s span, fields *envelope, owner schema, urlName string) error {
	var last [len(fields)]span
	err := c.walk(s, fields, func(number protowire.Number, s span) error {
		last[number] = s
		return nil
	})
	r.members(c.load(r, last[ownerField], owner), owner)
	if url := c.load(r, last[urlField], nil); len(url) > 0 {
		r.member(field{kind: text, shown: urlName}, datum{bytes: url})
	}
	return err
}

func (c *converter) eachChild(s span, fields *envelope, convert func(span) error) error {
	return c.walk(s, fields, func(number protowire.Number, s span) error {
		if number != childrenField {
			return nil
		}
		return convert(s)
	})
}

func (c *converter) resourceLogs(s span) error {
	c.resource.reset(1)
	if err := c.describe(&c.resource, s, &resourceEnvelope, resourceSchema, "resource_schema_url"); err != nil {
		return err
	}
	return c.eachChild(s, &resourceEnvelope, c.scopeLogs)
}

func (c *converter) scopeLogs(s span) error {
	const opening = `"scope":{`
	c.scope.reset(2)
	c.scope.out = append(c.scope.out, opening...)
	if err := c.describe(&c.scope, s, &scopeEnvelope, scopeSchema, "schema_url"); err != nil {
		return err
	}
	if len(c.scope.out) == len(opening) {
		c.scope.out = c.scope.out[:0]
	} else {
		c.scope.close('}')
	}
	return c.eachChild(s, &scopeEnvelope, c.record)
}

func (c *converter) record(s span) error {
	e := &c.event
	e.reset(1)
	e.out = append(e.out, '{')
	e.fail(cmp.Or(c.resource.fault, c.scope.fault))
	e.members(c.load(e, s, recordSchema), recordSchema)
	record := Record{Start: s.start, End: s.end}
	if e.fits(len(c.resource.out) + len(c.scope.out) + len("}")) {
		e.out = append(append(e.out, c.resource.out...), c.scope.out...)
		e.close('}')
		record.Data = e.out
	} else if record.Fault = e.fault; s.end-s.start <= maxEvent {
		record.Data = c.all(s)
	}
	switch c.made += len(record.Data); {
	case c.failed != nil:
		return c.failed
	case c.made > maxEvents:
		return errSwollen
	case !c.yield(record, nil):
		return errStopped
	}
	return nil
}
