package testenv

import (
	"database/sql"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	_ "github.com/jackc/pgx/v5/stdlib" // The driver "pgx".
)

const postgresPrograms = "/usr/lib/postgresql/*/bin"

// Postgres runs a PostgreSQL server until the test ends. Settings are as for
// [StartPostgres].
func Postgres(t testing.TB, settings ...string) *Server {
	t.Helper()
	Need(t, "initdb", postgresPrograms)
	return untilTestEnds(t, func() (*Server, error) { return StartPostgres(settings...) })
}

// StartPostgres starts a PostgreSQL server, which the caller closes. Each setting
// is name=value.
func StartPostgres(settings ...string) (*Server, error) {
	initdb, err := find("initdb", postgresPrograms)
	if err != nil {
		return nil, err
	}
	postgres, err := find("postgres", postgresPrograms)
	if err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp("", "weir-postgres-")
	if err != nil {
		return nil, err
	}
	command, err := commandsIn(dir)
	if err != nil {
		return nil, err
	}
	if err := os.WriteFile(filepath.Join(dir, "password"), []byte(Password), 0o644); err != nil {
		return nil, err
	}

	// Unlike SIGKILL, SIGQUIT takes the backends along. Nothing is flushed either way.
	s := &Server{Address: FreeAddress(), Daemon: Daemon{dir: dir, crash: syscall.SIGQUIT}}
	host, port, _ := net.SplitHostPort(s.Address)
	args := []string{"-D", "data", "-h", host, "-p", port, "-k", dir, "-c", "wal_level=logical"}
	for _, setting := range settings {
		args = append(args, "-c", setting)
	}
	s.command = func() *exec.Cmd { return command(postgres, args...) }
	s.open = func(name string) Database {
		url := s.url("postgres", name, "sslmode=disable")
		return Database{URL: url, DB: Must(sql.Open("pgx", url))}
	}
	return s.install(command(initdb, "-D", "data", "-U", "weir", "--pwfile", "password", "-A", "scram-sha-256",
		"-E", "UTF8", "--no-locale", "--no-sync"), "postgres")
}
