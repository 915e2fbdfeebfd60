package sqlsink_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/connect/internal/sqlsink"
	"github.com/weirflow/weir/connect/sqltable"
	. "github.com/weirflow/weir/internal/testenv"
)

// TestSink runs every scenario on every database, each of which is started once.
func TestSink(t *testing.T) {
	scenarios := map[string]func(*fixture){
		"default table":           defaultTable,
		"event ids":               onEachShape(eventIDs),
		"odd ids":                 oddIDs,
		"upsert":                  onEachShape(upsert),
		"upsert of existing rows": upsertOfExistingRows,
		"many upserts":            manyUpserts,
		"refused update":          refusedUpdate,
		"replay":                  onEachShape(replay),
		"changed ids":             onEachShape(changedIDs),
		"late versions":           onEachShape(lateVersions),
		"unseen version":          onEachShape(unseenVersion),
		"late first attempts":     lateFirstAttempts,
		"upsert turned off":       upsertTurnedOff,
		"unplaced messages":       onEachShape(unplacedMessages),
		"retried versions":        onEachShape(retriedVersions),
		"redelivered duplicate":   onEachShape(redeliveredDuplicate),
		"retry in one batch":      onEachShape(retryInOneBatch),
		"overtaken version":       onEachShape(overtakenVersion),
		"ids that differ in case": idsThatDifferInCase,
		"time as text":            timeAsText,
		"odd text":                oddText,
		"zero as a serial key":    zeroAsSerialKey,
		"foreign key":             foreignKey,
		"shared default table":    sharedDefaultTable,
		"drained":                 drained,
		"drained default table":   drainedDefaultTable,
		"trigger changes the id":  triggerChangesID,
		"missing table":           missingTable,
		"window":                  window,
		"window of default table": windowOfDefaultTable,
		"newer format":            newerFormat,
		"format 1":                formatOne,
		"columns by name":         columnsByName,
		"columns by config":       columnsByConfig,
		"times":                   times,
		"bad rows":                badRows,
		"sifting":                 onEachShape(sifting),
		"exhausted counter":       exhaustedCounter,
		"changed table":           changedTable,
		"names stay text":         namesStayText,
		"unmapped is bounded":     unmappedIsBounded,
		"large batch":             onEachShape(largeBatch),
		"racing writers":          onEachShape(racingWriters),
		"lost commit":             onEachShape(lostCommit),
		"crash":                   crash,
	}
	for name, start := range engines {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			e := start(t)
			e.name = name
			for name, scenario := range scenarios {
				t.Run(name, func(t *testing.T) { scenario(e.fixture(t)) })
			}
		})
	}
}

// A shape is a kind of table t with a column body.
type shape struct {
	create func(*fixture)
	sqltable.Config
}

var (
	defaultShape = shape{create: func(*fixture) {}}
	// It has no index of any kind.
	ownShape = shape{
		func(f *fixture) { f.exec(`CREATE TABLE t (event varchar(200), body text)`) },
		sqltable.Config{Columns: map[string]string{"event": "$event_id", "body": "$body"}},
	}
)

func onEachShape(scenario func(*fixture, shape)) func(*fixture) {
	return func(f *fixture) {
		f.Run("default", func(t *testing.T) { scenario(&fixture{t, f.engine, f.Database}, defaultShape) })
		f.Run("own", func(t *testing.T) {
			f := f.fixture(t)
			ownShape.create(f)
			scenario(f, ownShape)
		})
	}
}

func (f *fixture) wantBodies(bodies ...string) {
	f.Helper()
	f.want(`SELECT b FROM (SELECT `+map[bool]string{true: "body::text", false: "body"}[f.name == "postgres"]+` AS b FROM t) x ORDER BY b`, bodies...)
}

func defaultTable(f *fixture) {
	const body = `{"z": 12345678901234567890.10, "a":"é😀 \u0000 ' \\ ?"}`
	msgs := Messages(0, body, `e1={}`)
	sink := f.sink(sqltable.Config{Stream: "it's"})
	Write(f, sink, msgs, "ok")
	Write(f, sink, msgs, "ok")
	f.want(`SELECT id, stream, body FROM t ORDER BY id`, msgs[0].ID.String()+"|it's|"+body, "it's/e1|it's|{}")
	at := map[bool]string{true: "2026-01-02 03:04:05.678", false: "2026-01-02T03:04:05.678Z"}[f.name == "mariadb"]
	f.want(`SELECT count(*) FROM t WHERE received_at = '`+at+`'`, "2")
}

func eventIDs(f *fixture, s shape) {
	msgs := Messages(0, `a={"n":1}`, `b={"n":2}`, `a={"n":1}`, `a={"n":3}`, `{"n":4}`, `b={"n":2}`, `b={"n":5}`, `{"n":4}`)
	for range 2 { // The second time is a redelivery, to another process.
		sink := f.sink(s.Config)
		Write(f, sink, msgs[:5], "[ok ok duplicate rejected ok]")
		Contains(f, Write(f, sink, msgs[6:7], "[rejected]"), `"b"`, "another body")
		Write(f, sink, msgs[5:], "[duplicate rejected ok]")
		f.wantBodies(`{"n":1}`, `{"n":2}`, `{"n":4}`, `{"n":4}`)
	}
	s.Stream = "other"
	Write(f, f.sink(s.Config), Messages(10, `a={"n":6}`), "ok")
	f.want(`SELECT count(*) FROM t`, "5")
}

func oddIDs(f *fixture) {
	long := strings.Repeat("x", 5000)
	var events []string
	for _, id := range []string{"a", "A", "a ", "á", "a\x00", "a\xff", "a'\\\"?,{}", "😀", "😁", long + "1", long + "2", "NULL"} {
		events = append(events, id+"={}")
	}
	sink := f.sink(sqltable.Config{})
	Write(f, sink, Messages(0, events...), "ok")
	Write(f, sink, Messages(100, events...), "["+strings.Repeat(" duplicate", len(events))[1:]+"]")
	f.want(`SELECT count(*) FROM t`, fmt.Sprint(len(events)))
}

func upsert(f *fixture, s shape) {
	s.Upsert = true
	sink := f.sink(s.Config)
	msgs := Messages(0, `a={"a":1}`, `a={"a":2}`, `b={"b":1}`, `a={"a":2}`, `{"c":1}`, `a={"a":1}`, `b={"b":2}`, `a={"a":3}`)
	Write(f, sink, msgs[:5], "[ok ok ok duplicate ok]")
	f.wantBodies(`{"a":2}`, `{"b":1}`, `{"c":1}`)
	Write(f, sink, msgs[5:], "ok")
	for _, again := range [][]weir.Message{msgs[:2], msgs} {
		Write(f, sink, again, "ok")
		f.wantBodies(`{"a":3}`, `{"b":2}`, `{"c":1}`)
	}

	other := Messages(0, `a={"a":4}`, `b={"b":4}`)
	other[0].ID.Origin, other[0].Time = weir.Origin{2}, MessageTime.Add(-1e9)
	other[1].ID.Origin, other[1].Time = weir.Origin{2}, MessageTime.Add(1e9)
	Write(f, sink, other, "ok")
	f.wantBodies(`{"a":3}`, `{"b":4}`, `{"c":1}`)
}

// manyUpserts has runs of like statements, and one among them that differs.
func manyUpserts(f *fixture) {
	f.exec(`CREATE TABLE t (id int PRIMARY KEY, n int, m int)`)
	var events []string
	for n := range 600 {
		events = append(events, fmt.Sprintf(`%d={"id":%[1]d,"n":%d}`, n%20, n))
	}
	events[300] = `0={"id":0,"m":7}`
	sink, msgs := f.sink(sqltable.Config{Upsert: true, IDPath: "id"}), Messages(0, events...)
	Write(f, sink, msgs, "ok")
	Write(f, sink, msgs[560:580], "ok")
	f.want(`SELECT count(*), min(n), max(n), sum(m) FROM t`, "20|580|599|7")
	f.want(`SELECT count(*) FROM weir_ledger WHERE offsets IS NULL AND message >= '`+msgs[580].ID.String()+`'`, "20")
}

// refusedUpdate fails amid updates that are sent together.
func refusedUpdate(f *fixture) {
	f.exec(`CREATE TABLE t (id int PRIMARY KEY, n int CHECK (n >= 0))`, `INSERT INTO t VALUES (1, 0), (2, 0), (3, 0)`)
	sink := f.sink(sqltable.Config{Upsert: true, IDPath: "id"})
	Write(f, sink, Messages(0, `1={"id":1,"n":1}`, `2={"id":2,"n":-1}`, `4={"id":4,"n":4}`, `3={"id":3,"n":3}`), "[ok rejected ok ok]")
	Write(f, sink, Messages(4, `5={"id":5,"n":5}`, `2={"id":2,"n":2}`), "ok")
	f.want(`SELECT * FROM t ORDER BY id`, "1|1", "2|2", "3|3", "4|4", "5|5")
}

func upsertOfExistingRows(f *fixture) {
	f.exec(`CREATE TABLE t (id bigint PRIMARY KEY, name text, city text)`,
		`INSERT INTO t VALUES (9007199254740992, 'Ann', 'Oslo'), (9007199254740993, 'Bob', 'Rome'), (3, 'Cy', 'Bern')`)
	msgs := Messages(0, `9007199254740993={"id":9007199254740993,"name":"Rob"}`, `3={"id":3,"name":"Cy"}`, `4={"id":4}`, `5={"name":"no id"}`)
	Contains(f, Write(f, f.sink(sqltable.Config{Upsert: true}), msgs, "outage"), "$event_id")
	Write(f, f.sink(sqltable.Config{Upsert: true, IDPath: "id"}), msgs, "[ok ok ok rejected]")
	f.want(`SELECT * FROM t ORDER BY id`, "3|Cy|Bern", "4|NULL|NULL", "9007199254740992|Ann|Oslo", "9007199254740993|Rob|Rome")
}

func replay(f *fixture, s shape) {
	sink := f.sink(s.Config)
	msgs := Messages(0, `a={"n":1}`, `{"n":2}`, `a={"n":1}`, `b={"n":3}`)
	Write(f, sink, msgs, "[ok ok duplicate ok]")
	rewrite := map[string]string{"sqlite": `VACUUM`, "postgres": `VACUUM FULL t`, "mariadb": `ALTER TABLE t FORCE`}[f.name]
	truncate := map[bool]string{true: `DELETE FROM t`, false: `TRUNCATE t`}[f.name == "sqlite"]
	for _, change := range []func(){
		func() { f.exec(rewrite) },
		func() { f.exec(truncate) },
		func() { f.exec(`DROP TABLE t`); s.create(f) },
	} {
		change()
		Write(f, sink, msgs[3:], "ok") // The stream goes on before anyone replays it.
		for range 2 {
			Write(f, sink, msgs, "[ok ok duplicate ok]")
			f.wantBodies(`{"n":1}`, `{"n":2}`, `{"n":3}`)
		}
	}

	f.exec(`CREATE TABLE fresh (n int)`)
	Write(f, f.sink(sqltable.Config{Table: "fresh"}), msgs, "[ok ok duplicate ok]")
	f.want(`SELECT n FROM fresh ORDER BY n`, "1", "2", "3")
}

func sharedDefaultTable(f *fixture) {
	sink, msgs := f.sink(sqltable.Config{Upsert: true}), Messages(0, `a={"n":1}`, `{"n":2}`)
	Write(f, sink, msgs[:1], "ok")
	f.exec(`DROP TABLE t`)
	Write(f, sink, msgs[1:], "ok")
	Write(f, sink, msgs[:1], "ok")
	f.wantBodies(`{"n":1}`, `{"n":2}`)
}

func drained(f *fixture) {
	f.exec(`CREATE TABLE t (n int)`)
	sink, msgs := f.sink(sqltable.Config{Drained: true}), Messages(0, `{"n":1}`, `{"n":2}`)
	Write(f, sink, msgs[:1], "ok")
	f.exec(`DELETE FROM t`)
	Write(f, sink, msgs, "ok")
	f.want(`SELECT n FROM t`, "2")
}

func drainedDefaultTable(f *fixture) {
	sink, msgs := f.sink(sqltable.Config{Drained: true}), Messages(0, `{"n":1}`, `a={"n":2}`, `a={"n":2}`, `{"n":3}`)
	Write(f, sink, msgs[:2], "ok")
	f.exec(`DELETE FROM t`)
	Write(f, sink, msgs, "[ok ok duplicate ok]")
	f.wantBodies(`{"n":3}`)
}

// triggerChangesID would leave a retry no row to find.
func triggerChangesID(f *fixture) {
	sink := f.sink(sqltable.Config{})
	Write(f, sink, Messages(0, `{}`), "ok")
	f.exec(map[string]string{
		"sqlite":  `CREATE TRIGGER r AFTER INSERT ON t WHEN new.body = '1' BEGIN UPDATE t SET id = random() WHERE id = new.id; END`,
		"mariadb": `CREATE TRIGGER r BEFORE INSERT ON t FOR EACH ROW SET new.id = if(new.body = '1', concat(rand()), new.id)`,
		"postgres": `CREATE FUNCTION r() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN UPDATE t SET id = random() WHERE id = new.id; RETURN NULL; END';
			CREATE TRIGGER r AFTER INSERT ON t FOR EACH ROW WHEN (new.body::text = '1') EXECUTE FUNCTION r()`,
	}[f.name])
	Contains(f, Write(f, sink, Messages(1, `1`, `2`), "[rejected ok]"), "changed its id")
	Write(f, sink, Messages(3, `a=1`, `b=3`), "[rejected ok]")
	f.want(`SELECT count(*) FROM t`, "3")
}

func missingTable(f *fixture) {
	msgs := Messages(0, `{"n":1}`, `{"n":2}`)
	Contains(f, Write(f, f.sink(ownShape.Config), msgs, "outage"), `table "t": it does not exist`)
	f.exec(`CREATE TABLE t (n int)`)
	Contains(f, Write(f, f.sink(ownShape.Config), msgs, "outage"), `no column "body"`)

	sink := f.sink(sqltable.Config{})
	Write(f, sink, msgs[:1], "ok")
	f.exec(`ALTER TABLE t RENAME TO away`)
	Write(f, sink, msgs, "outage")
	f.exec(`ALTER TABLE away RENAME TO t`)
	Write(f, sink, msgs, "ok")
	f.want(`SELECT n FROM t ORDER BY n`, "1", "2")
}

func window(f *fixture) {
	f.exec(`CREATE TABLE t (n int)`)
	var events []string
	for n := range 1200 {
		events = append(events, fmt.Sprintf(`{"n":%d}`, n))
	}
	old := Messages(0, append(events, `a={"n":-1}`, `a={"n":-1}`)...)
	sink := f.sink(sqltable.Config{})
	Write(f, sink, old[:1201], "ok")
	Write(f, sink, old[1201:], "[duplicate]")
	f.exec(`UPDATE weir_ledger SET expires = expires - 7*24*3600 - 2`)

	sink = f.sink(sqltable.Config{})
	for n := range 3 {
		Write(f, sink, Messages(2000+n, `{"n":-2}`), "ok")
	}
	f.want(`SELECT count(*) FROM weir_ledger WHERE received <> 3`, "6") // An entry and a receipt for each, beside the traces.
	f.want(`SELECT max(message) FROM weir_pruned`, "+"+old[1201].ID.String())
	for range 2 {
		Contains(f, Write(f, sink, old[1199:], "[rejected rejected rejected]"), "older than the window")
		Write(f, sink, old[1201:], "[rejected]")
	}
	backlog := Messages(0, `{"n":-3}`) // As old, but of a relay that has been down.
	backlog[0].ID.Origin = weir.Origin{2}
	Write(f, sink, backlog, "ok")
	f.want(`SELECT count(*) FROM t`, "1205")

	f.exec(`DELETE FROM t`)
	Write(f, sink, old[1199:], "[ok ok duplicate]")
}

func windowOfDefaultTable(f *fixture) {
	sink := f.sink(sqltable.Config{})
	Write(f, sink, Messages(0, `a={"n":1}`, `b={"n":2}`), "ok")
	f.exec(`DELETE FROM weir_ledger`)
	Write(f, sink, Messages(2, `a={"n":1}`, `b={"n":4}`), "[duplicate rejected]")
	f.wantBodies(`{"n":1}`, `{"n":2}`)
	Write(f, f.sink(sqltable.Config{Upsert: true}), Messages(4, `b={"n":4}`), "ok")
	f.wantBodies(`{"n":1}`, `{"n":4}`)
}

func newerFormat(f *fixture) {
	sink := f.sink(sqltable.Config{})
	Write(f, sink, Messages(0, `a={}`), "ok")
	f.exec(`UPDATE weir_tables SET version = 2`)
	Contains(f, Write(f, sink, Messages(1, `b={}`), "outage"), "format 2")
}

func largeBatch(f *fixture, s shape) {
	var events []string
	for n := range 2500 {
		events = append(events, fmt.Sprintf(`%d={"text":"%*d"}`, n, 10+n%2*500, n))
	}
	sink := f.sink(s.Config)
	const from = 3000 // So that the batch spans two blocks of receipts.
	Write(f, sink, Messages(from+2000, events[2000:2400]...), "ok")
	Write(f, sink, Messages(from, events...), "ok")
	Write(f, sink, Messages(from, events...), "ok")
	Equal(f, "duplicates", strings.Count(Results(sink.Write(f.Context(), Messages(from+2500, events...))), "duplicate"), 2500)
	f.want(`SELECT count(*) FROM t`, "2500")
}

func TestBadConfig(t *testing.T) {
	for cause, cfg := range map[string]sqltable.Config{
		"is not a name":    {Table: "a\x00"},
		"Weir's own":       {Table: "public.weir_ledger"},
		"without a slash":  {Stream: "a/b"},
		"negative":         {Window: -1},
		"id: path":         {IDPath: "a..b"},
		`column "a": path`: {Columns: map[string]string{"a": ""}},
		`"$res" is none`:   {Columns: map[string]string{"a": "$res"}},
		`"$epoch_s(a" is`:  {Columns: map[string]string{"a": "$epoch_s(a"}},
	} {
		_, err := sqlsink.New(nil, nil, "db", cfg)
		Contains(t, fmt.Sprint(err), cause)
	}
}
