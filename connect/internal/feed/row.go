package feed

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/weirflow/weir/change"
)

// Null is the value of SQL's NULL.
var Null = jsontext.Value("null")

// Row takes an insert, update or delete, whose primary key has the columns in key.
// In e.New, a nil value means that it is unchanged. Row may alter the rows.
func (w *Writer) Row(ctx context.Context, e change.Event, key []string) error {
	// A row counts as two steps, whether or not its key is seen to change.
	end := w.tx.steps + 2
	defer func() { w.tx.steps = end }()

	for i, c := range e.New {
		if c.Value == nil {
			e.New[i].Value = e.Old.Value(c.Name)
		}
	}
	e.New = slices.DeleteFunc(e.New, func(c change.Column) bool { return c.Value == nil })
	needed := w.feed.cfg.Columns[e.Table]
	if column := cmp.Or(lacking(&e, key), lacking(&e, needed)); column != "" {
		return w.Reset(ctx, e.Table, fmt.Sprintf("a row changed, and the log does not have its column %q", column))
	}
	w.trim(&e, key, needed)

	if e.Op == change.Delete {
		e.Key = pick(e.Old, key)
		return w.step(ctx, &e)
	}
	e.Key = pick(e.New, key)
	if e.Op == change.Update && slices.ContainsFunc(e.Key, func(c change.Column) bool { return !bytes.Equal(c.Value, e.Old.Value(c.Name)) }) {
		gone := change.Event{Table: e.Table, Op: change.Delete, Key: pick(e.Old, key), Old: e.Old, Omitted: e.Omitted}
		if err := w.step(ctx, &gone); err != nil {
			return err
		}
		e.Op = change.Insert
	}
	return w.step(ctx, &e)
}

// lacking returns one of columns that the event should have and does not.
func lacking(e *change.Event, columns []string) string {
	for _, column := range columns {
		if e.Op != change.Insert && e.Old.Value(column) == nil || e.Op != change.Delete && e.New.Value(column) == nil {
			return column
		}
	}
	return ""
}

func pick(row change.Row, columns []string) change.Row {
	picked := make(change.Row, len(columns))
	for i, name := range columns {
		picked[i] = change.Column{Name: name, Value: row.Value(name)}
	}
	return picked
}

// trim leaves out the largest columns of an event that is too large. Whole, it could
// be refused further on, and then a cache would never hear of the change.
func (w *Writer) trim(e *change.Event, key, needed []string) {
	for size(e, key) > w.feed.cfg.MaxEventBytes {
		var largest change.Column
		for _, c := range slices.Concat(e.Old, e.New) {
			if len(c.Value) > len(largest.Value) && !slices.Contains(key, c.Name) && !slices.Contains(needed, c.Name) {
				largest = c
			}
		}
		if largest.Value == nil {
			break
		}
		named := func(c change.Column) bool { return c.Name == largest.Name }
		e.Old, e.New = slices.DeleteFunc(e.Old, named), slices.DeleteFunc(e.New, named)
		e.Omitted = append(e.Omitted, largest.Name)
	}
	if len(e.Omitted) > 0 {
		w.feed.trimmed.Add(1)
	}
}

// size is a little more than the length of the event's JSON, if no name needs escaping.
func size(e *change.Event, key []string) int {
	const envelope, punctuation = 128, len(`"":,`)
	n := envelope + len(e.Table)
	for _, row := range []change.Row{e.Old, e.New} {
		for _, c := range row {
			n += punctuation + len(c.Name) + len(c.Value)
		}
	}
	for _, name := range key {
		n += punctuation + len(name) + max(len(e.Old.Value(name)), len(e.New.Value(name)))
	}
	for _, name := range e.Omitted {
		n += punctuation + len(name)
	}
	return n
}
