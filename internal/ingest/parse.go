package ingest

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"iter"
	"math/bits"

	"github.com/cespare/xxhash/v2"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/internal/api"
	"github.com/weirflow/weir/internal/events"
)

// parse sorts the body into good and bad events.
func (r *Request) parse(body Body) error {
	if body.Logs != 0 {
		return r.parseLogs(body.Logs)
	}
	prepare := r.toUTF8
	switch body.MediaType {
	case "application/msgpack", "application/x-msgpack", "application/vnd.msgpack":
		prepare = r.unpack
	}
	if err := prepare(); err != nil {
		return err
	}
	if r.body.size() > minBuffer {
		// In memory, a scan only needs room to rewrite one event.
		need := min(int(r.body.size()), events.MaxBytes)
		if r.body.file != nil {
			need *= 2
		}
		if err := r.reserve(need, r.body.size()); err != nil {
			return err
		}
		defer r.unreserve()
	}
	r.good.expect = int(r.body.size() + r.body.size()/32)

	format := events.Values
	if body.MediaType == "text/plain" {
		format = events.Text
	} else if body.Lines {
		format = events.Lines
	}
	_, err := r.sort(format)
	if syntax, broken := errors.AsType[*events.SyntaxError](err); broken {
		var looksLikeLines bool
		err = nil
		if !events.OpensDocument(r.head(minBuffer)) {
			looksLikeLines, err = r.sort(events.Lines)
		}
		if !looksLikeLines && (err == nil || errors.Is(err, ErrInvalid)) {
			return fmt.Errorf("%w: %w", ErrInvalid, syntax)
		}
	}
	if err != nil || body.Lines {
		return err
	}
	return r.needGood("line")
}

// needGood refuses a request whose events are all bad. They are numbered by that unit.
func (r *Request) needGood(unit string) error {
	if r.Good > 0 || r.Rejected == 0 {
		return nil
	}
	kind := ErrInvalid
	if errors.Is(r.firstFault, weir.ErrTooLarge) {
		return fmt.Errorf("%s %d: %w", unit, r.Errors[0].Line, r.firstFault)
	} else if errors.Is(r.firstFault, events.ErrTooLarge) {
		kind = weir.ErrTooLarge
	}
	return fmt.Errorf("%w: %s %d: %w", kind, unit, r.Errors[0].Line, r.firstFault)
}

// sort starts afresh, and reports whether some unindented line was a whole object.
func (r *Request) sort(format events.Format) (alone bool, err error) {
	r.good.release()
	r.bad.release()
	r.Good, r.Rejected, r.Errors, r.firstFault, r.oversized, r.Fingerprint = 0, 0, nil, nil, 0, 0

	each := func(e events.Event, scanErr error) bool {
		alone, err = alone || e.Alone, scanErr
		if err == nil {
			err = r.file(e)
		}
		return err == nil
	}
	// A direct call, unlike a range over either, allocates nothing.
	if r.body.file != nil {
		events.Scan(r.body.section(0, r.body.size()), format)(each)
	} else {
		events.ScanBytes(r.body.buf, format)(each)
	}
	if err != nil {
		return alone, err
	}
	return alone, cmp.Or(r.good.finish(), r.bad.finish())
}

func (r *Request) file(e events.Event) error {
	if e.Fault != nil {
		return r.reject(e)
	}
	r.Good++
	return r.good.add(nil, e.Data)
}

// reject records a bad event as its extent, the length of its fault, the fault
// and then its bytes, unless it is too large to hold.
func (r *Request) reject(e events.Event) error {
	if r.Rejected++; r.Rejected > MaxRejected {
		return fmt.Errorf("%w: more than the limit of %d events are bad, the first at line %d: %w", ErrInvalid, MaxRejected, r.Errors[0].Line, r.firstFault)
	}
	fault := e.Fault.Error()
	if r.firstFault == nil {
		r.firstFault = e.Fault
	}
	if len(r.Errors) < maxListed {
		r.Errors = append(r.Errors, api.LineError{Line: e.Line, Error: fault})
	}
	r.Fingerprint = bits.RotateLeft64(r.Fingerprint, 1) + xxhash.Sum64(e.Data) + uint64(e.End-e.Start)
	if e.Data == nil {
		r.oversized += e.End - e.Start
	}
	head := make([]byte, 0, rejectHead+len(fault))
	for _, field := range [...]int64{e.Start, e.End, int64(len(fault))} {
		head = binary.LittleEndian.AppendUint32(head, uint32(field))
	}
	return r.bad.add(append(head, fault...), e.Data)
}

const rejectHead = 12

// Events returns the good events.
func (r *Request) Events() iter.Seq2[weir.Message, error] {
	return func(yield func(weir.Message, error) bool) {
		for record, err := range r.good.records {
			if !yield(weir.Message{Body: record}, err) {
				return
			}
		}
	}
}

// A Reject is a bad event. Its bytes are in Data, or if too many, in Oversized.
type Reject struct {
	Fault     string
	Data      []byte
	Oversized *io.SectionReader
}

// Rejects returns the bad events.
func (r *Request) Rejects() iter.Seq2[Reject, error] {
	return func(yield func(Reject, error) bool) {
		for record, err := range r.bad.records {
			var reject Reject
			if err == nil {
				field := func(i int) int64 { return int64(binary.LittleEndian.Uint32(record[4*i:])) }
				reject = Reject{Fault: string(record[rejectHead:][:field(2)]), Data: record[rejectHead+field(2):]}
				if len(reject.Data) == 0 && field(0) < field(1) {
					reject.Oversized = r.body.section(field(0), field(1))
				}
			}
			if !yield(reject, err) {
				return
			}
		}
	}
}

// RejectedBytes returns about how much it takes to store the bad events that are
// in Data, and those that are Oversized.
func (r *Request) RejectedBytes() (held, oversized int64) {
	const perLetter = 160 // its headers
	return r.bad.size() + int64(r.Rejected)*perLetter, r.oversized
}
