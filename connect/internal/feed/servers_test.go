package feed_test

import (
	"context"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/change"
	"github.com/weirflow/weir/connect/internal/feed"
	"github.com/weirflow/weir/connect/mysql/myfeed"
	"github.com/weirflow/weir/connect/postgres/pgfeed"
	"github.com/weirflow/weir/deliver"
	. "github.com/weirflow/weir/internal/testenv"
)

// A kind is one kind of server, with what differs in its SQL.
type kind struct {
	start    func(testing.TB, ...string) *Server
	settings []string
	open     func(change.FeedConfig) (change.Feed, error)
	schema   func(database string) string
	text     string
	// fill inserts the rows from 1 to n, each of about size bytes.
	fill func(n, size int) string
}

var kinds = map[string]kind{
	"postgres": {
		start: Postgres, settings: []string{"max_replication_slots=30", "fsync=off"},
		open: pgfeed.New, text: "text", schema: func(string) string { return "public" },
		fill: func(n, size int) string {
			return fmt.Sprintf("INSERT INTO users SELECT i, repeat('x', %d) FROM generate_series(1, %d) i", size, n)
		},
	},
	"mysql": {
		start: MySQLOrMariaDB, settings: []string{"loose-innodb-log-file-size=8M"},
		open: myfeed.New, text: "longtext", schema: func(database string) string { return database },
		fill: func(n, size int) string {
			return fmt.Sprintf(`INSERT INTO users WITH RECURSIVE s(i) AS (SELECT 0 UNION ALL SELECT i+1 FROM s WHERE i < 999)
				SELECT a.i*1000 + b.i + 1 AS id, repeat('x', %d) FROM s a, s b WHERE a.i <= %d AND a.i*1000 + b.i < %d ORDER BY id`, size, n/1000, n)
		},
	},
}

// A fixture is a database with the tables users and other, and a feed's config for users.
type fixture struct {
	Database
	kind
	t      testing.TB
	server *Server
	cfg    change.FeedConfig
}

func newFixture(t testing.TB, k kind, server *Server) *fixture {
	f := &fixture{Database: server.NewDatabase(t), kind: k, t: t, server: server}
	f.exec("CREATE TABLE users (id int PRIMARY KEY, name "+k.text+")", "CREATE TABLE other (id int PRIMARY KEY)")
	database := Must(url.Parse(f.URL)).Path[1:]
	f.cfg = change.FeedConfig{URL: f.URL, Tables: []string{k.schema(database) + ".users"}, Name: database, Dir: t.TempDir()}
	return f
}

func (f *fixture) exec(statements ...string) { f.t.Helper(); f.Exec(f.t, statements...) }
func (f *fixture) follow() *Follower         { return Follow(f.t, Must(f.open(f.cfg))) }

// started returns a feed that has had its first reset.
func (f *fixture) started() *Follower {
	f.t.Helper()
	follower := f.follow()
	follower.Expect("reset users")
	return follower
}

// crash leaves a feed's directory as it is now, as if its process had died.
func (f *fixture) crash(follower *Follower) {
	dir := f.t.TempDir()
	WriteFile(f.t, dir, "position.json", string(Must(os.ReadFile(filepath.Join(f.cfg.Dir, "position.json")))))
	f.cfg.Dir = dir
	follower.Close()
}

func TestOnServers(t *testing.T) {
	for name, k := range kinds {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server := k.start(t, k.settings...)
			// These come first, while the server has little to copy or recover.
			t.Run("another server", func(t *testing.T) { anotherServer(t, newFixture(t, k, server)) })
			t.Run("restored server", func(t *testing.T) { restoredServer(t, newFixture(t, k, server)) })
			for name, test := range map[string]func(*testing.T, *fixture){
				"events":            events,
				"barriers":          barriers,
				"resumes":           resumes,
				"large transaction": largeTransaction,
				"large row":         largeRow,
				"caught up":         caughtUp,
				"temporary":         temporary,
				"schema changes":    schemaChanges,
				"types":             types,
				"more tables":       moreTables,
				"bad state":         badState,
				"server crash":      serverCrash,
				"mirror":            mirror,
			} {
				t.Run(name, func(t *testing.T) { test(t, newFixture(t, k, server)) })
			}
		})
	}
}

func events(t *testing.T, f *fixture) {
	f.exec("INSERT INTO users VALUES (0, 'before')")
	users := f.started()
	f.exec("INSERT INTO users VALUES (1, 'Ada')", "INSERT INTO other VALUES (1)", "UPDATE users SET name = NULL WHERE id = 1",
		"UPDATE users SET id = 2 WHERE id = 1", "DELETE FROM users WHERE id = 2")
	ids := map[weir.ID]bool{}
	for i, want := range []struct {
		op       change.Op
		key, new string
	}{
		{change.Insert, `{"id":1}`, `{"id":1,"name":"Ada"}`},
		{change.Update, `{"id":1}`, `{"id":1,"name":null}`},
		{change.Delete, `{"id":1}`, `{}`},
		{change.Insert, `{"id":2}`, `{"id":2,"name":null}`},
		{change.Delete, `{"id":2}`, `{}`},
	} {
		m := users.Next()
		e := Must(change.Parse(m.Body))
		Equal(t, "event", []string{e.Table, string(e.Op), string(e.Key.AppendTo(nil)), string(e.New.AppendTo(nil)), string(m.Key)},
			[]string{f.cfg.Tables[0], string(want.op), want.key, want.new, f.cfg.Tables[0] + want.key})
		Equal(t, "old id", string(e.Old.Value("id")), []string{"", "1", "1", "1", "2"}[i])
		Equal(t, "offset", m.Offset, uint64(i+1))
		Equal(t, "has a time", time.Since(e.Time).Abs() < time.Hour, true)
		Equal(t, "ID was used", ids[m.ID], false)
		ids[m.ID] = true
	}
}

func barriers(t *testing.T, f *fixture) {
	users := f.started()
	f.exec("INSERT INTO users VALUES (1, 'a')", "TRUNCATE users", "INSERT INTO users VALUES (2, 'b')")
	for _, want := range []string{"insert users 1,a", "truncate users"} {
		m := users.Next()
		Equal(t, "event", Spell(Must(change.Parse(m.Body))), want)
		users.Withholds()
		users.Done(m)
	}
	users.ExpectOnly("insert users 2,b")
}

func resumes(t *testing.T, f *fixture) {
	users := f.started()
	f.exec("INSERT INTO users VALUES (1, 'a')", "INSERT INTO users VALUES (2, 'b'), (3, 'c'), (4, 'd')")
	users.Expect("insert users 1,a", "insert users 2,b")
	uncommitted := []weir.Message{users.Next(), users.Next()}
	f.crash(users)
	f.exec("INSERT INTO users VALUES (5, 'e')")

	users = f.follow()
	for _, before := range uncommitted {
		again := users.Next()
		again.Time = before.Time
		Equal(t, "redelivery", again, before)
	}
	users.ExpectOnly("insert users 5,e")
	users.Close()
	f.follow().ExpectOnly()
}

func largeTransaction(t *testing.T, f *fixture) {
	const rows, size = 6000, 4000
	users := f.started()
	f.exec(f.fill(rows, size))
	users.Event()
	read := func() uint64 { return users.Stats().Changes }
	Eventually(t, "it has read ahead", func() bool { return read() > 200 })
	f.exec("INSERT INTO other SELECT id FROM users")
	if read()*size > 2<<20 {
		t.Errorf("%d rows are in memory", read())
	}

	users.ExpectIDs(2, rows/2)
	users.Next()
	f.crash(users)
	users = f.follow()
	users.ExpectIDs(rows/2+1, rows)
	users.ExpectOnly()
}

func largeRow(t *testing.T, f *fixture) {
	users := f.started()
	f.exec(f.fill(1, 2<<20))
	e := users.Event()
	Equal(t, "event", append(e.Omitted, Spell(e)), []string{"name", "insert users 1"})
	Equal(t, "trimmed", users.Stats().Trimmed, 1)
	users.Close()

	f.cfg.MaxEventBytes = 3 << 20
	f.exec("DELETE FROM users", f.fill(1, 2<<20))
	users = f.follow()
	users.Event()
	users.Expect("insert users 1," + strings.Repeat("x", 2<<20))
}

func caughtUp(t *testing.T, f *fixture) {
	users := f.follow()
	reset := users.Next()
	users.Withholds()
	Equal(t, "before the reset is committed", users.CaughtUp(), time.Time{})
	users.Done(reset)
	users.ExpectOnly()

	f.exec("INSERT INTO users VALUES (1, 'a')")
	written := time.Now()
	m := users.Next()
	users.Withholds()
	Equal(t, "caught up with an uncommitted change", users.CaughtUp().After(written), false)
	brief, cancel := context.WithTimeout(t.Context(), 300*time.Millisecond)
	defer cancel()
	Equal(t, "Sync with an uncommitted change", users.Sync(brief), context.DeadlineExceeded)
	users.Done(m)
	Equal(t, "Sync", users.Sync(t.Context()), nil)
	Equal(t, "caught up", users.CaughtUp().After(written), true)
	f.exec("INSERT INTO other VALUES (1)")
	users.ExpectOnly()
	Equal(t, "live", users.Stats().Live, true)
}

func temporary(t *testing.T, f *fixture) {
	f.cfg.Dir, f.cfg.Temporary = "", true
	both := []*Follower{f.started(), f.started()}
	f.exec("INSERT INTO users VALUES (1, 'a')")
	for _, users := range both {
		users.ExpectOnly("insert users 1,a")
	}
	f.restart(t)
	f.exec("INSERT INTO users VALUES (2, 'missed')")
	for _, users := range both {
		users.ExpectOnly("reset users")
		Contains(t, users.Reason, "keeps no position")
	}
}

func (f *fixture) restart(t *testing.T) {
	f.server.Kill()
	Equal(t, "start", f.server.Start(), nil)
	f.reconnect()
}

func (f *fixture) reconnect() {
	Eventually(f.t, "the pools have new connections", func() bool { return f.DB.Ping() == nil && f.server.DB.Ping() == nil })
}

func schemaChanges(t *testing.T, f *fixture) {
	users := f.started()
	for _, step := range []struct{ alter, write, want string }{
		{"ALTER TABLE users ADD age int DEFAULT 7", "INSERT INTO users (id, name) VALUES (1, 'a')", "insert users 1,a,7"},
		{"ALTER TABLE users RENAME TO former", "INSERT INTO former (id) VALUES (9)", ""},
		{"ALTER TABLE other RENAME TO users", "INSERT INTO users VALUES (2)", "insert users 2"},
		{"DROP TABLE users", "INSERT INTO former (id) VALUES (8)", ""},
		{"CREATE TABLE users (a int, b int, PRIMARY KEY (a, b))", "INSERT INTO users VALUES (3, 4)", "insert users 3,4"},
	} {
		f.exec(step.alter)
		Equal(t, step.alter, slices.Compact(users.Rest()), []string{"reset users"})
		f.exec(step.write)
		Equal(t, step.write, strings.Join(users.Rest(), ";"), step.want)
	}
}

func types(t *testing.T, f *fixture) {
	table := f.cfg.Tables[0]
	recreate := func(id string) { f.exec("DROP TABLE users", "CREATE TABLE users (id "+id+" PRIMARY KEY)") }
	users := f.follow()
	_, known := users.Types(table)
	Equal(t, "known before it connects", known, false)
	Equal(t, "at a reset", users.Event().Types, change.Types{"id": change.Number})
	f.exec("TRUNCATE users")
	Equal(t, "at a truncate", users.Event().Types, change.Types{"id": change.Number})

	// Keys of the former type may still be cached.
	for _, id := range []string{"varchar(9)", "bigint"} {
		users.Close()
		recreate(id)
		users = f.follow()
		Equal(t, "as "+id, users.Event().Types, change.Types{"id": change.Text})
		users.Rest()
	}
	now, _ := users.Types(table)
	Equal(t, "when asked", now, change.Types{"id": change.Text})

	// A pattern is deployed ahead of its column.
	users.Close()
	f.cfg.Columns = map[string][]string{table: {"n"}}
	f.exec("ALTER TABLE users ADD m int")
	users = f.follow()
	m := users.Next()
	Equal(t, "at a refusal", Must(change.Parse(m.Body)).Types["n"], change.Absent)
	users.Done(m)
	users.Close()
	recreate("bigint, n int")
	Equal(t, "once it is there", f.follow().Event().Types["n"], change.Number)
}

func moreTables(t *testing.T, f *fixture) {
	f.started().Close()
	f.exec("INSERT INTO users VALUES (1, 'a')")
	schema, _ := feed.Split(f.cfg.Tables[0])
	f.cfg.Tables = append(f.cfg.Tables, schema+".othre")
	users := f.follow()
	users.Refuses("there is no table", "othre")
	users.Close()

	f.cfg.Tables[1], f.cfg.Columns = schema+".other", map[string][]string{schema + ".other": {"di"}}
	users = f.follow()
	users.Refuses(`has no column "di"`)
	mistyped, _ := users.Types(schema + ".other")
	Equal(t, "a mistyped column", mistyped["di"], change.Absent)
	users.Close()

	f.cfg.Columns = nil
	users = f.follow()
	users.Expect("reset other", "insert users 1,a")
	f.exec("INSERT INTO other VALUES (2)")
	users.ExpectOnly("insert other 2")
}

func badState(t *testing.T, f *fixture) {
	users := f.started()
	f.follow().Refuses("in use by another process")
	users.Close()
	path := WriteFile(t, f.cfg.Dir, "position.json", `{"version":2}`)
	users = f.follow()
	users.Refuses("its version is 2", path, "delete it")
	Equal(t, "remove", os.Remove(path), nil)
	users.ExpectOnly("reset users")
}

func serverCrash(t *testing.T, f *fixture) {
	users := f.started()
	f.exec("INSERT INTO users VALUES (1, 'a')", "INSERT INTO users VALUES (2, 'b')")
	users.ExpectOnly("insert users 1,a", "insert users 2,b")
	f.restart(t)
	f.exec("INSERT INTO users VALUES (3, 'c')")
	users.ExpectOnly("insert users 3,c")
}

// restoredServer takes back a change that the feed has handed on. The second time,
// the server has written past the feed's position before the feed is back.
func restoredServer(t *testing.T, f *fixture) {
	f.started().Close()
	position := string(Must(os.ReadFile(filepath.Join(f.cfg.Dir, "position.json"))))
	restore := f.server.Backup(t)
	f.reconnect()
	for _, writes := range [][]string{nil, {"INSERT INTO users VALUES (-2, 'b')", f.fill(2000, 1000)}} {
		WriteFile(t, f.cfg.Dir, "position.json", position)
		users := f.follow()
		f.exec("INSERT INTO users VALUES (-1, 'a')")
		Equal(t, "is seen", slices.Contains(users.Rest(), "insert users -1,a"), true)
		users.Close()
		restore()
		f.reconnect()
		f.exec(writes...)
		users = f.follow()
		users.Expect("reset users")
		users.Close()
	}
}

func anotherServer(t *testing.T, f *fixture) {
	firstID := func(f *fixture) weir.ID {
		users := f.started()
		defer users.Close()
		f.exec("INSERT INTO users VALUES (1, 'a')")
		m := users.Next()
		users.Done(m)
		return m.ID
	}
	id := firstID(f)
	moved := newFixture(t, f.kind, f.start(t, f.settings...))
	Equal(t, "tables", moved.cfg.Tables, f.cfg.Tables) // Each is its server's first database.
	moved.cfg.Dir = f.cfg.Dir
	if firstID(moved) == id {
		t.Error("two servers gave the same ID")
	}
}

// mirror keeps a copy of a table through deliver, with keys in parallel, while several
// writers change it and the feed is started again and again.
func mirror(t *testing.T, f *fixture) {
	var mu sync.Mutex
	rows := map[string]string{}
	sink := weir.SinkFunc(func(_ context.Context, msgs []weir.Message) error {
		mu.Lock()
		defer mu.Unlock()
		for _, m := range msgs {
			e := Must(change.Parse(m.Body))
			id, _ := e.Key.Text("id")
			switch e.Op {
			case change.Insert, change.Update:
				rows[id], _ = e.New.Text("name")
			case change.Delete:
				delete(rows, id)
			default:
				clear(rows)
			}
		}
		return nil
	})
	f.started().Close()
	var writers sync.WaitGroup
	for w := range 3 {
		writers.Go(func() {
			for i := range 200 {
				id, to := (i*7+w)%20, (i*11+w)%20
				statements := []string{
					fmt.Sprintf("INSERT INTO users VALUES (%d, 'new %d')", id, i),
					fmt.Sprintf("UPDATE users SET name = 'set %d %d' WHERE id >= %d", w, i, id),
					fmt.Sprintf("INSERT INTO users VALUES (%d, 'new %d')", to, i),
					fmt.Sprintf("UPDATE users SET id = %d WHERE id = %d", to, id),
					fmt.Sprintf("DELETE FROM users WHERE id = %d", to),
					"TRUNCATE users",
				}
				if i != 100 {
					statements = statements[:5]
				}
				_, _ = f.DB.Exec(statements[(i+w)%len(statements)]) // Writers collide, and then nothing changes.
			}
		})
	}
	for round := range 4 {
		if round == 3 {
			writers.Wait()
		}
		source, now := Must(f.open(f.cfg)), time.Now()
		ctx, stop := context.WithCancel(t.Context())
		var running sync.WaitGroup
		running.Go(func() {
			if err := Must(deliver.Open(source, sink, deliver.Config{Order: deliver.ByKey})).Run(ctx); err != nil {
				t.Error(err)
			}
		})
		Eventually(t, "it has caught up", func() bool { return source.CaughtUp().After(now) })
		stop()
		running.Wait()
		Equal(t, "resets", source.Stats().Resets, 0)
		Equal(t, "Close", source.Close(), nil)
	}
	var got []string
	for id, name := range rows {
		got = append(got, id+"|"+name)
	}
	SameList(t, "rows", slices.Sorted(slices.Values(got)), slices.Sorted(slices.Values(f.Rows(t, "SELECT id, name FROM users"))))
}
