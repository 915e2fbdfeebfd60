package testenv

import (
	"context"
	"testing"

	"github.com/jackc/pgx/v5"
)

func TestServersSurviveACrash(t *testing.T) {
	for name, start := range map[string]func(testing.TB, ...string) *Server{"postgres": Postgres, "mariadb": MariaDB} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server := start(t)
			server.Exec(t, `CREATE TABLE t (a int, b int)`, `INSERT INTO t VALUES (1, NULL)`)
			server.Kill()
			if server.DB.Ping() == nil {
				t.Fatal("a killed server answers")
			}
			Equal(t, "Start", server.Start(), nil)
			Equal(t, "rows", server.Rows(t, `SELECT * FROM t`), []string{"1|NULL"})
		})
	}
}

func TestProxyLosesOnlyTheReply(t *testing.T) {
	server := Postgres(t)
	proxy := NewProxy(t, server.URL)
	conn := Must(pgx.Connect(t.Context(), proxy.URL))
	defer conn.Close(context.Background())
	proxy.CutCommit(2)
	Must(conn.Exec(t.Context(), `BEGIN; CREATE TABLE t (a int); COMMIT`))
	if _, err := conn.Exec(t.Context(), `BEGIN; INSERT INTO t VALUES (1); COMMIT`); err == nil {
		t.Fatal("the reply arrived")
	}
	Equal(t, "cuts", proxy.Cuts(), 1)
	Equal(t, "rows", server.Rows(t, `SELECT * FROM t`), []string{"1"})
}
