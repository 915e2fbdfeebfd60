// Package jsonpath finds a value in a JSON document by a plain dotted path, such
// as customer.id or items.0.sku.
//
// A step is the name of a field, or a position in an array. A backslash makes the
// next character part of the name, so a\.b is one step. Nothing else is special.
package jsonpath

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unsafe"

	"github.com/tidwall/gjson"
)

// A Path leads to one value. The zero Path leads to none.
type Path struct {
	steps []string
	query string // The steps with all of gjson's syntax escaped.
}

// Parse returns the path that text spells.
func Parse(text string) (Path, error) {
	var steps []string
	var step []byte
	for i := 0; i < len(text); i++ {
		switch text[i] {
		case '.':
			steps, step = append(steps, string(step)), step[:0]
			continue
		case '\\':
			if i++; i == len(text) {
				return Path{}, fmt.Errorf("path %q ends in a backslash", text)
			}
		}
		step = append(step, text[i])
	}
	steps = append(steps, string(step))
	if slices.Contains(steps, "") {
		return Path{}, fmt.Errorf("path %q has an empty step: write names joined by dots, as in customer.id", text)
	}
	escaped := make([]string, len(steps))
	for i, step := range steps {
		escaped[i] = gjson.Escape(step)
	}
	return Path{steps: steps, query: strings.Join(escaped, ".")}, nil
}

// Steps returns the names along the path.
func (p Path) Steps() []string { return slices.Clone(p.steps) }

// Text returns a string's value, or a number or boolean exactly as written. It
// reports false if the value is missing, null, an object or an array. The result
// does not refer to body. A string with [HalfAPair] has no value, so it too is as
// written, which keeps it apart from others.
func (p Path) Text(body []byte) (string, bool) {
	if p.query == "" {
		return "", false
	}
	// GetBytes would copy the value twice, and even if it is a large object.
	switch value := gjson.Get(unsafe.String(unsafe.SliceData(body), len(body)), p.query); value.Type {
	case gjson.String:
		if HalfAPair(value) {
			return strings.Clone(value.Raw), true
		}
		return strings.Clone(value.Str), true
	case gjson.Number, gjson.True, gjson.False:
		return strings.Clone(value.Raw), true
	default:
		return "", false
	}
}

// escapes matches a surrogate pair, half of one, or the start of any other escape.
var escapes = regexp.MustCompile(`(?i)\\ud[89ab]..\\ud[c-f]..|\\ud[89a-f]..|\\.`)

// HalfAPair reports whether v is a string with a lone surrogate, as is left by
// cutting an emoji in two. Decoding replaces that, and may take the next character too.
func HalfAPair(v gjson.Result) bool {
	return strings.Contains(v.Str, "\ufffd") &&
		slices.ContainsFunc(escapes.FindAllString(v.Raw, -1), func(escape string) bool { return len(escape) == len(`\ud800`) })
}
