package sqlsink

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/cespare/xxhash/v2"
)

var defaultSources = map[string]source{
	"id": {from: fromID}, "stream": {from: fromStream}, "received_at": {from: fromTime}, "body": {from: fromBody},
}

// A layout is how a sink fills one table, as that table is now.
type layout struct {
	table   *Table
	dialect *Dialect
	stream  string
	// naming is a digest of the settings that the ids of rows depend on.
	naming int64

	columns []string // Quoted.
	sources []source // One for each column.
	fields  *field   // Nil if no column looks inside the event.
	// keepsAll says that a column takes whatever the others leave.
	keepsAll bool

	// own is false for a table of the default shape. It is keyed if its id is unique,
	// its body exact and its rows stay, and can then tell by itself what it has been given.
	own, keyed bool
	// match is the column by which an upsert finds its row, or -1.
	match int
}

func newLayout(table *Table, s *settings, d *Dialect) (*layout, error) {
	l := &layout{
		table: table, dialect: d, stream: s.Stream, naming: int64(xxhash.Sum64String(s.Stream + "/" + s.IDPath)),
		sources: make([]source, len(table.Columns)), own: len(s.sources) > 0 || !table.hasDefaultShape(),
	}
	named := defaultSources
	if l.own {
		named = s.sources
	}
	for i, column := range table.Columns {
		l.columns = append(l.columns, d.Quote(column.Name))
		if l.own {
			l.sources[i] = source{from: fromField, path: []string{column.Name}}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(named)) {
		i := table.index(name)
		if i < 0 {
			return nil, fmt.Errorf("it has no column %q that can be given a value", name)
		}
		l.sources[i] = named[name]
	}
	for i, source := range l.sources {
		switch source.from {
		case fromNothing:
			if table.Columns[i].Required {
				return nil, fmt.Errorf("its column %s needs a value: give it a default, or say in columns what fills it", table.Columns[i].Name)
			}
		case fromField:
			l.fields = l.fields.with(source.path, i)
		case fromRest:
			l.fields, l.keepsAll = l.fields.orNew(), true
		case fromBody:
			l.keepsAll = true
		}
	}
	l.keyed = !l.own && !s.Drained && table.Column("id").Unique && !table.Column("body").Rewrites
	if l.match = l.findMatch(s.idPath); s.Upsert && l.match < 0 {
		return nil, errors.New("upsert needs a column that holds the event's id: in columns, fill one with $event_id")
	}
	return l, nil
}

func (l *layout) findMatch(idPath []string) int {
	for _, holdsID := range []func(source) bool{
		func(s source) bool { return s.from == fromID || s.from == fromEventID },
		func(s source) bool { return s.from == fromField && slices.Equal(s.path, idPath) },
		func(s source) bool {
			return s.from == fromField && slices.EqualFunc(s.path, idPath, strings.EqualFold)
		},
	} {
		if i := slices.IndexFunc(l.sources, holdsID); i >= 0 {
			return i
		}
	}
	return -1
}

func (t *Table) hasDefaultShape() bool {
	is := func(name string, kinds ...Kind) bool {
		i := t.index(name)
		return i >= 0 && (t.Columns[i].Kind == Text || t.Columns[i].Kind == Untyped || slices.Contains(kinds, t.Columns[i].Kind))
	}
	return is("id") && is("stream") && is("received_at", Time) && is("body", JSON, NumericJSON, Bytea)
}

// Column returns a column that the table is known to have.
func (t *Table) Column(name string) Column { return t.Columns[t.index(name)] }

// index finds a column by its exact name, or else in any case.
func (t *Table) index(name string) int {
	if i := slices.IndexFunc(t.Columns, func(c Column) bool { return c.Name == name }); i >= 0 {
		return i
	}
	return slices.IndexFunc(t.Columns, func(c Column) bool { return strings.EqualFold(c.Name, name) })
}

func (t *Table) equal(other *Table) bool {
	return t == other || t.Name == other.Name && t.Guarded == other.Guarded && t.Unordered == other.Unordered &&
		slices.Equal(t.Columns, other.Columns)
}
