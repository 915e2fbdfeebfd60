package change

import (
	"github.com/go-json-experiment/json/jsontext"
)

// A Row is some or all of a row's columns, in the table's order.
type Row []Column

// A Column is a name and its value, which is a JSON number, string, boolean or
// null; see [Row.Text].
type Column struct {
	Name  string
	Value jsontext.Value
}

// String returns text as a column's value.
func String[S string | []byte](text S) jsontext.Value {
	return appendString(make([]byte, 0, len(text)+2), text)
}

// Value returns a column's JSON, which is null for SQL's NULL, or nil if the
// column is absent.
func (r Row) Value(column string) jsontext.Value {
	for _, c := range r {
		if c.Name == column {
			return c.Value
		}
	}
	return nil
}

// Text returns a column's value as an application would write it in a cache key.
// It reports false if the column is NULL or absent, which [Row.Value] tells apart.
//
//	integer, decimal  every digit: -7, 18446744073709551615, 1.50
//	boolean           true, false (in MySQL it is an integer)
//	text, enum, json  as it is; char(n) without its padding
//	uuid              lower case, with hyphens
//	binary            lower-case hexadecimal
//	date              2026-01-02
//	instant           2026-01-02T03:04:05.678Z, as [time.RFC3339Nano] in UTC
//	date and time     the same without the Z, where the type has no zone
func (r Row) Text(column string) (text string, ok bool) {
	switch value := r.Value(column); value.Kind() {
	case 0, 'n':
		return "", false
	case '"':
		unquoted, err := jsontext.AppendUnquote(make([]byte, 0, 64), value)
		return string(unquoted), err == nil
	default:
		return string(value), true
	}
}

// AppendTo appends the row to b as a JSON object.
func (r Row) AppendTo(b []byte) []byte {
	b = append(b, '{')
	for i, c := range r {
		if i > 0 {
			b = append(b, ',')
		}
		b = append(append(appendString(b, c.Name), ':'), c.Value...)
	}
	return append(b, '}')
}

func (r Row) appendField(b []byte, opening string) []byte {
	if len(r) == 0 {
		return b
	}
	return r.AppendTo(append(b, opening...))
}
