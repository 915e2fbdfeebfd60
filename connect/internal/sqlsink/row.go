package sqlsink

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
	"unsafe"

	"github.com/tidwall/gjson"

	"github.com/weirflow/weir"
)

// A row is what one message puts in a table.
type row struct {
	cells    []cell   // By column.
	unmapped []string // The fields that it leaves out.
}

// A cell that is not set leaves its column to the table.
type cell struct {
	set   bool
	value any
}

// Borrow views bytes that nobody will change as a string.
func Borrow(b []byte) string { return unsafe.String(unsafe.SliceData(b), len(b)) }

// row converts a message. An error is the message's fault.
func (l *layout) row(m *weir.Message) (row, error) {
	body := Borrow(m.Body)
	event := sorting{values: make([]gjson.Result, len(l.sources))}
	var rest []byte
	if l.fields != nil {
		object := gjson.Parse(body)
		if !object.IsObject() || !gjson.Valid(body) {
			return row{}, errors.New("the event is not a JSON object")
		}
		rest = event.sort(l.fields, object, "")
	}

	r, filled := row{cells: make([]cell, len(l.sources))}, false
	for i, source := range l.sources {
		column, value := &l.table.Columns[i], event.values[i]
		switch source.from {
		case fromField:
			filled = filled || value.Exists()
		case fromRest:
			value, filled = gjson.Result{Type: gjson.JSON, Raw: "{" + string(rest) + "}"}, filled || rest != nil
		case fromBody:
			value, filled = gjson.Result{Type: gjson.JSON, Raw: body}, true
		case fromID:
			value = stringValue(string(AppendID(nil, l.stream, m)))
		case fromEventID:
			value = stringValue(m.EventID)
		case fromKey:
			value = stringValue(Borrow(m.Key))
		case fromStream:
			value = gjson.Result{Type: gjson.String, Str: l.stream, Raw: quoteJSON(l.stream)}
		case fromTime:
			r.cells[i] = cell{true, l.dialect.timeArgument(receivedAt(m), column.Kind)}
		}
		if value.Exists() {
			argument, err := l.dialect.argument(value, column, source.epoch)
			if err != nil {
				return row{}, fmt.Errorf("column %s (%s): %w", column.Name, column.Type, err)
			}
			r.cells[i] = cell{true, argument}
		}
	}
	if !filled {
		return row{}, fmt.Errorf("the event fills no column: its fields are [%.200s]", strings.Join(event.left, ", "))
	}
	if !l.keepsAll {
		r.unmapped = event.left
	}
	return r, nil
}

// receivedAt returns a message's time as it is stored.
func receivedAt(m *weir.Message) time.Time { return m.Time.Truncate(time.Millisecond) }

// stringValue returns text as a JSON value, which is missing if text is empty.
func stringValue(text string) gjson.Result {
	if text == "" {
		return gjson.Result{}
	}
	return gjson.Result{Type: gjson.String, Str: text, Raw: quoteJSON(text)}
}

func quoteJSON(text string) string { return string(gjson.AppendJSONString(nil, text)) }

// insert adds rows in order.
func (l *layout) insert(tx Tx, rows []row) error {
	for len(rows) > 0 {
		candidates := rows
		if l.dialect.RowByRow {
			candidates = rows[:1]
		}
		statement, n := l.insertStatement(candidates)
		counts, err := tx.Exec(statement)
		if err != nil {
			return err
		}
		// Elsewhere a trigger that sends the row to another table counts as none too.
		if l.dialect.RowByRow && counts[0] == 0 {
			return weir.Reject(ErrIgnored)
		}
		rows = rows[n:]
	}
	return nil
}

// insertStatement takes as many of rows as fit, and says how many.
func (l *layout) insertStatement(rows []row) (_ Statement, n int) {
	var columns []int
	b, separator := l.dialect.build("INSERT INTO ").add(l.table.Name), " ("
	for i, name := range l.columns {
		for _, r := range rows {
			if r.cells[i].set {
				b.add(separator).add(name)
				columns, separator = append(columns, i), ","
				break
			}
		}
	}
	for separator = ") VALUES ("; n < len(rows) && !b.full(); n, separator = n+1, "),(" {
		for _, i := range columns {
			if c := rows[n].cells[i]; c.set || l.table.Columns[i].NullIsDefault {
				b.add(separator).add("?", c.value)
			} else {
				b.add(separator).add("DEFAULT")
			}
			separator = ","
		}
	}
	return b.add(")").done(), n
}

// hasAny reports whether update might find a row for any of rows.
func (l *layout) hasAny(tx Tx, rows []row) (bool, error) {
	for chunk := range slices.Chunk(rows, idsAtOnce) {
		b, lead := l.dialect.build("SELECT 1 FROM "+l.table.Name+" WHERE "+l.columns[l.match]), " IN (?"
		for _, r := range chunk {
			b.add(lead, r.cells[l.match].value)
			lead = ",?"
		}
		// With a limit, PostgreSQL might read the table in the hope of an early match.
		if found, err := tx.Query(b.add(")").done()); err != nil || len(found) > 0 {
			return true, err
		}
	}
	return false, nil
}

// update changes the columns that each row sets, in order, and returns how many
// of the table's rows each one found.
func (l *layout) update(tx Tx, rows []row) ([]int64, error) {
	statements := make([]Statement, len(rows))
	for n, r := range rows {
		b, separator := l.dialect.build("UPDATE ").add(l.table.Name), " SET "
		for i, c := range r.cells {
			if c.set {
				b.add(separator).add(l.columns[i]).add(" = ?", c.value)
				separator = ", "
			}
		}
		match, id := l.columns[l.match], r.cells[l.match].value
		b.add(" WHERE ").add(match).add(" = ?", id)
		if before, after, ok := strings.Cut(l.dialect.ExactText, "%s"); ok && l.table.Columns[l.match].Kind == Text {
			b.add(" AND "+before+match).add(after, id)
		}
		statements[n] = b.done()
	}
	return tx.Exec(statements...)
}

// EventColumns returns what msgs put in a default table.
func (d *Dialect) EventColumns(stream string, msgs []weir.Message) (ids, times, bodies []string) {
	ids, times, bodies = make([]string, len(msgs)), make([]string, len(msgs)), make([]string, len(msgs))
	text := make([]byte, 0, 64*len(msgs))
	for i := range msgs {
		m, start := &msgs[i], len(text)
		text = AppendID(text, stream, m)
		ids[i], bodies[i] = Borrow(text[start:]), Borrow(m.Body)
		if i > 0 && m.Time.Equal(msgs[i-1].Time) {
			times[i] = times[i-1]
		} else {
			times[i] = d.formatTime(receivedAt(m))
		}
	}
	return ids, times, bodies
}
