package ingest

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
	"strconv"

	"github.com/weirflow/weir/internal/events"
)

// unpackMemory covers the deepest value, and a piece of a string with its escapes.
const unpackMemory = 128 << 10

var errMessagePack = errors.New("malformed MessagePack")

// unpack replaces a body of MessagePack with NDJSON. It takes maps, arrays of them, and Fluent
// Bit's entries, which it writes as Fluent Bit would have: the record, with its time as "date".
func (r *Request) unpack() error {
	if err := r.reserve(unpackMemory, r.body.size()); err != nil {
		return err
	}
	defer r.unreserve()
	return r.rewrite(func(into *spool) error {
		u := unpacker{in: bufio.NewReader(r.body.section(0, r.body.size())), into: into}
		for _, end := u.in.Peek(1); !errors.Is(end, io.EOF) && u.err == nil; _, end = u.in.Peek(1) {
			u.entry()
		}
		u.flush()
		return u.err
	})
}

// An unpacker holds no value whole, and does not recurse. It stops at its first error.
type unpacker struct {
	in      *bufio.Reader
	into    *spool
	out     []byte // what is yet to go into it
	muted   bool
	open    []item // arrays and maps, with the items that each has left
	scratch []byte
	err     error
}

// An item is the head of a value. Its kind is a bracket, a quote, or scalar.
type item struct {
	kind byte
	// n counts the items or bytes that follow, and literal is all of a scalar.
	n       uint64
	literal []byte
}

const scalar = 's'

func (u *unpacker) fail(cause error) {
	if u.err == nil {
		u.err = fmt.Errorf("%w: %w", ErrInvalid, cause)
	}
}

func (u *unpacker) flush() {
	if u.err == nil && !u.muted {
		u.err = u.into.write(u.out)
		if u.into.size() > MaxBody {
			u.err = errBodyTooLarge
		}
	}
	u.out = u.out[:0]
}

func (u *unpacker) mute(muted bool) {
	u.flush()
	u.muted = muted
}

// take returns the next bytes: as many as n, if the buffer can hold them.
func (u *unpacker) take(n uint64) []byte {
	p, err := u.in.Peek(int(min(n, uint64(u.in.Size()))))
	_, _ = u.in.Discard(len(p))
	if err != nil {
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

// next returns an item, whose literal is valid until the next.
func (u *unpacker) next() item {
	literal := u.scratch[:0]
	switch c, err := u.in.ReadByte(); {
	case err != nil, c == 0xc1:
		u.fail(errMessagePack)
	case c <= 0x7f, c >= 0xe0:
		literal = strconv.AppendInt(literal, int64(int8(c)), 10)
	case c <= 0x8f:
		return item{kind: '{', n: 2 * uint64(c&0xf)}
	case c <= 0x9f:
		return item{kind: '[', n: uint64(c & 0xf)}
	case c <= 0xbf:
		return item{kind: '"', n: uint64(c & 0x1f)}
	case c <= 0xc3:
		literal = append(literal, [...]string{"null", "", "false", "true"}[c-0xc0]...)
	case c <= 0xc6:
		return item{kind: '"', n: u.unsigned(1 << (c - 0xc4))}
	case c <= 0xc9:
		literal = u.appendTime(literal, u.unsigned(1<<(c-0xc7)))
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
		literal = u.appendTime(literal, 1<<(c-0xd4))
	case c <= 0xdb:
		return item{kind: '"', n: u.unsigned(1 << (c - 0xd9))}
	case c <= 0xdd:
		return item{kind: '[', n: u.unsigned(2 << (c - 0xdc))}
	default:
		return item{kind: '{', n: 2 * u.unsigned(2<<(c-0xde))}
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

// appendTime reads an extension of that size, which must be Fluent's time, as seconds.
func (u *unpacker) appendTime(b []byte, size uint64) []byte {
	p := u.take(1 + size)
	if size != 8 || u.err != nil || p[0] != 0 {
		u.fail(errors.New("the only MessagePack extension taken is Fluent's time"))
		return b
	}
	// Fluent Bit marks the start and the end of a group with the times -1 and -2.
	seconds := int64(binary.BigEndian.Uint32(p[1:])+2) - 2
	return fmt.Appendf(b, "%d.%09d", seconds, binary.BigEndian.Uint32(p[5:]))
}

// entry writes a line for a value, for [time, map] or for [[time, metadata], map].
func (u *unpacker) entry() {
	if it := u.next(); it.kind != '[' || it.n != 2 || u.mapIsNext() {
		u.value(it)
		u.out = append(u.out, '\n')
		return
	}
	it := u.next()
	hasMetadata := it.kind == '[' && it.n == 2
	if hasMetadata {
		it = u.next()
	}
	date := bytes.Clone(it.literal)
	u.mute(true)
	if hasMetadata {
		u.value(u.next())
	}
	seconds, _, _ := bytes.Cut(date, []byte("."))
	u.mute(string(seconds) == "-1" || string(seconds) == "-2")
	if it = u.next(); it.kind != '{' || date == nil {
		u.fail(errors.New("MessagePack must be maps, or Fluent Bit's pairs of a time and a map"))
	}
	u.out = append(append(u.out, `{"date":`...), date...)
	if it.n > 0 {
		u.out = append(u.out, ',')
	}
	u.open = append(u.open, it)
	u.finish()
	u.out = append(u.out, '\n')
	u.mute(false)
}

func (u *unpacker) mapIsNext() bool {
	p, _ := u.in.Peek(1)
	return len(p) == 1 && (p[0]&0xf0 == 0x80 || p[0] == 0xde || p[0] == 0xdf)
}

func (u *unpacker) value(it item) {
	if u.begin(it) {
		u.finish()
	}
}

// begin writes a value, or reports that it has only opened it.
func (u *unpacker) begin(it item) (opened bool) {
	if len(u.out) >= minBuffer {
		u.flush()
	}
	switch it.kind {
	case scalar:
		u.out = append(u.out, it.literal...)
	case '"':
		u.quote(it.n)
	default:
		u.out, u.open = append(u.out, it.kind), append(u.open, it)
		// Up to here, one that is too deep costs only itself.
		if len(u.open) > 2*events.MaxDepth {
			u.fail(events.ErrTooDeep)
		}
		return true
	}
	return false
}

// finish writes the rest of all that is open.
func (u *unpacker) finish() {
	for first := true; len(u.open) > 0 && u.err == nil; {
		in := &u.open[len(u.open)-1]
		if in.n == 0 {
			u.out, u.open, first = append(u.out, in.kind+'}'-'{'), u.open[:len(u.open)-1], false
			continue
		}
		isName := in.kind == '{' && in.n%2 == 0
		in.n--
		if in.kind == '{' && !isName {
			u.out = append(u.out, ':')
		} else if !first {
			u.out = append(u.out, ',')
		}
		it := u.next()
		if isName && it.kind == scalar && !bytes.HasPrefix(it.literal, []byte(`"`)) {
			it.literal = strconv.AppendQuote(nil, string(it.literal)) // JSON's names are strings.
		}
		first = u.begin(it)
	}
}

// quote leaves what is not UTF-8 for the parser to find.
func (u *unpacker) quote(n uint64) {
	u.out = append(u.out, '"')
	for n > 0 && u.err == nil {
		piece := u.take(n)
		n, u.out = n-uint64(len(piece)), events.AppendEscaped(u.out, piece)
		if n > 0 {
			u.flush()
		}
	}
	u.out = append(u.out, '"')
}
