package sqlsink

import (
	"strconv"
	"strings"

	"github.com/tidwall/gjson"
)

// A field is a node in the tree of the paths that fill columns. With it, one pass
// over an event finds every column's value and what is left over.
type field struct {
	columns []int // Those that take this very value.
	// A name is looked for as it is, and then in lower case, since SQL folds the
	// names of columns and JSON does not.
	exact, folded map[string]*field
}

func (f *field) orNew() *field {
	if f == nil {
		return &field{exact: map[string]*field{}, folded: map[string]*field{}}
	}
	return f
}

// with adds a path to the tree, which may be nil.
func (f *field) with(path []string, column int) *field {
	f = f.orNew()
	if len(path) == 0 {
		f.columns = append(f.columns, column)
		return f
	}
	child := f.exact[path[0]].with(path[1:], column)
	f.exact[path[0]], f.folded[strings.ToLower(path[0])] = child, child
	return f
}

// child returns the node for a field of parent, or nil. A node goes to a field of
// exactly its name before one that differs in case.
func (f *field) child(name string, parent gjson.Result) *field {
	if child := f.exact[name]; child != nil {
		return child
	}
	child := f.folded[strings.ToLower(name)]
	if child != nil {
		for other := range parent.ForEach {
			if f.exact[other.Str] == child {
				return nil
			}
		}
	}
	return child
}

// A sorting is one event's values, sorted into columns.
type sorting struct {
	values []gjson.Result // By column.
	left   []string       // The paths of what no column takes.
}

// sort gives the members of an object or an array to their columns. It returns
// the others, as the text between an object's braces.
func (s *sorting) sort(f *field, parent gjson.Result, prefix string) (rest []byte) {
	for key, value := range parent.ForEach {
		name := key.Str
		if key.Type == gjson.Number {
			name = strconv.Itoa(int(key.Num))
		}
		if left := s.place(f.child(name, parent), value, prefix+name); left != "" {
			if rest != nil {
				rest = append(rest, ',')
			}
			rest = append(append(append(rest, key.Raw...), ':'), left...)
		}
	}
	return rest
}

// place gives one value to its columns, and returns what is left of it as JSON.
func (s *sorting) place(f *field, value gjson.Result, path string) (left string) {
	if f == nil || len(f.columns) > 0 && s.values[f.columns[0]].Exists() {
		s.left = append(s.left, path)
		return value.Raw
	}
	for _, column := range f.columns {
		s.values[column] = value
	}
	before := len(s.left)
	var rest []byte
	if len(f.exact) > 0 && value.Type == gjson.JSON {
		rest = s.sort(f, value, path+".")
	}
	switch {
	case len(f.columns) > 0: // Taken whole.
		s.left = s.left[:before]
		return ""
	case value.IsObject() && rest != nil:
		return "{" + string(rest) + "}"
	case rest == nil && (value.Type == gjson.JSON || value.Type == gjson.Null):
		return ""
	default: // An array with some elements taken out would be another array.
		s.left = append(s.left[:before], path)
		return value.Raw
	}
}
