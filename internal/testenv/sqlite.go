package testenv

import (
	"testing"
	"time"

	"github.com/ncruces/go-sqlite3"
)

// SQLite is a database as another program would open it.
type SQLite struct {
	t    testing.TB
	conn *sqlite3.Conn
}

// OpenSQLite opens or creates a database until the test ends.
func OpenSQLite(t testing.TB, path string) SQLite {
	conn := Must(sqlite3.Open(path))
	t.Cleanup(func() { conn.Close() })
	if err := conn.BusyTimeout(time.Minute); err != nil {
		t.Fatal(err)
	}
	return SQLite{t, conn}
}

// Exec runs statements.
func (db SQLite) Exec(sql string) {
	db.t.Helper()
	if err := db.conn.Exec(sql); err != nil {
		db.t.Fatal(err)
	}
}

// Column returns the first column of a query's rows.
func (db SQLite) Column(sql string) (values []string) {
	db.t.Helper()
	stmt, _, err := db.conn.Prepare(sql)
	if err != nil {
		db.t.Fatal(err)
	}
	defer stmt.Close()
	for stmt.Step() {
		values = append(values, stmt.ColumnText(0))
	}
	if err := stmt.Err(); err != nil {
		db.t.Fatal(err)
	}
	return values
}
