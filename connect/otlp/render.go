package otlp

import (
	"bytes"
	"cmp"
	"encoding/base64"
	"encoding/hex"
	"errors"
	"fmt"
	"iter"
	"math"
	"strconv"
	"time"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/weirflow/weir"
)

const (
	maxEvent = 1 << 20
	maxDepth = 1000
)

var (
	errTooLarge = fmt.Errorf("%w: with its resource and scope, the record is over the limit of 1 MiB", weir.ErrTooLarge)
	errTooDeep  = errors.New("the record is nested deeper than the limit of 1000 levels")
	errProtobuf = errors.New("malformed protobuf")
)

// A datum is one field as it is on the wire. The zero datum is an absent field.
type datum struct {
	number   protowire.Number
	wireType protowire.Type
	scalar   uint64
	bytes    []byte
}

func (d datum) is(f field) bool { return d.number == f.number && d.wireType == f.kind.wireType() }

// consumeHead reads a field's tag and then its scalar, or the length of its bytes.
// It returns how much that took, which is negative if the field is malformed.
func consumeHead(b []byte) (d datum, size int) {
	if d.number, d.wireType, size = protowire.ConsumeTag(b); size < 0 {
		return d, size
	}
	n := -1
	b = b[size:]
	switch d.wireType {
	case protowire.VarintType, protowire.BytesType:
		d.scalar, n = protowire.ConsumeVarint(b)
	case protowire.Fixed64Type:
		d.scalar, n = protowire.ConsumeFixed64(b)
	case protowire.Fixed32Type:
		var bits uint32
		bits, n = protowire.ConsumeFixed32(b)
		d.scalar = uint64(bits)
	}
	if n < 0 {
		return d, n
	}
	return d, size + n
}

// A renderer shows protobuf as JSON. It stops at its first fault.
type renderer struct {
	out   []byte
	depth int
	fault error
}

func (r *renderer) reset(depth int) { *r = renderer{out: r.out[:0], depth: depth} }
func (r *renderer) fail(err error)  { r.fault = cmp.Or(r.fault, err) }

// fits reports whether n more bytes may be added.
func (r *renderer) fits(n int) bool {
	if len(r.out)+n > maxEvent {
		r.fail(errTooLarge)
	}
	return r.fault == nil
}

func (r *renderer) data(message []byte) iter.Seq[datum] {
	return func(yield func(datum) bool) {
		for len(message) > 0 && r.fits(0) {
			d, n := consumeHead(message)
			if n < 0 || d.wireType == protowire.BytesType && d.scalar > uint64(len(message)-n) {
				r.fail(errProtobuf)
				return
			}
			message = message[n:]
			if d.wireType == protowire.BytesType {
				d.bytes, message = message[:d.scalar], message[d.scalar:]
			}
			if !yield(d) {
				return
			}
		}
	}
}

// members adds each field that is set, and a comma after it.
func (r *renderer) members(message []byte, fields schema) {
	var last [maxFieldNumber + 1]datum
	for d := range r.data(message) {
		if d.number <= maxFieldNumber {
			last[d.number] = d
		}
	}
	for _, f := range fields {
		d := last[f.number]
		if f.kind == pairs {
			d.bytes = message
		} else if d.scalar == 0 || f.kind == id && !validID(f, d.bytes) {
			continue
		}
		if d.is(f) {
			r.member(f, d)
		}
	}
}

// validID reports whether a record belongs to a trace or a span. OTLP says that with an
// id of zeros, or of another length, it does not.
func validID(f field, id []byte) bool {
	size := 8
	if f.number == traceField {
		size = 16
	}
	return len(id) == size && bytes.Count(id, []byte{0}) < size
}

func (r *renderer) member(f field, d datum) {
	r.out = append(append(append(r.out, '"'), f.shown...), `":`...)
	r.show(f.kind, d)
	r.out = append(r.out, ',')
}

func (r *renderer) show(k kind, d datum) {
	switch k {
	case text:
		r.quote(d.bytes)
	case boolean:
		r.out = strconv.AppendBool(r.out, d.scalar != 0)
	case integer, severity, flags:
		r.out = strconv.AppendInt(r.out, int64(d.scalar), 10)
	case double:
		r.double(math.Float64frombits(d.scalar))
	case blob:
		if r.fits(base64.StdEncoding.EncodedLen(len(d.bytes))) {
			r.out = append(base64.StdEncoding.AppendEncode(append(r.out, '"'), d.bytes), '"')
		}
	case id:
		if r.fits(hex.EncodedLen(len(d.bytes))) {
			r.out = append(hex.AppendEncode(append(r.out, '"'), d.bytes), '"')
		}
	case timestamp:
		at := time.Unix(int64(d.scalar/1e9), int64(d.scalar%1e9)).UTC()
		r.out = append(at.AppendFormat(append(r.out, '"'), time.RFC3339Nano), '"')
	case value:
		r.value(d.bytes)
	case pairs:
		r.list(d.bytes, d.number, "{}", (*renderer).pair)
	case object:
		r.list(d.bytes, 1, "{}", (*renderer).pair)
	case array:
		r.list(d.bytes, 1, "[]", (*renderer).value)
	}
}

// quote goes in pieces, since escapes can make a string six times as long.
func (r *renderer) quote(s []byte) {
	const piece = 16 << 10
	for first := true; (first || len(s) > 0) && r.fits(len(s)); first = false {
		n := min(len(s), piece)
		for n < min(len(s), piece+utf8.UTFMax) && !utf8.RuneStart(s[n]) {
			n++
		}
		joint := len(r.out)
		r.out, _ = jsontext.AppendQuote(r.out, s[:n]) // What is not UTF-8 becomes U+FFFD.
		s = s[n:]
		if !first {
			r.out = append(r.out[:joint-1], r.out[joint+1:]...)
		}
	}
}

func (r *renderer) double(f float64) {
	switch size := math.Abs(f); {
	case math.IsNaN(f):
		r.out = append(r.out, `"NaN"`...)
	case f > math.MaxFloat64:
		r.out = append(r.out, `"Infinity"`...)
	case f < -math.MaxFloat64:
		r.out = append(r.out, `"-Infinity"`...)
	case size >= 1e-6 && size < 1e21:
		r.out = strconv.AppendFloat(r.out, f, 'f', -1, 64)
	default:
		r.out = strconv.AppendFloat(r.out, f, 'g', -1, 64)
	}
}

func (r *renderer) value(message []byte) {
	var chosen datum
	for d := range r.data(message) {
		if int(d.number) <= len(valueSchema) && d.is(valueSchema[d.number-1]) {
			chosen = d
		}
	}
	if chosen.number == 0 {
		r.out = append(r.out, "null"...)
	} else {
		r.show(valueSchema[chosen.number-1].kind, chosen)
	}
}

func (r *renderer) pair(message []byte) {
	var keyAndValue [2][]byte
	for d := range r.data(message) {
		if d.number <= 2 {
			keyAndValue[d.number-1] = d.bytes
		}
	}
	r.quote(keyAndValue[0])
	r.out = append(r.out, ':')
	r.value(keyAndValue[1])
}

// list shows each field of that number, between brackets.
func (r *renderer) list(message []byte, number protowire.Number, brackets string, item func(*renderer, []byte)) {
	if r.depth++; r.depth > maxDepth {
		r.fail(errTooDeep)
	}
	r.out = append(r.out, brackets[0])
	for d := range r.data(message) {
		if d.number == number && d.wireType == protowire.BytesType {
			item(r, d.bytes)
			r.out = append(r.out, ',')
		}
	}
	r.close(brackets[1])
	r.depth--
}

// close puts a bracket in place of the last comma.
func (r *renderer) close(bracket byte) {
	if end := len(r.out) - 1; r.out[end] == ',' {
		r.out = r.out[:end]
	}
	r.out = append(r.out, bracket)
}
