package sqlite

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
	"time"
	"unsafe"

	"github.com/ncruces/go-sqlite3"

	"github.com/weirflow/weir"
)

const (
	// One statement inserts groupRows rows, unless their bodies, which it copies,
	// come to more than groupBytes.
	groupRows  = 64
	groupBytes = 256 << 10

	timeLayout = "2006-01-02T15:04:05.000Z"
)

// A table is the prepared statements for one table.
type table struct {
	sql                          *sqlite3.Conn
	insertOne, insertGroup, find *sqlite3.Stmt

	scratch []byte
}

func prepareTable(sql *sqlite3.Conn, name string) (*table, error) {
	if err := ensureTable(sql, name); err != nil {
		return nil, err
	}
	verb, err := insertVerb(sql, name)
	prepare := func(query string) (stmt *sqlite3.Stmt) {
		if err == nil {
			stmt, _, err = sql.Prepare(query)
		}
		return stmt
	}
	quoted := sqlite3.QuoteIdentifier(name)
	t := &table{
		sql:         sql,
		insertOne:   prepare(insertQuery(verb, quoted, 1)),
		insertGroup: prepare(insertQuery(verb, quoted, groupRows)),
		find:        prepare(`SELECT 1 FROM ` + quoted + ` WHERE id = ?`),
	}
	if err != nil {
		t.close()
		return nil, err
	}
	return t, nil
}

// insertQuery takes the stream and a time, and then an id, a time and a body for
// each row. Binding text is dear, so a row's time is NULL if it is the common one.
// The query passes over only a repeated id, where OR IGNORE would hide any refusal.
func insertQuery(verb, table string, rows int) string {
	values := `(?1,?3,coalesce(?4,?2),?5)` + strings.Repeat(`,(?1,?,coalesce(?,?2),?)`, rows-1)
	return verb + ` INTO ` + table + ` (stream, id, received_at, body) VALUES ` + values + ` ON CONFLICT (id) DO NOTHING`
}

func (t *table) close() {
	for _, stmt := range []*sqlite3.Stmt{t.insertOne, t.insertGroup, t.find} {
		_ = stmt.Close() // Only repeats the error of its last run.
	}
}

func (t *table) insert(stream string, msgs []weir.Message) error {
	for len(msgs) > 0 {
		stmt, rows := t.insertOne, 1
		if len(msgs) >= groupRows && weir.SizeOf(msgs[:groupRows]).Bytes <= groupBytes {
			stmt, rows = t.insertGroup, groupRows
		}
		if err := t.run(stmt, stream, msgs[:rows]); err != nil {
			return err
		}
		msgs = msgs[rows:]
	}
	// An idle table should not hold copies of the last bodies.
	return cmp.Or(t.insertOne.ClearBindings(), t.insertGroup.ClearBindings())
}

func (t *table) run(stmt *sqlite3.Stmt, stream string, msgs []weir.Message) error {
	if err := t.bind(stmt, stream, msgs); err != nil {
		return err
	}
	switch err := stmt.Exec(); {
	case errors.Is(err, sqlite3.ERROR):
		// The statement compiled against this very schema, so an expression of the
		// user's failed on these values, as json_extract does on malformed JSON.
		return weir.Reject(err)
	case err != nil:
		return err
	case t.sql.Changes() < int64(len(msgs)):
		return t.confirm(msgs)
	default:
		return nil
	}
}

func (t *table) bind(stmt *sqlite3.Stmt, stream string, msgs []weir.Message) error {
	common := msgs[0].Time
	err := cmp.Or(stmt.BindText(1, stream), stmt.BindText(2, t.formatTime(common)))
	for i := 0; i < len(msgs) && err == nil; i++ {
		m, param := &msgs[i], 3+3*i
		if m.Time.Equal(common) {
			err = stmt.BindNull(param + 1)
		} else {
			err = stmt.BindText(param+1, t.formatTime(m.Time))
		}
		err = cmp.Or(err, stmt.BindText(param, t.formatID(m.ID)), stmt.BindText(param+2, borrow(m.Body)))
	}
	return err
}

// confirm checks that the rows that an insert passed over were repeats.
func (t *table) confirm(msgs []weir.Message) error {
	for i := range msgs {
		if err := t.find.BindText(1, t.formatID(msgs[i].ID)); err != nil {
			return err
		}
		found := t.find.Step()
		if err := cmp.Or(t.find.Err(), t.find.Reset()); err != nil {
			return err
		}
		if !found {
			return weir.Reject(fmt.Errorf("a trigger or an ON CONFLICT clause of the table ignored the row %s", msgs[i].ID))
		}
	}
	return nil
}

// formatID and formatTime return text that is good until either is called again.
func (t *table) formatID(id weir.ID) string {
	t.scratch = id.AppendTo(t.scratch[:0])
	return borrow(t.scratch)
}

func (t *table) formatTime(at time.Time) string {
	t.scratch = at.UTC().AppendFormat(t.scratch[:0], timeLayout)
	return borrow(t.scratch)
}

// borrow views b as a string for BindText, which copies it. The driver's
// BindRawText would allocate, and would store an empty body as NULL.
func borrow(b []byte) string { return unsafe.String(unsafe.SliceData(b), len(b)) }
