package config

import (
	"maps"
	"slices"
	"strings"

	"github.com/goccy/go-yaml/ast"
)

// A typed mapping has the fields of every type of sink, source or buffer, and knows
// which of them were given.
type typed[Fields any] struct {
	fields  Fields
	present map[string]place
}

// A place is where a value is, whatever it is.
type place struct{ line int }

func (p *place) UnmarshalYAML(node ast.Node) error {
	p.line = node.GetToken().Position.Line
	return nil
}

func (t *typed[Fields]) UnmarshalYAML(decode func(any) error) error {
	if err := decode(&t.fields); err != nil {
		return err
	}
	return decode(&t.present)
}

// keys are those that one type needs and those that it may have, between spaces.
type keys struct{ needs, may string }

func (k keys) has(key string) bool {
	return key == "type" || slices.Contains(strings.Fields(k.needs+" "+k.may), key)
}

// typeOf returns the type of what is called "the kind name", and checks its keys.
func typeOf[T ~string](c *checker, kind, name string, given scalar, present map[string]place, types map[T]keys) (t T) {
	choices := map[string]T{}
	for t := range types {
		choices[string(t)] = t
	}
	set(c, &t, "type", given, asOneOf(choices))
	if t == "" {
		if given.line == 0 {
			for _, at := range present {
				given.line = max(given.line, at.line)
			}
			c.fail(given, "the %s %s needs a type", kind, name)
		}
		return t
	}
	for _, key := range slices.Sorted(maps.Keys(present)) {
		if !types[t].has(key) {
			c.fail(scalar{line: present[key].line}, "a %s %s has no %s", t, kind, key)
		}
	}
	for key := range strings.FieldsSeq(types[t].needs) {
		if present[key].line == 0 && strings.HasSuffix(key, "s") {
			c.fail(given, "the %s %s needs %s", kind, name, key)
		} else if present[key].line == 0 {
			c.fail(given, "the %s %s needs a %s", kind, name, key)
		}
	}
	return t
}

// A list may be written as its one item.
type list []scalar

func (l *list) UnmarshalYAML(decode func(any) error) error {
	if decode((*[]scalar)(l)) == nil {
		return nil
	}
	*l = make(list, 1)
	return decode(&(*l)[0])
}

// listOf keeps an empty list apart from an absent one.
func listOf[T any](c *checker, key string, scalars []scalar, parse func(string) (T, error)) (values []T) {
	if scalars != nil {
		values = make([]T, len(scalars))
	}
	for i, s := range scalars {
		set(c, &values[i], key, s, parse)
	}
	return values
}

func (c *checker) texts(scalars map[string]scalar) (texts map[string]string) {
	if scalars != nil {
		texts = map[string]string{}
	}
	for _, key := range slices.Sorted(maps.Keys(scalars)) {
		var text string
		set(c, &text, key, scalars[key], asText)
		texts[key] = text
	}
	return texts
}
