package testenv

import (
	"database/sql"
	"net"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/go-sql-driver/mysql"
)

const mariaDBPrograms = "/usr/sbin"

const mariaDBSetup = `CREATE DATABASE IF NOT EXISTS weir;
CREATE USER IF NOT EXISTS weir@'127.0.0.1' IDENTIFIED BY '` + Password + `';
GRANT ALL ON *.* TO weir@'127.0.0.1' WITH GRANT OPTION;
`

// MariaDB runs a MariaDB server until the test ends. Settings are as for
// [StartMariaDB].
func MariaDB(t testing.TB, settings ...string) *Server {
	t.Helper()
	Need(t, "mariadbd", mariaDBPrograms)
	return untilTestEnds(t, func() (*Server, error) { return StartMariaDB(settings...) })
}

// StartMariaDB starts a MariaDB server, which the caller closes. Each setting is
// name=value.
func StartMariaDB(settings ...string) (*Server, error) {
	mariadbd, err := find("mariadbd", mariaDBPrograms)
	if err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp("", "weir-mariadb-")
	if err != nil {
		return nil, err
	}
	command, err := commandsIn(dir)
	if err != nil {
		return nil, err
	}
	setup := filepath.Join(dir, "setup.sql")
	if err := os.WriteFile(setup, []byte(mariaDBSetup), 0o644); err != nil {
		return nil, err
	}

	s := &Server{Address: FreeAddress(), Daemon: Daemon{dir: dir, crash: os.Kill}}
	host, port, _ := net.SplitHostPort(s.Address)
	// A server that starts empties its tmpdir of temporary tables, even another's.
	files := []string{"--no-defaults", "--datadir=" + filepath.Join(dir, "data"), "--tmpdir=" + dir}
	args := append([]string{}, files...)
	args = append(args, "--socket="+filepath.Join(dir, "socket"), "--init-file="+setup, "--bind-address="+host, "--port="+port,
		"--skip-name-resolve", "--character-set-server=utf8mb4",
		"--server-id=1", "--log-bin=bin", "--binlog-format=ROW", "--binlog-row-metadata=FULL")
	for _, setting := range settings {
		args = append(args, "--"+setting)
	}
	s.command = func() *exec.Cmd { return command(mariadbd, args...) }
	s.open = func(name string) Database {
		url := s.url("mysql", name, "tls=false") // A Proxy must see the statements.
		return Database{URL: url, DB: OpenMySQL(url)}
	}
	return s.install(command("mariadb-install-db", append(files, "--auth-root-authentication-method=normal", "--skip-test-db")...), "weir")
}

// OpenMySQL opens the URL of a MariaDB server's database, or of a proxy for it.
func OpenMySQL(databaseURL string) *sql.DB {
	u, cfg := Must(url.Parse(databaseURL)), mysql.NewConfig()
	cfg.User, cfg.Passwd, cfg.Addr, cfg.DBName, cfg.Logger = u.User.Username(), Password, u.Host, u.Path[1:], &mysql.NopLogger{}
	return sql.OpenDB(Must(mysql.NewConnector(cfg)))
}
