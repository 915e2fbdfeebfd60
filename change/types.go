package change

import (
	"maps"
	"slices"
)

// A Type says what text a column's values can have. One that is not listed here
// is to be taken for Text.
type Type string

const (
	// Text is any text at all.
	Text Type = "text"
	// Number is a JSON number, NaN, Infinity or -Infinity.
	Number Type = "number"
	// UUID is in lower case, with hyphens.
	UUID Type = "uuid"
	// Absent is that of a column which was asked for and has never been seen, so has had no values.
	Absent Type = "absent"
)

// Types has the type of each of some columns. A column that it lacks may be of any.
type Types map[string]Type

func (t Types) row() (row Row) {
	for _, column := range slices.Sorted(maps.Keys(t)) {
		row = append(row, Column{column, String(string(t[column]))})
	}
	return row
}
