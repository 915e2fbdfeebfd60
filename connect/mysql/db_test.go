package mysql

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/connect/sqltable"
	. "github.com/weirflow/weir/internal/testenv"
)

// What the three SQL sinks share is tested in connect/internal/sqlsink.

func newSink(t *testing.T, url string, cfg sqltable.Config) sqltable.Sink {
	db := Must(New(Config{URL: url}))
	t.Cleanup(func() { db.Close() })
	return Must(db.Sink(cfg))
}

func TestURL(t *testing.T) {
	cfg := Must(parseURL("mysql://us%40er:p%2Fa:s%40s@[::1]/shop?tls=true"))
	Equal(t, "parts", []string{cfg.User, cfg.Passwd, cfg.Addr, cfg.DBName, cfg.TLSConfig}, []string{"us@er", "p/a:s@s", "[::1]:3306", "shop", "true"})

	for url, cause := range map[string]string{
		"":                              "must be like",
		"u:hunter2@tcp(h)/d":            "must be like",
		"mysql://u:hunter2@h":           "must be like",
		"mysql://u:hunter2%zz@h/d":      "must be like",
		"mysql://u:1/hunter2@h/d":       "ambiguous",
		"mysql://h/d?password=hunter2":  "before the host",
		"mysql://u:hunter2@h/d?tls=huh": "huh",
	} {
		if _, err := New(Config{URL: url}); err == nil || !strings.Contains(err.Error(), cause) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s: got %v, want %q and no password", url, err, cause)
		}
	}
}

func TestClosed(t *testing.T) {
	db := Must(New(Config{URL: "mysql://" + FreeAddress() + "/d"}))
	sink := Must(db.Sink(sqltable.Config{}))
	Write(t, sink, Messages(0, `{}`), "outage")
	Equal(t, "Close", db.Close(), nil)
	Equal(t, "closed", errors.Is(sink.Write(t.Context(), Messages(0, `{}`)), weir.ErrClosed), true)
}

func TestOnAServer(t *testing.T) {
	// A server as unhelpful as it can be set up to be.
	server := MySQLOrMariaDB(t, "sql-mode=NO_BACKSLASH_ESCAPES", "default-time-zone=+05:00", "character-set-server=latin1",
		"default-storage-engine=MyISAM", "max-allowed-packet=2M", "max-binlog-cache-size=2M")
	run := func(name string, test func(*testing.T, Database)) {
		t.Run(name, func(t *testing.T) { test(t, server.NewDatabase(t)) })
	}

	run("types", func(t *testing.T, d Database) {
		d.Exec(t, `CREATE TABLE t (big bigint unsigned, flag bit, n decimal(40,1), at timestamp NULL, m enum('ok'), s varchar(4)) ENGINE = InnoDB`)
		sink := newSink(t, server.URL, sqltable.Config{Table: d.Rows(t, `SELECT database()`)[0] + ".t"})
		Write(t, sink, Messages(0, `{"big":18446744073709551615,"flag":true,"n":123456789012345678901234567890.5,"at":1767323045,"m":"ok","s":"é\\'"}`), "ok")
		Equal(t, "rows", d.Rows(t, `SELECT big, flag + 0, n, unix_timestamp(at), m, s FROM t`),
			[]string{`18446744073709551615|1|123456789012345678901234567890.5|1767323045|ok|é\'`})
		for _, event := range []string{`{"big":-1}`, `{"m":"bad"}`, `{"s":"too long"}`, `{"s":"😀"}`, `{"at":"1900-01-01T00:00:00Z"}`} {
			Write(t, sink, Messages(1, `{"m":"ok"}`, event), "[ok rejected]")
		}
	})

	run("whose fault", func(t *testing.T, d Database) {
		for _, c := range []struct{ table, then, want string }{
			{`(n int) ENGINE = InnoDB`, `CREATE TRIGGER r BEFORE INSERT ON t FOR EACH ROW SIGNAL SQLSTATE '45000'`, "[rejected]"},
			{`(id int PRIMARY KEY DEFAULT 0, n int, FOREIGN KEY (n) REFERENCES t (id)) ENGINE = InnoDB`, `DO 0`, "[rejected]"},
			{`(id tinyint AUTO_INCREMENT PRIMARY KEY, n int) ENGINE = InnoDB`, `INSERT INTO t VALUES (127, 0)`, "outage"},
			{`(n int CHECK (n > 1)) ENGINE = InnoDB`, `DO 0`, "[rejected]"},
			{`(n int, m int NOT NULL) ENGINE = InnoDB`, `DO 0`, "[rejected]"},
			{`(n point) ENGINE = InnoDB`, `DO 0`, "[rejected]"},
			{`(n int, m tinyint AS (n * 1000) STORED) ENGINE = InnoDB`, `DO 0`, "[rejected]"},
			{`(n int) ENGINE = InnoDB`, `CREATE TRIGGER r BEFORE INSERT ON t FOR EACH ROW SIGNAL SQLSTATE '45000' SET MYSQL_ERRNO = 30001`, "[rejected]"},
			{`(n int) ENGINE = InnoDB PARTITION BY LIST (n) (PARTITION p VALUES IN (0))`, `DO 0`, "[rejected]"},
			{`(n enum('a', 'b')) ENGINE = InnoDB`, `DO 0`, "[rejected]"},
			{`(n set('a', 'b')) ENGINE = InnoDB`, `DO 0`, "[rejected]"},
			{`(n enum('0', '1')) ENGINE = InnoDB`, `DO 0`, "ok"},
			{`(n int) ENGINE = MyISAM`, `DO 0`, "outage"},
		} {
			d.Exec(t, `DROP TABLE IF EXISTS t`, `CREATE TABLE t `+c.table, c.then)
			Equal(t, c.table+c.then, Results(newSink(t, d.URL, sqltable.Config{Table: "t"}).Write(t.Context(), Messages(0, `{"n":1}`))), c.want)
		}
	})

	run("MySQL's own indexes", func(t *testing.T, d Database) {
		if Mysqld == "" {
			t.Skip("MariaDB has no indexes on expressions")
		}
		d.Exec(t, `CREATE TABLE t (list json, doc json, KEY ((CAST(list AS UNSIGNED ARRAY))), KEY ((CAST(doc->>'$.n' AS DECIMAL(2))))) ENGINE = InnoDB`)
		var numbers []string
		for n := range 20_000 {
			numbers = append(numbers, strconv.Itoa(n))
		}
		sink := newSink(t, d.URL, sqltable.Config{Table: "t"})
		for _, event := range []string{
			`{"list":["a"]}`, `{"list":[-1]}`, `{"list":[{}]}`, `{"list":[` + strings.Join(numbers, ",") + `]}`, `{"doc":{"n":1000}}`,
			`{"doc":` + strings.Repeat("[", 200) + strings.Repeat("]", 200) + `}`, `{"doc":{"` + strings.Repeat("k", 70_000) + `":1}}`,
		} {
			err := sink.Write(t.Context(), Messages(0, event))
			Equal(t, fmt.Sprintf("%.40s: %v", event, err), Results(err), "[rejected]")
		}
	})

	run("integers in JSON stay exact", func(t *testing.T, d Database) {
		d.Exec(t, `CREATE TABLE t (doc json) ENGINE = InnoDB`)
		want := map[bool]string{true: "ok", false: "[ok rejected rejected]"}[Mysqld == ""] // MariaDB's JSON is text.
		Write(t, newSink(t, d.URL, sqltable.Config{Table: "t"}), Messages(0,
			`{"doc":[18446744073709551615,-9223372036854775808,1e30,"18446744073709551616"]}`,
			`{"doc":{"a":[18446744073709551616]}}`, `{"doc":-9223372036854775809}`), want)
	})

	run("an id outside its column's character set", func(t *testing.T, d Database) {
		d.Exec(t, `CREATE TABLE t (id varchar(9)) ENGINE = InnoDB`)
		sink := newSink(t, d.URL, sqltable.Config{Table: "t", Upsert: true, IDPath: "id"})
		Write(t, sink, Messages(0, `😀={"id":"😀"}`), "[rejected]")
		Write(t, sink, Messages(1, `é={"id":"é"}`, `é={"id":"é","n":1}`), "ok")
		Equal(t, "rows", d.Rows(t, `SELECT id FROM t`), []string{"é"})
	})

	run("default table", func(t *testing.T, d Database) {
		sink := newSink(t, d.URL, sqltable.Config{})
		Write(t, sink, Messages(0, `a={"s":"😀\\'"}`), "ok")
		Equal(t, "rows", d.Rows(t, `SELECT body FROM events`), []string{`{"s":"😀\\'"}`})
		Write(t, sink, Messages(1, strings.Repeat("x", 1<<20)), "ok")
		Contains(t, Write(t, sink, Messages(2, strings.Repeat("x", 3<<20)), "[rejected]"), "max_allowed_packet")

		Write(t, sink, Messages(2, "\xff"), "[rejected]")
		err := sink.Write(t.Context(), Messages(10, slices.Repeat([]string{strings.Repeat("x", 1<<20)}, 3)...))
		Equal(t, "a smaller batch is asked for", errors.Is(err, weir.ErrTooLarge) && !weir.IsRejected(err), true)

		d.Exec(t, `ALTER TABLE events ADD UNIQUE (body(20))`)
		Write(t, sink, Messages(3, `b={}`, `c={"s":"😀\\'"}`), "[ok rejected]")
		Equal(t, "rows", d.Rows(t, `SELECT count(*) FROM events`), []string{"3"})
	})

	run("updates of more than a packet", func(t *testing.T, d Database) {
		d.Exec(t, `CREATE TABLE t (id int PRIMARY KEY, s longtext) ENGINE = InnoDB`, `INSERT INTO t VALUES (1, ''), (3, '')`, `SET GLOBAL max_binlog_cache_size = 1 << 30`)
		defer d.Exec(t, `SET GLOBAL max_binlog_cache_size = 2 << 20`)
		var events []string
		for id := range 4 {
			events = append(events, fmt.Sprintf(`%d={"id":%[1]d,"s":"';%s"}`, id, strings.Repeat("x", 600_000)))
		}
		Write(t, newSink(t, d.URL, sqltable.Config{Table: "t", Upsert: true, IDPath: "id"}), Messages(0, events...), "ok")
		Equal(t, "rows", d.Rows(t, `SELECT count(*), min(length(s)) FROM t`), []string{"4|600002"})
	})

	run("server's state", func(t *testing.T, d Database) {
		err := Write(t, newSink(t, strings.Replace(d.URL, Password, "hunter2", 1), sqltable.Config{}), Messages(0, `{}`), "outage")
		Contains(t, err, "Access denied")
		Equal(t, "the password is shown", strings.Contains(err, "hunter2"), false)

		d.Exec(t, `CREATE USER limited@'127.0.0.1' IDENTIFIED BY '`+Password+`'`, `GRANT SELECT, INSERT, UPDATE, DELETE, CREATE ON *.* TO limited@'127.0.0.1'`)
		sink := newSink(t, strings.Replace(d.URL, "weir:", "limited:", 1)+"&lock_wait_timeout=1", sqltable.Config{})
		Write(t, sink, Messages(0, `a={}`), "ok")
		d.Exec(t, `SET GLOBAL read_only = 1`)
		Contains(t, Write(t, sink, Messages(1, `b={}`), "outage"), "read-only")
		d.Exec(t, `SET GLOBAL read_only = 0`)
		Write(t, sink, Messages(1, `b={}`), "ok")

		other := Must(d.DB.Conn(t.Context()))
		defer other.Close()
		Must(other.ExecContext(t.Context(), `LOCK TABLES events WRITE`))
		Write(t, sink, Messages(2, `c={}`), "busy")
	})
}
