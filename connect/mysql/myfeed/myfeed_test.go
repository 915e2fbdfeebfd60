package myfeed

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	. "github.com/weirflow/weir/internal/testenv"
)

func TestOnAServer(t *testing.T) {
	t.Parallel()
	server := MySQLOrMariaDB(t, "default-time-zone=+05:00", "binlog-ignore-db=ignored")
	for name, test := range map[string]func(*testing.T, *fixture){
		"values":            values,
		"truncates":         truncatesOnAServer,
		"cascades":          cascades,
		"statement format":  statementFormat,
		"minimal images":    minimalImages,
		"compression":       compression,
		"migration":         migration,
		"rollbacks":         rollbacks,
		"xa":                xa,
		"refusals":          refusals,
		"privileges":        privileges,
		"gap":               func(t *testing.T, f *fixture) { gap(t, f, false) },
		"gap at a rotation": func(t *testing.T, f *fixture) { gap(t, f, true) },
		"no positions":      eventsWithNoPosition,
		"lost logs":         lostLogs,
		"stalled consumer":  stalledConsumer,
	} {
		t.Run(name, func(t *testing.T) { test(t, newFixture(t, server)) })
	}
}

func values(t *testing.T, f *fixture) {
	cases := append([][3]string{
		{"year", "2026", `2026`},
		{"bit(64)", "~0", `18446744073709551615`},
		{"bigint unsigned", "~0", `18446744073709551615`},
		{"bigint", "-9223372036854775808", `-9223372036854775808`},
		{"mediumint unsigned", "16777215", `16777215`},
		{"mediumint", "-1", `-1`},
		{"tinyint unsigned", "255", `255`},
		{"decimal(40,2)", "-123456789012345678901234567890.1", `-123456789012345678901234567890.10`},
		{"float", "0.1", `0.1`},
		{"point", "POINT(0, 0)", `"00000000010100000000000000000000000000000000000000"`},
		{"varchar(300)", `'é😀"'`, `"é😀\""`},
		{"char(100)", "'ab '", `"ab"`},
		{"text charset latin1", "CONCAT(_latin1 X'E98081')", "\"é€\u0081\""},
		{"varchar(9) charset gbk", "'中文'", `"中文"`},
		{"char(9) charset utf16", "'a'", `"a"`},
		{"binary(4)", "X'00FF'", `"00ff0000"`},
		{"varbinary(4)", "X'FF00'", `"ff00"`},
		{"blob", "''", `""`},
		{"enum('sad','gläd') charset latin1", "'gläd'", `"gläd"`},
		{"set('a','b','c')", "'c,a'", `"a,c"`},
		{"date", "'2026-01-02'", `"2026-01-02"`},
		{"time(3)", "'-03:04:10.6'", `"-03:04:10.6"`},
		{"datetime(3)", "'2026-01-02 03:04:00'", `"2026-01-02T03:04:00"`},
		{"timestamp(6) null", "'2026-01-02 08:04:05.678'", `"2026-01-02T03:04:05.678Z"`},
		{"json", `'{"a": null}'`, pick(`"{\"a\": null}"`, `"{\"a\":null}"`)},
	}, pick([][3]string{
		{"uuid", "'123E4567-E89B-12D3-A456-426655440000'", `"123e4567-e89b-12d3-a456-426655440000"`},
		{"uuid", "'017f22e2-79b0-7cc3-98c4-dc0c0c07398f'", `"017f22e2-79b0-7cc3-98c4-dc0c0c07398f"`},
		{"inet6", "'2001:db8::'", `"2001:db8::"`},
		{"inet4", "'10.0.0.0'", `"10.0.0.0"`},
		{"text collate utf8mb4_uca1400_ai_ci", "'é'", `"é"`},
	}, nil)...)
	var columns, literals []string
	for i, c := range cases {
		columns, literals = append(columns, fmt.Sprintf("c%d %s", i, c[0])), append(literals, c[1])
	}
	f.exec("DROP TABLE users", "CREATE TABLE users ("+strings.Join(columns, ",")+")")
	users := f.started()
	f.exec("INSERT INTO users VALUES (" + strings.Join(literals, ",") + ")")
	row := users.Event().New
	for i, c := range cases {
		if got := string(row[i].Value); got != c[2] {
			t.Errorf("%s: got %s, want %s", c[0], got, c[2])
		}
	}
}

func truncatesOnAServer(t *testing.T, f *fixture) {
	users := f.started()
	elsewhere := newFixture(t, f.server)
	elsewhere.exec("TRUNCATE users", "/* "+f.database+".users */ TRUNCATE users", "DROP DATABASE "+elsewhere.database)
	f.exec("CREATE TEMPORARY TABLE users (id int)", "TRUNCATE users", "DROP TABLE users")
	users.ExpectOnly()
	for _, statement := range []string{
		"truncate users", "/* app */ TRUNCATE\tTABLE `" + f.database + "` . `users`;", `TRUNCATE "users"`, "/*!50000 TRUNCATE users */",
		"/*!999999 DROP */ TRUNCATE users", pick("SET STATEMENT lock_wait_timeout = 9 FOR TRUNCATE users NOWAIT", "-- app\nTRUNCATE users"),
	} {
		f.exec("SET sql_mode = 'ANSI_QUOTES'", statement)
		users.Expect("truncate users")
	}
	f.exec("ALTER TABLE users PARTITION BY HASH (id) PARTITIONS 2", "INSERT INTO users VALUES (1, 'a')", "ALTER TABLE users TRUNCATE PARTITION p1", "DROP DATABASE "+f.database)
	users.ExpectOnly("reset users", "insert users 1,a", "reset users", "reset users")
}

func cascades(t *testing.T, f *fixture) {
	f.exec("CREATE TABLE firms (id int PRIMARY KEY)", "CREATE TABLE plain (id int PRIMARY KEY)",
		"CREATE TABLE teams (id int PRIMARY KEY, firm int, name text, FOREIGN KEY (firm) REFERENCES firms (id) ON DELETE CASCADE)",
		"ALTER TABLE users ADD team int, ADD plain int, ADD FOREIGN KEY (plain) REFERENCES plain (id)",
		"INSERT INTO firms VALUES (1)", "INSERT INTO plain VALUES (1)", "INSERT INTO teams VALUES (1, 1, 'a')", "INSERT INTO users VALUES (1, 'a', 1, NULL)")
	users := f.started()
	f.exec("ALTER TABLE users ADD FOREIGN KEY (team) REFERENCES teams (id) ON DELETE SET NULL ON UPDATE CASCADE")
	users.ExpectOnly("reset users")
	f.exec("UPDATE teams SET name = 'b'", "INSERT INTO firms VALUES (2)", "DELETE FROM plain")
	users.ExpectOnly()
	for _, statement := range []string{"UPDATE teams SET id = 2", "DELETE FROM firms"} {
		f.exec(statement)
		// MySQL logs the rows as well, from version 9.6.
		Equal(t, statement, slices.Contains(users.Rest(), "reset users"), true)
		Contains(t, users.Stats().LastReset, "foreign key")
	}
}

// migration counts on having the server to itself.
func migration(t *testing.T, f *fixture) {
	f.started().Close()
	reads := func() int {
		var name string
		var count int
		Equal(t, "status", f.DB.QueryRowContext(t.Context(), "SHOW GLOBAL STATUS LIKE 'Com_show_create_table'").Scan(&name, &count), nil)
		return count
	}
	f.exec("ALTER TABLE users ADD a int", "ALTER TABLE users ADD b int", "ALTER TABLE users ADD c int")
	before := reads()
	f.follow().ExpectOnly("reset users", "reset users", "reset users")
	Equal(t, "readings of the catalog", reads()-before, 2)
}

func statementFormat(t *testing.T, f *fixture) {
	f.exec("CREATE VIEW people AS SELECT * FROM users")
	users := f.started()
	f.exec("SET binlog_format = STATEMENT", "INSERT INTO people VALUES (1, 'a')")
	users.ExpectOnly("reset users")
	Contains(t, users.Reason, "binlog_format")
	f.set("binlog_row_metadata", "MINIMAL")
	f.exec("INSERT INTO users VALUES (2, 'b')")
	users.ExpectOnly("reset users")
	Contains(t, users.Reason, "binlog_row_metadata")
}

func minimalImages(t *testing.T, f *fixture) {
	f.exec("ALTER TABLE users ADD age int, ADD doc json", `INSERT INTO users VALUES (1, 'a', 1, '{"a": "a long text that is not changed", "b": 1}')`)
	users := f.started()
	f.exec("SET binlog_row_image = MINIMAL", "UPDATE users SET age = 2")
	users.Expect("update users 1,2")
	if Mysqld != "" {
		f.exec("SET binlog_row_value_options = PARTIAL_JSON", "UPDATE users SET doc = JSON_SET(doc, '$.b', 2)")
		users.Expect("update users 1,a,2")
	}
	users.Close()

	f.cfg.Columns = map[string][]string{f.cfg.Tables[0]: {"id", "name"}}
	users = f.follow()
	f.exec("SET binlog_row_image = MINIMAL", "UPDATE users SET name = 'b'")
	users.ExpectOnly("reset users")
	Contains(t, users.Reason, `column "name"`)
	users.Close()

	f.set("binlog_row_image", "MINIMAL")
	users = f.follow()
	users.Expect("reset users")
	users.Refuses("binlog_row_image=MINIMAL", `"name"`, "FULL")
}

// thousands inserts the rows from 1 to n thousand, of 4 KB each.
func thousands(n int) string {
	return fmt.Sprintf(`INSERT INTO users WITH RECURSIVE s(i) AS (SELECT 0 UNION ALL SELECT i+1 FROM s WHERE i < 999)
		SELECT a.i*1000 + b.i + 1 AS id, repeat('x', 4000) FROM s a, s b WHERE a.i < %d ORDER BY id`, n)
}

func compression(t *testing.T, f *fixture) {
	f.set(pick("log_bin_compress", "binlog_transaction_compression"), "ON")
	users := f.started()
	f.exec(thousands(1), "/* "+strings.Repeat("long ", 100)+"*/ TRUNCATE users")
	users.ExpectIDs(1, 500)
	users.Close()
	users = f.follow()
	users.ExpectIDs(501, 1000)
	users.ExpectOnly("truncate users")
	file := f.Rows(t, pick("SHOW MASTER STATUS", "SHOW BINARY LOG STATUS"))[0]
	file, _, _ = strings.Cut(file, "|")
	Contains(t, strings.Join(f.Rows(t, "SHOW BINLOG EVENTS IN '"+file+"'"), "\n"), pick([]string{"Write_rows_compressed", "Query_compressed"}, []string{"Transaction_payload"})...)
}

func rollbacks(t *testing.T, f *fixture) {
	f.exec("CREATE TABLE notes (id int) ENGINE = MyISAM")
	users := f.started()
	f.exec("BEGIN", "INSERT INTO users VALUES (1, 'a')", "SAVEPOINT s", "INSERT INTO users VALUES (2, 'b')", "ROLLBACK TO s", "COMMIT",
		"BEGIN", "INSERT INTO users VALUES (3, 'c')", "ROLLBACK")
	users.ExpectOnly("insert users 1,a")
	if Mysqld != "" {
		return // With GTIDs it refuses what follows.
	}
	f.exec("BEGIN", "INSERT INTO users VALUES (4, 'd')", "SAVEPOINT s", "INSERT INTO users VALUES (5, 'e')", "INSERT INTO notes VALUES (1)", "ROLLBACK TO s", "COMMIT")
	Equal(t, "events", users.Rest(), []string{"insert users 4,d", "insert users 5,e", "reset users"})
}

func xa(t *testing.T, f *fixture) {
	f.exec("CREATE TABLE other (id int)")
	users := f.started()
	session := f.session()
	prepare := func(xid, statement string) {
		session.Exec(t, "XA START "+xid, statement, "XA END "+xid, "XA PREPARE "+xid)
	}
	prepare("'a'", "INSERT INTO users VALUES (1, 'a')")
	session.Exec(t, "XA ROLLBACK 'a'")
	prepare("'b'", "INSERT INTO other VALUES (1)")
	session.Exec(t, "XA COMMIT 'b'")
	prepare("'c', 'd'", "INSERT INTO users VALUES (1, 'a')")
	users.ExpectOnly()
	session.Exec(t, "XA COMMIT 'c', 'd'")
	users.ExpectOnly("reset users")

	prepare("'e'", "INSERT INTO users VALUES (2, 'b')")
	users.ExpectOnly()
	users.Close()
	session.Exec(t, "XA COMMIT 'e'", "XA START 'f'", "INSERT INTO users VALUES (3, 'c')", "XA END 'f'", "XA COMMIT 'f' ONE PHASE")
	f.follow().ExpectOnly("reset users", pick("insert users 3,c", "reset users"))
}

func refusals(t *testing.T, f *fixture) {
	refuses := func(table string, parts ...string) {
		t.Helper()
		f.cfg.Tables = []string{table}
		follower := f.follow()
		follower.Refuses(parts...)
		follower.Close()
	}
	for name, value := range map[string]string{"binlog_format": "MIXED", "binlog_row_metadata": "MINIMAL"} {
		undo := f.set(name, value)
		refuses(f.database+".users", name+` is "`+value, "set "+name+"=")
		undo()
	}
	f.exec("CREATE VIEW people AS SELECT * FROM users", "CREATE DATABASE ignored", "CREATE TABLE ignored.users (id int)")
	refuses(f.database+".people", "is a view")
	refuses("ignored.users", "binlog_ignore_db")
	refuses(f.database+".USERS", "there is no table")
	refuses(f.database+".a`; DROP TABLE users; --", "there is no table")
	if Mysqld != "" {
		f.exec("SET GLOBAL gtid_mode = ON_PERMISSIVE")
		refuses(f.database+".users", "gtid_mode=ON")
		f.exec("SET GLOBAL gtid_mode = ON")
		return
	}
	f.cfg.Tables = []string{f.database + ".users"}
	users := f.started()
	f.exec("CREATE TABLE packed (id int, a text COMPRESSED, b varchar(9) COMPRESSED)", "INSERT INTO packed VALUES (1, 'a', 'b')", "INSERT INTO users VALUES (1, 'a')")
	users.ExpectOnly("insert users 1,a")
	users.Close()
	refuses(f.database+".packed", "is COMPRESSED")
}

func privileges(t *testing.T, f *fixture) {
	const reader = "reader@'127.0.0.1'"
	f.exec("CREATE USER "+reader+" IDENTIFIED BY '"+Password+"'", "CREATE TABLE teams (id int PRIMARY KEY)", "INSERT INTO teams VALUES (1)",
		"ALTER TABLE users ADD FOREIGN KEY (id) REFERENCES teams (id) ON DELETE CASCADE")
	f.cfg.URL = strings.Replace(f.URL, "weir:", "reader:", 1)
	users := f.follow()
	users.Refuses("GRANT REPLICATION SLAVE, REPLICATION CLIENT")
	f.exec("GRANT REPLICATION CLIENT ON *.* TO " + reader)
	for _, table := range []string{"users", "teams"} {
		users.Refuses("GRANT SELECT ON `" + f.database + "`.`" + table + "`")
		f.exec("GRANT SELECT ON " + table + " TO " + reader)
	}
	users.Refuses("GRANT REPLICATION SLAVE")
	f.exec("GRANT REPLICATION SLAVE ON *.* TO " + reader)
	users.Expect("reset users")
	f.exec("INSERT INTO users VALUES (1, 'a')", "DELETE FROM teams")
	Equal(t, "the cascade is noticed", slices.Contains(users.Rest(), "reset users"), true)
}

// gap has a commit wait for a replica that is not there: logged, but not visible.
func gap(t *testing.T, f *fixture, fillsFile bool) {
	name := "a"
	if fillsFile {
		f.set("max_binlog_size", "4096")
		name = strings.Repeat("a", 5000)
	}
	users := f.started()
	semiSync := pick("rpl_semi_sync_master_", "rpl_semi_sync_source_")
	if Mysqld != "" {
		f.exec("INSTALL PLUGIN rpl_semi_sync_source SONAME 'semisync_source.so'")
		t.Cleanup(func() { f.exec("UNINSTALL PLUGIN rpl_semi_sync_source") })
	}
	f.set(semiSync+"timeout", "600000")
	f.set(semiSync+"wait_point", "AFTER_SYNC")
	release := f.set(semiSync+"enabled", "ON")
	committed := make(chan error, 1)
	go func() {
		_, err := f.DB.Exec("INSERT INTO users VALUES (1, ?)", name)
		committed <- err
	}()
	Eventually(t, "the commit waits", func() bool {
		return len(f.Rows(t, "SELECT 1 FROM information_schema.processlist WHERE state LIKE '%semi-sync ACK%'")) > 0
	})
	Equal(t, "rows", f.Rows(t, "SELECT name FROM users"), nil)
	users.Withholds()

	// A feed that starts now must not take the change for one that its reset covers.
	f.cfg.Dir, f.cfg.Temporary = "", true
	late := f.follow()
	waits := Mysqld != "" || fillsFile
	if waits {
		late.Withholds()
	} else {
		late.Expect("reset users")
	}
	release()
	users.Expect("insert users 1," + name)
	Equal(t, "rows", f.Rows(t, "SELECT name FROM users"), []string{name})
	if waits {
		late.Expect("reset users")
	} else {
		late.Expect("insert users 1,a")
	}
	Equal(t, "insert", <-committed, nil)
}

func lostLogs(t *testing.T, f *fixture) {
	// attempt repeats a statement that the server refuses while it has not noticed that a feed is gone.
	attempt := func(statement string) {
		Eventually(t, statement, func() bool {
			f.killDumps()
			_, err := f.DB.Exec(statement)
			return err == nil
		})
	}
	reset := pick("RESET MASTER", "RESET BINARY LOGS AND GTIDS")
	users := f.started()
	for _, lose := range []func(){
		func() {
			f.exec("FLUSH BINARY LOGS")
			Eventually(t, "the logs are purged", func() bool {
				f.killDumps()
				logs := f.Rows(t, "SHOW BINARY LOGS")
				last, _, _ := strings.Cut(logs[len(logs)-1], "|")
				f.exec("PURGE BINARY LOGS TO '" + last + "'")
				return len(logs) == 1
			})
		},
		func() { attempt(reset) },
		func() { // The new log has an event in just the same place.
			attempt(reset)
			f.exec("INSERT INTO users VALUES (2, 'b')", "DELETE FROM users WHERE id = 2")
		},
	} {
		users.Close()
		lose()
		users = f.started()
		f.exec("INSERT INTO users VALUES (1, 'a')", "DELETE FROM users WHERE id = 1")
		users.ExpectOnly("insert users 1,a", "delete users 1,a")
	}

	// Under a feed, the log begins again with the same name, and at once is longer than it was.
	f.exec("CREATE TABLE other (a text)")
	users.ExpectOnly()
	if _, err := f.DB.Exec(reset); err == nil { // Later MariaDBs refuse it.
		f.exec("INSERT INTO other VALUES (repeat('x', 60000))")
		users.Expect("reset users")
	}
	f.exec("FLUSH BINARY LOGS", "INSERT INTO users VALUES (1, 'a')")
	users.ExpectOnly("insert users 1,a")
}

func (f *fixture) killDumps() {
	for _, id := range f.Rows(f.t, "SELECT id FROM information_schema.processlist WHERE command = 'Binlog Dump'") {
		_, _ = f.DB.Exec("KILL " + id) // It may have ended meanwhile.
	}
}

// stalledConsumer fills every buffer and fetches nothing, for longer than the server
// waits for other clients. If the connection is lost all the same, nothing else is.
func stalledConsumer(t *testing.T, f *fixture) {
	undo := f.set("net_write_timeout", "1")
	users := f.started()
	undo()
	f.exec(thousands(8), "DO SLEEP(3)")
	waiting := "SELECT command FROM information_schema.processlist WHERE state IN ('Writing to net', 'Sending to client') AND command = 'Binlog Dump'"
	Eventually(t, "the server waits for the feed", func() bool { return len(f.Rows(t, waiting)) > 0 })
	f.killDumps()
	users.ExpectIDs(1, 8000)
}

func TestAServerThatIgnoresCase(t *testing.T) {
	t.Parallel()
	if Mysqld != "" {
		t.Skip("MySQL takes the setting only when it is installed")
	}
	f := newFixture(t, MariaDB(t, "lower-case-table-names=1", "binlog-checksum=NONE", "skip-ssl"))
	f.cfg.URL, f.cfg.Tables = strings.TrimSuffix(f.URL, "?tls=false"), []string{f.database + ".Users"} // TLS is preferred, and not on offer.
	users := f.follow()
	users.Expect("reset Users")
	f.exec("INSERT INTO users VALUES (1, 'a')", "TRUNCATE USERS")
	users.ExpectOnly("insert Users 1,a", "truncate Users")
	users.Close()
	f.cfg.URL += "?tls=skip-verify"
	f.follow().Refuses("does not support TLS")
}
