package myfeed

import (
	"bytes"
	"context"
	"reflect"
	"slices"
	"strings"

	"github.com/go-mysql-org/go-mysql/mysql"
	"github.com/go-mysql-org/go-mysql/replication"

	"github.com/weirflow/weir/change"
	"github.com/weirflow/weir/connect/internal/feed"
)

const (
	undecodable   = "the binlog has rows of a type that the feed cannot decode"
	cascadeReason = "a foreign key may have cascaded to it, which the binlog does not show"
)

// tableID is at the start of a table map, and of the rows that refer to it.
func tableID(e event) uint64 { return mysql.FixedLengthInt(e.body()[:6]) }

// mappedName reads no more of a table map than is needed to pass over it.
func mappedName(e event) name {
	database := e.body()[8:] // Each name has its length before it and a zero after.
	table := database[int(database[0])+2:]
	return name{string(database[1 : 1+int(database[0])]), string(table[1 : 1+int(table[0])])}
}

// tableMap takes the description of a table whose rows follow.
func (r *reader) tableMap(ctx context.Context, e event) error {
	n, id := mappedName(e), tableID(e)
	delete(r.mapped, id)
	t := r.catalog.find(n)
	if t == nil {
		return nil
	}
	m, err := parse[*replication.TableMapEvent](r.log.parser, e)
	if err != nil {
		return r.reset(ctx, t.reaches, undecodable)
	} else if len(m.ColumnName) == 0 {
		return r.reset(ctx, t.reaches, "the binlog has rows with no column names; binlog_row_metadata must be FULL")
	}
	description := e.body()[8 : len(e.body())-r.log.parser.trailer]
	l := r.layouts[t]
	if l == nil || !bytes.Equal(l.description, description) {
		if l, err = r.server.layoutOf(t, m); err != nil {
			return err
		}
		l.description, r.layouts[t] = description, l
	}
	r.mapped[id] = l
	return nil
}

func (r *reader) rows(ctx context.Context, e event) error {
	l := r.mapped[tableID(e)]
	if l == nil {
		return nil
	}
	rows, err := parse[*replication.RowsEvent](r.log.parser, e)
	if err != nil {
		return r.reset(ctx, l.reaches, undecodable)
	}
	if l.followed != "" {
		if err := r.changes(ctx, l, rows); err != nil {
			return err
		}
	}
	return r.reset(ctx, l.cascades(rows), cascadeReason)
}

func (r *reader) changes(ctx context.Context, l *layout, rows *replication.RowsEvent) error {
	if now, err := r.admit(ctx, l.followed); !now {
		return err
	}
	for i := 0; i < len(rows.Rows); i++ {
		e := change.Event{Table: l.followed}
		first, err := l.row(rows, i)
		if err != nil {
			return err
		}
		switch rows.Type() {
		case replication.EnumRowsEventTypeInsert:
			e.Op, e.New = change.Insert, known(first)
		case replication.EnumRowsEventTypeDelete:
			e.Op, e.Old = change.Delete, known(first)
		default: // Each row comes twice.
			i++
			e.Op, e.Old = change.Update, known(first)
			if e.New, err = l.row(rows, i); err != nil {
				return err
			}
		}
		if err := r.out.Row(ctx, e, l.key); err != nil {
			return err
		}
	}
	return nil
}

// row returns one image of a row. A column that it lacks has no value, which after
// an update means that it is unchanged.
func (l *layout) row(rows *replication.RowsEvent, i int) (change.Row, error) {
	row := make(change.Row, 0, len(l.columns))
	for j, value := range rows.Rows[i] {
		c := change.Column{Name: l.columns[j].name}
		if _, partial := value.(*replication.JsonDiff); partial {
			continue // It has changed, but the binlog does not say to what.
		} else if value != nil {
			var err error
			if c.Value, err = l.columns[j].json(value); err != nil {
				return nil, err
			}
		} else if !slices.Contains(rows.SkippedColumns[i], j) {
			c.Value = feed.Null
		}
		row = append(row, c)
	}
	return row, nil
}

func known(row change.Row) change.Row {
	return slices.DeleteFunc(row, func(c change.Column) bool { return c.Value == nil })
}

// cascades returns the followed tables that the rows' changes may have reached.
func (l *layout) cascades(rows *replication.RowsEvent) (tables []string) {
	switch rows.Type() {
	case replication.EnumRowsEventTypeInsert:
		return nil
	case replication.EnumRowsEventTypeDelete:
		return l.onDelete
	}
	if len(l.onUpdate) == 0 {
		return nil
	}
	for j, c := range l.columns {
		reached := l.onUpdate[strings.ToLower(c.name)]
		for i := 0; len(reached) > 0 && i < len(rows.Rows); i += 2 {
			set, hadOld := !slices.Contains(rows.SkippedColumns[i+1], j), !slices.Contains(rows.SkippedColumns[i], j)
			if set && (!hadOld || !reflect.DeepEqual(rows.Rows[i][j], rows.Rows[i+1][j])) {
				tables = append(tables, reached...)
				break
			}
		}
	}
	return tables
}
