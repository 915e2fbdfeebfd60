package events

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math/bits"
	"unicode/utf8"
)

var errUnfinished = errors.New("unexpected end of input")

// A checker holds a value to JSON's grammar, which allows repeated names and lone
// surrogate escapes. Real senders produce both.
//
// jsontext's ReadValue recurses, so a few kilobytes of brackets leave a megabyte of stack
// with the goroutine of each connection that sent them. Its SkipValue does not, but is much
// slower, and would need a second pass to find depth, white space and wide bytes.
type checker struct {
	closers []byte // the brackets that are owed
	// Of the last value: how deep it went, whether it has white space between its
	// tokens, and whether it has bytes beyond ASCII.
	deepest      int
	spaced, wide bool
}

// check returns the length of the value that b begins with, or else where it goes wrong.
func (c *checker) check(b []byte) (i int, err error) {
	*c = checker{closers: c.closers[:0]}
	for closer := byte(0); ; {
		if closer == '}' {
			if i = c.space(b, i); at(b, i) != '"' {
				return unexpected(b, i, "at the start of a name")
			}
			if i, err = c.text(b, i); err != nil {
				return i, err
			}
			if i = c.space(b, i); at(b, i) != ':' {
				return unexpected(b, i, "after a name (expecting ':')")
			}
			i++
		}

		i = c.space(b, i)
		switch first := at(b, i); first {
		case '"':
			i, err = c.text(b, i)
		case '{', '[':
			c.closers, closer = append(c.closers, closer), first+'}'-'{'
			if c.deepest = max(c.deepest, len(c.closers)); c.deepest > 10*MaxDepth {
				return i, ErrTooDeep
			}
			if i = c.space(b, i+1); at(b, i) != closer {
				continue
			}
		case 't':
			i, err = word(b, i, "true")
		case 'f':
			i, err = word(b, i, "false")
		case 'n':
			i, err = word(b, i, "null")
		default:
			i, err = number(b, i)
		}

		for err == nil && closer != 0 {
			if i = c.space(b, i); at(b, i) != closer {
				break
			}
			last := len(c.closers) - 1
			i, closer, c.closers = i+1, c.closers[last], c.closers[:last]
		}
		if err != nil || closer == 0 {
			return i, err
		}
		if at(b, i) != ',' {
			return unexpected(b, i, "after a value (expecting ',' or '"+string(closer)+"')")
		}
		i++
	}
}

// at is zero beyond the end.
func at(b []byte, i int) byte {
	if uint(i) < uint(len(b)) {
		return b[i]
	}
	return 0
}

func unexpected(b []byte, i int, where string) (int, error) {
	switch {
	case i >= len(b):
		return len(b), errUnfinished
	case b[i] >= utf8.RuneSelf:
		return i, fmt.Errorf("invalid byte %#x %s", b[i], where)
	}
	return i, fmt.Errorf("invalid character %q %s", b[i], where)
}

func (c *checker) space(b []byte, i int) int {
	const spaces = 1<<' ' | 1<<'\t' | 1<<'\n' | 1<<'\r'
	for ; uint(i) < uint(len(b)) && b[i] <= ' ' && uint64(spaces)>>b[i]&1 != 0; i++ {
		c.spaced = true
	}
	return i
}

// text passes the string whose quote is at i.
func (c *checker) text(b []byte, i int) (int, error) {
	for {
		var wide bool
		i, wide = ordinary(b, i+1)
		c.wide = c.wide || wide
		switch at(b, i) {
		case '"':
			return i + 1, nil
		case '\\':
		default:
			return unexpected(b, i, "in a string")
		}
		switch i++; at(b, i) {
		case '"', '\\', '/', 'b', 'f', 'n', 'r', 't':
		case 'u':
			for range 4 {
				if i++; !isDigit(at(b, i)) && (at(b, i)|0x20)-'a' > 'f'-'a' {
					return unexpected(b, i, `in a \u escape`)
				}
			}
		default:
			return unexpected(b, i, "after a backslash")
		}
	}
}

// ordinary passes what stands for itself in a string, eight bytes at a time: all but quotes,
// backslashes and control characters. It reports whether any of that is beyond ASCII.
func ordinary(b []byte, i int) (end int, wide bool) {
	const ones, highs = 0x0101010101010101, 0x8080808080808080
	var seen uint64
	for ; i+8 <= len(b); i += 8 {
		w := binary.LittleEndian.Uint64(b[i:])
		// A byte that is below what is taken from it borrows. The lowest such mark is exact.
		if marks := ((w - ones*' ') | ((w ^ ones*'"') - ones) | ((w ^ ones*'\\') - ones)) &^ w & highs; marks != 0 {
			return i + bits.TrailingZeros64(marks)/8, (seen|w&(marks-1)&^marks)&highs != 0
		}
		seen |= w
	}
	for ; i < len(b) && b[i] >= ' ' && b[i] != '"' && b[i] != '\\'; i++ {
		seen |= uint64(b[i])
	}
	return i, seen&highs != 0
}

func word(b []byte, i int, want string) (int, error) {
	for j := range len(want) {
		if at(b, i+j) != want[j] {
			return unexpected(b, i+j, "in the word "+want)
		}
	}
	return i + len(want), nil
}

func isDigit(c byte) bool { return c-'0' <= 9 }

func number(b []byte, i int) (_ int, err error) {
	if at(b, i) == '-' {
		i++
	} else if !isDigit(at(b, i)) {
		return unexpected(b, i, "at the start of a value")
	}
	if at(b, i) == '0' {
		i++
	} else {
		i, err = digits(b, i)
	}
	if err == nil && at(b, i) == '.' {
		i, err = digits(b, i+1)
	}
	if err == nil && at(b, i)|0x20 == 'e' {
		if i++; at(b, i) == '+' || at(b, i) == '-' {
			i++
		}
		i, err = digits(b, i)
	}
	return i, err
}

// digits passes one or more.
func digits(b []byte, start int) (int, error) {
	i := start
	for isDigit(at(b, i)) {
		i++
	}
	if i == start {
		return unexpected(b, i, "in a number")
	}
	return i, nil
}
