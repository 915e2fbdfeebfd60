package otlp

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math/bits"
	"slices"

	"google.golang.org/protobuf/encoding/protowire"
)

// A span is part of a body.
type span struct{ start, end int64 }

// A visitor is given a field of an envelope, once for each item if it is repeated.
type visitor func(protowire.Number, span) error

const windowSize = 32 << 10

// A window is the part of a body that is in memory.
type window struct {
	body   *io.SectionReader
	start  int64
	bytes  []byte
	large  []byte
	failed error // the body's own error, which explains whatever else goes wrong
}

// from returns the bytes at the start of s: at least so many, if s has them and all is well.
func (w *window) from(s span, least int) []byte {
	if s.start < w.start || min(s.start+int64(least), s.end) > w.start+int64(len(w.bytes)) {
		w.start, w.bytes = s.start, w.read(w.bytes, span{s.start, min(s.start+windowSize, w.body.Size())})
	}
	return w.bytes[s.start-w.start : min(s.end-w.start, int64(len(w.bytes)))]
}

// all returns s, which is valid until the window is next used.
func (w *window) all(s span) []byte {
	if size := s.end - s.start; size <= windowSize {
		return w.from(s, int(size))
	}
	w.large = w.read(w.large, s)
	return w.large
}

func (w *window) read(buf []byte, s span) []byte {
	size := int(s.end - s.start)
	buf = slices.Grow(buf[:0], size)[:size]
	n, err := w.body.ReadAt(buf, s.start)
	if n < size {
		w.failed = err
	}
	return buf[:n]
}

func invalid(at int64, cause error) error {
	return fmt.Errorf("%w: at byte %d: %w", ErrInvalid, at, cause)
}

func (w *window) walkProtobuf(s span, fields *envelope, visit visitor) error {
	const longestHead = 20
	for s.start < s.end {
		d, n := consumeHead(w.from(s, longestHead))
		if n < 0 || d.wireType == protowire.BytesType && d.scalar > uint64(s.end-s.start-int64(n)) {
			return invalid(s.start, errProtobuf)
		}
		s.start += int64(n)
		if d.wireType != protowire.BytesType {
			continue
		}
		content := span{s.start, s.start + int64(d.scalar)}
		s.start = content.end
		if int(d.number) < len(fields) && fields[d.number] != "" {
			if err := visit(d.number, content); err != nil {
				return err
			}
		}
	}
	return nil
}

var errJSON = errors.New("this is not the JSON of an export of logs")

// walkJSON finds where values lie without holding any, as a decoder would hold a whole
// string. What is within them is checked when they are converted.
func (w *window) walkJSON(s span, fields *envelope, visit visitor) error {
	err := w.items(&s, "{}", func() error {
		key := w.skipValue(&s)
		if key.end-key.start < int64(len(`""`)) || !w.take(&s, ':') {
			return invalid(s.start, errJSON)
		}
		name := w.all(span{key.start + 1, min(key.end-1, key.start+64)})
		number := protowire.Number(slices.IndexFunc(fields[:], func(want string) bool { return isNamed(name, want) }))
		item := func() error {
			if content := w.skipValue(&s); content.start == content.end {
				return invalid(s.start, errJSON)
			} else if number >= 0 && (content.end-content.start != int64(len("null")) || string(w.all(content)) != "null") {
				return visit(number, content)
			}
			return nil
		}
		if next := w.skipSpace(&s); number >= 0 && (number == childrenField || fields == &requestEnvelope) && !bytes.HasPrefix(next, []byte("n")) {
			return w.items(&s, "[]", item)
		}
		return item()
	})
	w.skipSpace(&s)
	if err == nil && s.start < s.end {
		return invalid(s.start, errJSON)
	}
	return err
}

// items calls pass to move past each item of the object or array that s begins with.
func (w *window) items(s *span, brackets string, pass func() error) error {
	if !w.take(s, brackets[0]) {
		return invalid(s.start, errJSON)
	}
	for first := true; !w.take(s, brackets[1]); first = false {
		if !first && !w.take(s, ',') {
			return invalid(s.start, errJSON)
		}
		if err := pass(); err != nil {
			return err
		}
	}
	return nil
}

func isSpace(c byte) bool { return c == ' ' || c == '\n' || c == '\r' || c == '\t' }

func (w *window) skipSpace(s *span) (next []byte) {
	for next = w.from(*s, 1); len(next) > 0 && isSpace(next[0]); next = w.from(*s, 1) {
		s.start++
	}
	return next
}

// take passes c, if that comes next.
func (w *window) take(s *span, c byte) bool {
	if next := w.skipSpace(s); len(next) == 0 || next[0] != c {
		return false
	}
	s.start++
	return true
}

// skipValue passes a value and returns where it was. One that does not end takes all of s.
func (w *window) skipValue(s *span) span {
	next := w.skipSpace(s)
	start, depth, quoted, escaped := s.start, 0, false, false
	for ; len(next) > 0; next = w.from(*s, 1) {
		for i := 0; i < len(next); i++ {
			switch c := next[i]; {
			case escaped:
				escaped = false
			case quoted && c != '"' && c != '\\':
				i += ordinary(next[i:]) - 1
			case quoted:
				quoted, escaped = c == '\\', c == '\\'
			case c == '"':
				quoted = true
			case c == '{' || c == '[':
				depth++
			case depth == 0 && (c == ',' || c == ':' || c == '}' || c == ']' || isSpace(c)):
				s.start += int64(i)
				return span{start, s.start}
			case c == '}' || c == ']':
				depth--
			}
		}
		s.start += int64(len(next))
	}
	return span{start, s.start}
}

// ordinary counts bytes that come before any quote or backslash, of which b[0] is one.
func ordinary(b []byte) (n int) {
	const ones, highs = 0x0101010101010101, 0x8080808080808080
	for ; n+8 <= len(b); n += 8 {
		word := binary.LittleEndian.Uint64(b[n:])
		if marks := (((word ^ ones*'"') - ones) | ((word ^ ones*'\\') - ones)) &^ word & highs; marks != 0 {
			return n + bits.TrailingZeros64(marks)/8
		}
	}
	return max(n, 1)
}
