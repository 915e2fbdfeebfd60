package testenv

import (
	"database/sql"
	"errors"
	"fmt"
	"net/url"
	"os"
	"os/exec"
	"strings"
	"sync/atomic"
	"testing"
)

// Password is that of the user in every database's URL.
const Password = "s3cret-pw"

// A Database is one database of a server.
type Database struct {
	URL string
	DB  *sql.DB
}

// Exec runs statements, one after another.
func (d Database) Exec(t testing.TB, statements ...string) {
	t.Helper()
	for _, statement := range statements {
		if _, err := d.DB.Exec(statement); err != nil {
			t.Fatalf("%s: %v", statement, err)
		}
	}
}

// Restore fills an unused database from sample.sql, or for SQLite from sample.db.
func (d Database) Restore(t testing.TB, sample string) {
	t.Helper()
	if strings.Contains(d.URL, "://") {
		dump := strings.TrimSuffix(string(Must(os.ReadFile(sample+".sql"))), ";\n")
		d.Exec(t, strings.Split(dump, ";\n")...)
	} else if err := os.WriteFile(d.URL, Must(os.ReadFile(sample+".db")), 0o600); err != nil {
		t.Fatal(err)
	}
}

// Rows returns a query's rows, each as its values joined by "|".
func (d Database) Rows(t testing.TB, query string) (lines []string) {
	t.Helper()
	rows, err := d.DB.Query(query)
	if err != nil {
		t.Fatalf("%s: %v", query, err)
	}
	defer rows.Close()
	for rows.Next() {
		cells := make([]any, len(Must(rows.Columns())))
		for i := range cells {
			cells[i] = new(sql.NullString)
		}
		if err := rows.Scan(cells...); err != nil {
			t.Fatal(err)
		}
		values := make([]string, len(cells))
		for i, cell := range cells {
			values[i] = "NULL"
			if cell.(*sql.NullString).Valid {
				values[i] = cell.(*sql.NullString).String
			}
		}
		lines = append(lines, strings.Join(values, "|"))
	}
	if err := rows.Err(); err != nil {
		t.Fatalf("%s: %v", query, err)
	}
	return lines
}

// A Server is a database server in a temporary directory, on a loopback port. It
// comes with an empty database. Tests that share it take one each from NewDatabase.
type Server struct {
	Daemon
	Database
	Address string

	open      func(name string) Database
	databases atomic.Int32
}

// install fills the server's directory, and starts it for the first time.
func (s *Server) install(installer *exec.Cmd, database string) (*Server, error) {
	s.Database = s.open(database)
	s.ready = s.DB.Ping
	out, err := installer.CombinedOutput()
	if err != nil {
		return nil, errors.Join(fmt.Errorf("%s: %w\n%s", installer.Path, err, out), s.Close())
	}
	if err := s.Start(); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

// Close kills the server and removes its files.
func (s *Server) Close() error { return errors.Join(s.DB.Close(), s.Daemon.Close()) }

// NewDatabase returns an empty database, which is open until the test ends.
func (s *Server) NewDatabase(t testing.TB) Database {
	t.Helper()
	name := fmt.Sprint("test", s.databases.Add(1))
	s.Exec(t, "CREATE DATABASE "+name)
	d := s.open(name)
	t.Cleanup(func() { d.DB.Close() })
	return d
}

func (s *Server) url(scheme, database, query string) string {
	return (&url.URL{Scheme: scheme, User: url.UserPassword("weir", Password), Host: s.Address, Path: database, RawQuery: query}).String()
}
