package events

import (
	"bytes"
	"encoding/binary"
	"math/bits"
	"unicode/utf8"
)

// A lexer follows strings and brackets, and nothing else, across pieces of input.
type lexer struct {
	depth, deepest    int
	inString, escaped bool
}

// feed returns the length of b up to the end of the value, or -1 if it goes on.
// A line feed within a string also stops it, with inString still set.
func (l *lexer) feed(b []byte) int {
	for i, c := range b {
		switch {
		case l.inString && c == '\n':
			return i
		case l.escaped:
			l.escaped = false
		case c == '"':
			if l.inString = !l.inString; !l.inString && l.depth == 0 {
				return i + 1
			}
		case l.inString:
			l.escaped = c == '\\'
		case c == '{' || c == '[':
			l.depth++
			l.deepest = max(l.deepest, l.depth)
		case l.depth == 0 && endsScalar(c):
			return i
		case c == '}' || c == ']':
			if l.depth--; l.depth == 0 {
				return i + 1
			}
		}
	}
	return -1
}

func endsScalar(c byte) bool { return c <= ' ' || c == ',' || c == ']' || c == '}' }

// leavesObjectOpen reports whether line could be the first of an object's several.
func leavesObjectOpen(line []byte) bool {
	var l lexer
	return bytes.HasPrefix(line, []byte("{")) && l.feed(line) < 0 && !l.inString
}

// tooDeep reports whether value, which may be unfinished, nests past the limit.
func tooDeep(value []byte) bool {
	if len(value) <= MaxDepth || bytes.Count(value, []byte{'{'})+bytes.Count(value, []byte{'['}) <= MaxDepth {
		return false
	}
	var l lexer
	l.feed(value)
	return l.deepest > MaxDepth
}

// isPlain is a quick test that a valid object is ASCII and has no white space
// between its tokens. It is never true wrongly: such space must be a control
// character or touch punctuation. It looks at sixteen bytes at a time.
func isPlain(object []byte) bool {
	const ones = 0x0101010101010101
	suspects := func(b []byte) uint64 {
		word := binary.LittleEndian.Uint64(b)
		return (word - ones*'!' | word) & (ones * 0x80)
	}
	i := 0
	for rest := object; len(rest) >= 16; rest, i = rest[16:], i+16 {
		// The second word's marks go between the first's.
		for marks := suspects(rest)>>1 | suspects(rest[8:]); marks != 0; marks &= marks - 1 {
			if bit := bits.TrailingZeros64(marks); !plainAt(object, i+bit/8+bit%2*8) {
				return false
			}
		}
	}
	for ; i < len(object); i++ {
		if !plainAt(object, i) {
			return false
		}
	}
	return true
}

func plainAt(object []byte, i int) bool {
	c := object[i]
	return c > ' ' && c < utf8.RuneSelf || c == ' ' && !punctuation[object[i-1]] && !punctuation[object[i+1]]
}

var punctuation = [256]bool{'{': true, '}': true, '[': true, ']': true, ':': true, ',': true}

// appendCompact appends valid JSON without the white space between its tokens.
// jsontext can do this, but checks it all again, at three times the cost.
func appendCompact(dst, value []byte) []byte {
	start := 0
	for i := 0; i < len(value); i++ {
		switch c := value[i]; {
		case c == '"':
			for i++; value[i] != '"'; i++ {
				if value[i] == '\\' {
					i++
				}
			}
		case c <= ' ':
			dst, start = append(dst, value[start:i]...), i+1
		}
	}
	return append(dst, value[start:]...)
}
