package sqlite

import (
	"cmp"
	"strings"
	"time"

	"github.com/ncruces/go-sqlite3"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/connect/internal/sqlsink"
)

const (
	// One statement inserts groupRows rows, unless their bodies, which it copies,
	// come to more than groupBytes.
	groupRows  = 64
	groupBytes = 256 << 10
)

// An inserter is the prepared statements for one default table.
type inserter struct {
	sql                    *sqlite3.Conn
	insertOne, insertGroup *sqlite3.Stmt

	scratch []byte
}

func (c *conn) InsertEvents(table *sqlsink.Table, stream string, msgs []weir.Message) (skipped []int, err error) {
	t := c.inserters[table.Name]
	if t == nil {
		if t, err = newInserter(c.sql, table.Name); err != nil {
			return nil, err
		}
		c.inserters[table.Name] = t
	}
	return t.insert(stream, msgs)
}

func newInserter(sql *sqlite3.Conn, table string) (*inserter, error) {
	verb, err := insertVerb(sql, table)
	prepare := func(rows int) (stmt *sqlite3.Stmt) {
		if err == nil {
			stmt, _, err = sql.Prepare(insertQuery(verb, table, rows))
		}
		return stmt
	}
	t := &inserter{sql: sql, insertOne: prepare(1), insertGroup: prepare(groupRows)}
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

func (t *inserter) close() {
	_, _ = t.insertOne.Close(), t.insertGroup.Close() // Each only repeats the error of its last run.
}

func (t *inserter) insert(stream string, msgs []weir.Message) (skipped []int, err error) {
	// Of a group, SQLite says only how many rows went in.
	grouped := !sqlsink.HasEventIDs(msgs)
	for start := 0; start < len(msgs); {
		stmt, rows := t.insertOne, 1
		if rest := msgs[start:]; grouped && len(rest) >= groupRows && weir.SizeOf(rest[:groupRows]).Bytes <= groupBytes {
			stmt, rows = t.insertGroup, groupRows
		}
		if err := t.bind(stmt, stream, msgs[start:start+rows]); err != nil {
			return nil, err
		}
		if err := blameValues(stmt.Exec()); err != nil {
			return nil, err
		}
		if t.sql.Changes() < int64(rows) {
			for i := range rows {
				skipped = append(skipped, start+i)
			}
		}
		start += rows
	}
	// An idle table should not hold copies of the last bodies.
	return skipped, cmp.Or(t.insertOne.ClearBindings(), t.insertGroup.ClearBindings())
}

// bind uses BindText, which copies. BindRawText would allocate, and would store an
// empty body as NULL.
func (t *inserter) bind(stmt *sqlite3.Stmt, stream string, msgs []weir.Message) error {
	common := msgs[0].Time
	err := cmp.Or(stmt.BindText(1, stream), stmt.BindText(2, t.formatTime(common)))
	for i := 0; i < len(msgs) && err == nil; i++ {
		m, param := &msgs[i], 3+3*i
		if m.Time.Equal(common) {
			err = stmt.BindNull(param + 1)
		} else {
			err = stmt.BindText(param+1, t.formatTime(m.Time))
		}
		err = cmp.Or(err, stmt.BindText(param, t.formatID(stream, m)), stmt.BindText(param+2, sqlsink.Borrow(m.Body)))
	}
	return err
}

// formatID and formatTime return text that is good until either is called again.
func (t *inserter) formatID(stream string, m *weir.Message) string {
	t.scratch = sqlsink.AppendID(t.scratch[:0], stream, m)
	return sqlsink.Borrow(t.scratch)
}

func (t *inserter) formatTime(at time.Time) string {
	t.scratch = at.UTC().AppendFormat(t.scratch[:0], timeLayout)
	return sqlsink.Borrow(t.scratch)
}
