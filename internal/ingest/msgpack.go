package ingest

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"math"
	"strconv"

	"github.com/weirflow/weir/internal/events"
)

// unpackMemory covers the stack for the deepest value.
const unpackMemory = 1 << 20

var errMessagePack = errors.New("malformed MessagePack")

// unpack replaces a body of MessagePack with NDJSON. It takes maps, and Fluent Bit's
// entries, which it writes as Fluent Bit would have: the record, with its time as "date".
func (r *Request) unpack() error {
	release, err := r.reserve(unpackMemory)
	if err != nil {
		return err
	}
	defer release()
	return r.rewrite(func(into *spool) error {
		u := unpacker{in: bufio.NewReader(r.body.section(0, r.body.size())), into: into}
		for _, end := u.in.Peek(1); !errors.Is(end, io.EOF) && u.err == nil; _, end = u.in.Peek(1) {
			u.entry()
		}
		return u.err
	})
}

// An unpacker holds no value whole. It stops at its first error.
type unpacker struct {
	in      *bufio.Reader
	into    *spool
	muted   bool
	scratch []byte
	err     error
}

// An item is the head of a value. Its kind is a bracket, a quote, or one of these.
type item struct {
	kind byte
	// n counts the elements or bytes that follow, and literal is all of a scalar.
	n       uint64
	literal []byte
}

const (
	scalar    = 's'
	extension = 'x'
)

func (u *unpacker) fail(cause error) {
	if u.err == nil {
		u.err = fmt.Errorf("%w: %w", ErrInvalid, cause)
	}
}

func (u *unpacker) write(p ...byte) {
	if u.err == nil && !u.muted {
		if u.err = u.into.write(p); u.into.size() > MaxBody {
			u.err = errBodyTooLarge
		}
	}
}

// take returns the next bytes: as many as n, if the buffer can hold them.
func (u *unpacker) take(n uint64) []byte {
	p, err := u.in.Peek(int(min(n, uint64(u.in.Size()))))
	if _, _ = u.in.Discard(len(p)); err != nil {
		u.fail(errMessagePack)
	}
	return p
}

func (u *unpacker) unsigned(width uint64) (n uint64) {
	for _, c := range u.take(width) {
		n = n<<8 | uint64(c)
	}
	return n
}

func (u *unpacker) next() item {
	literal := u.scratch[:0]
	switch c := u.unsigned(1); {
	case c <= 0x7f, c >= 0xe0:
		literal = strconv.AppendInt(literal, int64(int8(c)), 10)
	case c <= 0x8f:
		return item{kind: '{', n: c & 0xf}
	case c <= 0x9f:
		return item{kind: '[', n: c & 0xf}
	case c <= 0xbf:
		return item{kind: '"', n: c & 0x1f}
	case c == 0xc1:
		u.fail(errMessagePack)
	case c <= 0xc3:
		literal = append(literal, [...]string{"null", "", "false", "true"}[c-0xc0]...)
	case c <= 0xc6:
		return item{kind: '"', n: u.unsigned(1 << (c - 0xc4))}
	case c <= 0xc9:
		return item{kind: extension, n: 1 + u.unsigned(1<<(c-0xc7))}
	case c == 0xca:
		literal = appendFloat(literal, float64(math.Float32frombits(uint32(u.unsigned(4)))), 32)
	case c == 0xcb:
		literal = appendFloat(literal, math.Float64frombits(u.unsigned(8)), 64)
	case c <= 0xcf:
		literal = strconv.AppendUint(literal, u.unsigned(1<<(c-0xcc)), 10)
	case c <= 0xd3:
		unused := 64 - 8<<(c-0xd0)
		literal = strconv.AppendInt(literal, int64(u.unsigned(1<<(c-0xd0)))<<unused>>unused, 10)
	case c <= 0xd8:
		return item{kind: extension, n: 1 + 1<<(c-0xd4)}
	case c <= 0xdb:
		return item{kind: '"', n: u.unsigned(1 << (c - 0xd9))}
	case c <= 0xdd:
		return item{kind: '[', n: u.unsigned(2 << (c - 0xdc))}
	default:
		return item{kind: '{', n: u.unsigned(2 << (c - 0xde))}
	}
	u.scratch = literal
	return item{kind: scalar, literal: literal}
}

func appendFloat(b []byte, f float64, bits int) []byte {
	if math.IsNaN(f) || math.IsInf(f, 0) {
		return fmt.Appendf(b, `"%v"`, f)
	}
	return strconv.AppendFloat(b, f, 'g', -1, bits)
}

// entry writes a line for a map, for [time, map] or for [[time, metadata], map].
func (u *unpacker) entry() {
	it := u.next()
	if it.kind != '[' || it.n != 2 {
		u.value(it, 0)
		u.write('\n')
		return
	}
	it = u.next()
	hasMetadata := it.kind == '[' && it.n == 2
	if hasMetadata {
		it = u.next()
	}
	date := bytes.Clone(u.date(it))
	if u.muted = true; hasMetadata {
		u.value(u.next(), 0)
	}
	// A time before 1970 marks the start or end of a group, and is no record.
	u.muted = bytes.HasPrefix(date, []byte("-"))
	if it = u.next(); it.kind != '{' || date == nil {
		u.fail(errors.New("MessagePack must be maps, or Fluent Bit's pairs of a time and a map"))
	}
	u.write([]byte(`{"date":`)...)
	if u.write(date...); it.n > 0 {
		u.write(',')
	}
	u.elements(it, 0)
	u.write('}', '\n')
	u.muted = false
}

// date returns a time in seconds, from a number or from Fluent's extension, or else nil.
func (u *unpacker) date(it item) []byte {
	if it.kind == extension && it.n == 9 && u.unsigned(1) == 0 {
		return fmt.Appendf(u.scratch[:0], "%d.%09d", int32(u.unsigned(4)), u.unsigned(4))
	}
	return it.literal
}

func (u *unpacker) value(it item, depth int) {
	switch it.kind {
	case '{', '[':
		u.write(it.kind)
		u.elements(it, depth)
		u.write(it.kind + '}' - '{')
	case '"':
		u.quote(it.n)
	default:
		if literal := u.date(it); literal != nil {
			u.write(literal...)
		} else {
			u.fail(errors.New("the only MessagePack extension taken is Fluent's time"))
		}
	}
}

func (u *unpacker) elements(of item, depth int) {
	// Up to here, one that is too deep costs only itself.
	if depth > 2*events.MaxDepth {
		u.fail(events.ErrTooDeep)
	}
	for i := uint64(0); i < of.n && u.err == nil; i++ {
		if i > 0 {
			u.write(',')
		}
		if of.kind == '{' {
			u.value(u.next(), depth+1)
			u.write(':')
		}
		u.value(u.next(), depth+1)
	}
}

// quote leaves what is not UTF-8 for the parser to find.
func (u *unpacker) quote(n uint64) {
	u.write('"')
	for n > 0 && u.err == nil {
		piece := u.take(n)
		n, u.scratch = n-uint64(len(piece)), u.scratch[:0]
		for _, c := range piece {
			switch i := bytes.IndexByte([]byte("\"\\\n\r\t"), c); {
			case i >= 0:
				u.scratch = append(u.scratch, '\\', `"\nrt`[i])
			case c < ' ':
				u.scratch = fmt.Appendf(u.scratch, `\u%04x`, c)
			default:
				u.scratch = append(u.scratch, c)
			}
		}
		u.write(u.scratch...)
	}
	u.write('"')
}
