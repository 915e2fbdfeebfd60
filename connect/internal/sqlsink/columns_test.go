package sqlsink_test

import (
	"fmt"
	"strings"

	"github.com/weirflow/weir/connect/sqltable"
	. "github.com/weirflow/weir/internal/testenv"
)

func (f *fixture) needsExactJSON() {
	if f.name == "mariadb" && Mysqld != "" {
		f.Skip("MySQL rewrites JSON")
	}
}

func columnsByName(f *fixture) {
	f.needsExactJSON()
	f.exec(`CREATE TABLE t (seq <serial>, big bigint, name text, state varchar(9) NOT NULL DEFAULT 'new', userid int DEFAULT 7,
		paid boolean, doc json, twice int GENERATED ALWAYS AS (userid * 2) STORED)`)
	sink := f.sink(sqltable.Config{})
	err := Write(f, sink, Messages(0,
		`{"big":9223372036854775807,"name":"é\"\n","paid":true,"doc":{"n":123456789012345678901234567890},"colour":1}`,
		`{"big":"-9007199254740993","name":1.50,"state":"old","userId":1e3,"doc":"text","colour":2,"twice":1}`,
		`{"USERID":1,"userid":null,"name":{"a":[1]},"paid":false}`,
		`{"nothing":1}`, `[1]`, `{"name":`,
	), "[ok ok ok rejected rejected rejected]")
	Contains(f, err, "fills no column", "nothing")
	f.want(`SELECT big, name, state, userid, CASE WHEN paid THEN 'y' WHEN NOT paid THEN 'n' END, doc FROM t ORDER BY seq`,
		"9223372036854775807|é\"\n|new|7|y|{\"n\":123456789012345678901234567890}",
		`-9007199254740993|1.50|old|1000|NULL|"text"`,
		`NULL|{"a":[1]}|new|NULL|n|NULL`)
	Equal(f, "stats", sink.Stats(), sqltable.Stats{Unmapped: map[string]uint64{"colour": 2, "twice": 1, "USERID": 1}})
}

func columnsByConfig(f *fixture) {
	f.needsExactJSON()
	f.exec(`CREATE TABLE t (id <serial>, customer text, sku text, total int, origin text, k text, extra json)`)
	columns := map[string]string{"id": "$default", "customer": "customer.id", "sku": "items.0.sku", "origin": "$stream", "k": "$key"}
	msgs := Messages(0,
		`{"id":77,"customer":{"id":"c1","name":"Ann"},"items":[{"sku":"a"},{"sku":"b"}],"total":5}`,
		`{"customer":{"id":"c2"},"items":[{"sku":"c"}]}`, `{"customer":"c3","total":6}`, `{"other":1}`)
	msgs[0].Key = []byte("key")
	sink := f.sink(sqltable.Config{Stream: "s", Columns: columns})
	Write(f, sink, msgs, "[ok ok ok rejected]")
	f.want(`SELECT * FROM t ORDER BY id`, "1|c1|a|5|s|key|NULL", "2|c2|c|NULL|s|NULL|NULL", "3|NULL|NULL|6|s|NULL|NULL")
	Equal(f, "unmapped", sink.Stats().Unmapped, map[string]uint64{"id": 1, "customer.name": 1, "items": 1, "customer": 1})

	f.exec(`DELETE FROM t`)
	columns["extra"] = "$rest"
	sink = f.sink(sqltable.Config{Columns: columns})
	Write(f, sink, msgs, "ok")
	f.want(`SELECT extra FROM t ORDER BY id`,
		`{"id":77,"customer":{"name":"Ann"},"items":[{"sku":"a"},{"sku":"b"}]}`, `{}`, `{"customer":"c3"}`, `{"other":1}`)
	Equal(f, "unmapped", len(sink.Stats().Unmapped), 0)
}

func times(f *fixture) {
	f.exec(`CREATE TABLE t (seq <serial>, at <time>, early <time>, seen <time>)`)
	sink := f.sink(sqltable.Config{Columns: map[string]string{"early": "$epoch_ms(ms)", "seen": "$received_at"}})
	Write(f, sink, Messages(0, `{"at":1767323045.678}`, `{"at":1767323045678}`, `{"at":1767323045678000}`, `{"at":1767323045678000000}`,
		`{"at":"2026-01-02T05:04:05.678+02:00"}`, `{"ms":"-1500"}`, `{"at":1e40}`, `{"ms":"soon"}`), "[ok ok ok ok ok ok rejected rejected]")
	f.want(`SELECT count(*) FROM t WHERE at = seen`, "5")
	early := map[bool]string{true: "1969-12-31T23:59:58.500Z", false: "1969-12-31 23:59:58.5"}[f.name == "sqlite"]
	f.want(`SELECT count(*) FROM t WHERE early = '`+early+`'`, "1")
}

func badRows(f *fixture) {
	f.exec(`CREATE TABLE t (n int NOT NULL, u int UNIQUE, c int CHECK (c > 0), s varchar(3), small smallint, at <time>, d decimal(5,2))`)
	sink := f.sink(sqltable.Config{})
	Write(f, sink, Messages(0, `{"n":0,"u":1}`), "ok")
	refused := []string{`{"c":1}`, `{"n":null}`, `{"n":1,"u":1}`, `{"n":1,"c":0}`}
	if f.name != "sqlite" {
		refused = append(refused, `{"n":1,"s":"long"}`, `{"n":1,"small":70000}`, `{"n":1,"at":"soon"}`, `{"n":1,"d":"x"}`, `{"n":1,"d":1e9}`, "{\"n\":1,\"s\":\"\xff\"}")
	}
	for _, event := range refused {
		Contains(f, Write(f, sink, Messages(1, `{"n":1}`, event), "[ok rejected]"), `table "t"`)
		Write(f, sink, Messages(2, event), "[rejected]")
	}
	f.want(`SELECT n FROM t ORDER BY n`, "0", "1")
	Write(f, sink, Messages(1, `{"n":1}`, `{"n":1.5}`, `{"n":"x"}`, `{"n":9223372036854775808}`, `{"n":{}}`, `{"n":1e999999}`),
		"[ok rejected rejected rejected rejected rejected]")
	Write(f, sink, Messages(2, `{"n":2}`), "ok") // A rejection leaves no claim behind.
	f.want(`SELECT n FROM t ORDER BY n`, "0", "1", "2")
}

func changedTable(f *fixture) {
	f.exec(`CREATE TABLE t (a int)`)
	sink := f.sink(sqltable.Config{})
	Write(f, sink, Messages(0, `{"a":1,"b":1,"c":1}`), "ok")
	f.exec(`ALTER TABLE t ADD b int`)
	Write(f, sink, Messages(1, `{"a":2,"b":2}`), "ok")
	f.want(`SELECT a, b FROM t ORDER BY a`, "1|NULL", "2|2")
	f.exec(`ALTER TABLE t DROP COLUMN a`)
	Write(f, sink, Messages(2, `{"a":3,"b":3}`), "ok")
	Equal(f, "unmapped", sink.Stats().Unmapped, map[string]uint64{"a": 1, "b": 1, "c": 1})
}

func namesStayText(f *fixture) {
	const odd = "a\"b`c'?$1 %s;--"
	quote := map[bool]string{true: "`", false: `"`}[f.name == "mariadb"]
	quoted := func(name string) string { return quote + strings.ReplaceAll(name, quote, quote+quote) + quote }
	msgs := Messages(0, `x={"v":"'); DROP TABLE t; --"}`, `x={"v":"\\'?"}`)

	sink := f.sink(sqltable.Config{Table: odd})
	Write(f, sink, msgs[:1], "ok")
	Write(f, sink, msgs[:1], "ok")
	f.want(`SELECT id FROM `+quoted(odd), "/x")

	f.exec(`CREATE TABLE ` + quoted("own"+odd) + ` (` + quoted(odd) + ` text, ` + quoted("select") + ` text)`)
	sink = f.sink(sqltable.Config{Table: "own" + odd, Upsert: true, Columns: map[string]string{odd: "v", "select": "$id"}})
	Write(f, sink, msgs, "ok")
	f.want(`SELECT * FROM `+quoted("own"+odd), `\'?|/x`)

	// MySQL is sent several updates as one text.
	Write(f, sink, Messages(2, `y={"v":""}`, `x={"v":"\\';?"}`, `y={"v":"'; SELECT '\\"}`), "ok")
	Write(f, sink, Messages(5, `x={"v":"?;\\"}`, `y={"v":"'; SELECT 1; -- "}`), "ok")
	f.want(`SELECT * FROM `+quoted("own"+odd)+` ORDER BY 2`, `?;\|/x`, `'; SELECT 1; -- |/y`)
}

func unmappedIsBounded(f *fixture) {
	f.exec(`CREATE TABLE t (n int)`)
	events := []string{`{"n":0,"` + strings.Repeat("x", 5000) + `":0}`}
	for n := range 149 {
		events = append(events, fmt.Sprintf(`{"n":0,"field%d":0}`, n))
	}
	sink := f.sink(sqltable.Config{})
	Write(f, sink, Messages(0, events...), "ok")
	Write(f, sink, Messages(0, events...), "ok")
	stats := sink.Stats()
	Equal(f, "named, the long one, others", []uint64{uint64(len(stats.Unmapped)), stats.Unmapped[strings.Repeat("x", 128)], stats.OtherUnmapped}, []uint64{100, 1, 50})
}

func timeAsText(f *fixture) {
	f.exec(`CREATE TABLE t (at <time>)`)
	var events []string
	for _, at := range []string{
		"2024-04-03T05:13:32Z", "2024-04-03 07:13:32+02:00", "2024-04-03T07:13:32.000+0200", "2024-04-03 00:13:32-05",
		"2024-04-03 07:13:32 +0200", "Wed, 03 Apr 2024 07:13:32 +0200", "1712121212", "1712121212000",
	} {
		events = append(events, `{"at":"`+at+`"}`)
	}
	sink := f.sink(sqltable.Config{})
	Write(f, sink, Messages(0, events...), "ok")
	f.want(`SELECT count(DISTINCT at) FROM t`, "1")
	// A date's digits, and 1971 in milliseconds.
	Contains(f, Write(f, sink, Messages(20, `{"at":20240403}`, `{"at":31536000000}`, `{"at":0}`), "[rejected rejected ok]"), "$epoch_")
}

func oddText(f *fixture) {
	f.exec(`CREATE TABLE t (seq <serial>, s text)`)
	sink := f.sink(sqltable.Config{})
	Write(f, sink, Messages(0, `{"s":"\ud83d\ude00\ufffd\\ud83d"}`, `{"s":"\ud83d"}`, `{"s":"\ud83d\u0041"}`, `{"s":"\ude00"}`, `{"s":"first","s":"second"}`),
		"[ok rejected rejected rejected ok]")
	f.want(`SELECT s FROM t ORDER BY seq`, "😀\ufffd\\ud83d", "first")
	Equal(f, "unmapped", sink.Stats().Unmapped, map[string]uint64{"s": 1})
}

func zeroAsSerialKey(f *fixture) {
	f.exec(`CREATE TABLE t (id <serial>, n int)`)
	Write(f, f.sink(sqltable.Config{}), Messages(0, `{"id":0,"n":0}`, `{"n":1}`, `{"n":2}`), "ok")
	f.want(`SELECT id, n FROM t ORDER BY n`, "0|0", "1|1", "2|2")
}

func foreignKey(f *fixture) {
	f.exec(`CREATE TABLE parent (id int PRIMARY KEY)`, `INSERT INTO parent VALUES (1)`, `CREATE TABLE t (n int, FOREIGN KEY (n) REFERENCES parent (id))`)
	sink := f.sink(sqltable.Config{})
	Write(f, sink, Messages(0, `{"n":1}`), "ok")
	Write(f, sink, Messages(1, `{"n":2}`), "[rejected]")
}
