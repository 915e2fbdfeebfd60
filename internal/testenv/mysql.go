package testenv

import (
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
)

// Mysqld is the path of MySQL's server, for a run of the tests that is pointed at it.
var Mysqld = os.Getenv("WEIR_TEST_MYSQLD")

// MySQLOrMariaDB runs [Mysqld] if it is set, and otherwise MariaDB, until the test
// ends. Settings are as for [StartMariaDB].
func MySQLOrMariaDB(t testing.TB, settings ...string) *Server {
	t.Helper()
	if Mysqld == "" {
		return MariaDB(t, settings...)
	}
	return untilTestEnds(t, func() (*Server, error) { return startMySQL(settings) })
}

func startMySQL(settings []string) (*Server, error) {
	dir, err := os.MkdirTemp("", "weir-mysql-")
	if err != nil {
		return nil, err
	}
	command, err := commandsIn(dir)
	if err != nil {
		return nil, err
	}
	setup := filepath.Join(dir, "setup.sql")
	if err := os.WriteFile(setup, []byte("SET sql_log_bin = 0;\n"+mariaDBSetup), 0o644); err != nil {
		return nil, err
	}

	s := &Server{Address: FreeAddress(), Daemon: Daemon{dir: dir, crash: os.Kill}}
	host, port, _ := net.SplitHostPort(s.Address)
	files := []string{"--no-defaults", "--datadir=" + filepath.Join(dir, "data"), "--tmpdir=" + dir}
	args := append([]string{}, files...)
	args = append(args, "--socket="+filepath.Join(dir, "socket"), "--init-file="+setup, "--bind-address="+host, "--port="+port,
		"--skip-name-resolve", "--character-set-server=utf8mb4", "--mysqlx=OFF", "--binlog-row-metadata=FULL", "--gtid-mode=ON", "--enforce-gtid-consistency=ON")
	for _, setting := range settings {
		args = append(args, "--"+setting)
	}
	s.command = func() *exec.Cmd { return command(Mysqld, args...) }
	s.open = func(name string) Database {
		url := s.url("mysql", name, "tls=false") // A Proxy must see the statements.
		return Database{URL: url, DB: OpenMySQL(url)}
	}
	return s.install(command(Mysqld, append(files, "--initialize-insecure")...), "weir")
}
