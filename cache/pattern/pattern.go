// Package pattern finds the cache keys that a change to a row names. It is what
// the sinks of packages cache and connect/redis have in common.
//
// A pattern is text with columns in braces, such as user:{id}. Doubled braces
// stand for themselves. A column's value goes in as [change.Row.Text] gives it.
//
// Where the value is not known, as after a truncate, a column stands for any value of its
// [change.Type], and for any text if that is not known either. {id:nocolon} promises that
// the column holds no colon, so that user:{id:nocolon} never matches user:7:orders.
package pattern

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/weirflow/weir/change"
)

// A Pattern is the form of one table's keys.
type Pattern struct {
	text     string
	literals []string // around and between the columns
	columns  []string
	noColon  []bool // for each column
}

var token = regexp.MustCompile(`\{\{|\}\}|\{[^{}]*\}|[{}]|[^{}]+`)

// Parse reads a pattern.
func Parse(text string) (*Pattern, error) {
	if text == "" || !utf8.ValidString(text) {
		return nil, errors.New("a key pattern must be text, such as user:{id}")
	}
	p := &Pattern{text: text}
	var literal strings.Builder
	for _, t := range token.FindAllString(text, -1) {
		switch {
		case t == "{" || t == "}":
			return nil, fmt.Errorf("key pattern %q has a %s without its pair: double it to mean the character", text, t)
		case t == "{{" || t == "}}":
			t = t[:1]
		case t[0] == '{':
			column, noColon := strings.CutSuffix(t[1:len(t)-1], ":nocolon")
			if column == "" || column != strings.TrimSpace(column) {
				return nil, fmt.Errorf("key pattern %q needs a column's name, and nothing else, in %s", text, t)
			}
			p.literals, p.columns, p.noColon = append(p.literals, literal.String()), append(p.columns, column), append(p.noColon, noColon)
			literal.Reset()
			continue
		}
		literal.WriteString(t)
	}
	p.literals = append(p.literals, literal.String())
	return p, nil
}

func (p *Pattern) String() string { return p.text }

// Columns returns the columns that the pattern names, in order.
func (p *Pattern) Columns() []string { return slices.Clone(p.columns) }

// Literals returns the text before, between and after the columns.
func (p *Pattern) Literals() []string { return slices.Clone(p.literals) }

// expression matches the keys that rows of those types could have.
func (p *Pattern) expression(types change.Types) string {
	var b strings.Builder
	for i, column := range p.columns {
		b.WriteString(regexp.QuoteMeta(p.literals[i]))
		switch {
		case types[column] == change.Number:
			b.WriteString(`(?:-?\d+(?:\.\d+)?(?:[eE][-+]?\d+)?|NaN|-?Infinity)`)
		case types[column] == change.UUID:
			b.WriteString(`[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}`)
		case types[column] == change.Absent:
			b.WriteString(`[^\s\S]`) // Nothing matches.
		case p.noColon[i]:
			b.WriteString(`[^:]*`)
		default:
			b.WriteString(`.*`)
		}
	}
	return b.String() + regexp.QuoteMeta(p.literals[len(p.columns)])
}

// key returns a row's key, taking each column from the first of rows that has it.
// A row has no key if a column is NULL, and an unknown one if a column is missing.
func (p *Pattern) key(rows ...change.Row) (key string, exists bool, missing string) {
	var b strings.Builder
	for i, column := range p.columns {
		at := slices.IndexFunc(rows, func(r change.Row) bool { return r.Value(column) != nil })
		if at < 0 {
			missing = column
			continue
		}
		value, ok := rows[at].Text(column)
		if !ok {
			return "", false, ""
		}
		b.WriteString(p.literals[i])
		b.WriteString(value)
	}
	b.WriteString(p.literals[len(p.columns)])
	return b.String(), missing == "", missing
}
