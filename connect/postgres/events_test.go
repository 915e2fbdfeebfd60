package postgres

import (
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/connect/sqltable"
	. "github.com/weirflow/weir/internal/testenv"
)

// numbered returns a batch that is large enough to copy, with ids from first.
func numbered(offset, first int) []weir.Message {
	events := make([]string, copyFrom)
	for i := range events {
		events[i] = fmt.Sprintf(`%d={"n":%[1]d}`, first+i)
	}
	return Messages(offset, events...)
}

// outcomes spells [Results] for a batch from numbered that begins with these.
func outcomes(first ...string) string {
	return fmt.Sprint(append(first, slices.Repeat([]string{"ok"}, copyFrom-len(first))...))
}

// watchedTable notes the order of its rows, and whether each came by COPY.
const watchedTable = `CREATE TABLE events (id text PRIMARY KEY, stream text, received_at timestamptz, body json,
	place serial, copied bool DEFAULT (current_query() LIKE 'COPY%'))`

func wantRows(t *testing.T, d Database, copied, inserted int) {
	t.Helper()
	Equal(t, "copied and inserted", d.Rows(t, `SELECT count(*) FILTER (WHERE copied), count(*) FILTER (WHERE NOT copied) FROM events`),
		[]string{fmt.Sprint(copied, "|", inserted)})
}

var copyTests = map[string]func(*testing.T, Database){
	"COPY stores what INSERT does": func(t *testing.T, d Database) {
		d.Exec(t, `CREATE TABLE events (id varchar(200) PRIMARY KEY, stream text, received_at timestamp, body text,
			copied bool DEFAULT (current_query() LIKE 'COPY%'))`, `CREATE TABLE singly (LIKE events INCLUDING ALL)`)
		msgs := append(numbered(0, 0), Messages(100, "", "é\t\\.\n", "a\x00=b", strings.Repeat("x", 200<<10))...)
		msgs[0].Time = msgs[0].Time.AddDate(-60, 0, 0)
		Write(t, newSink(t, d.URL+"&timezone=Asia/Tokyo", sqltable.Config{Stream: "s"}), msgs, "ok")
		wantRows(t, d, len(msgs), 0)
		sink := newSink(t, d.URL, sqltable.Config{Stream: "s", Table: "singly"})
		d.Exec(t, `ALTER TABLE singly ENABLE ROW LEVEL SECURITY`) // Not even its large event is copied.
		for few := range slices.Chunk(msgs, copyFrom-1) {
			Write(t, sink, few, "ok")
		}
		const rows = `SELECT id, stream, received_at, body FROM %s ORDER BY id`
		SameList(t, "rows", d.Rows(t, fmt.Sprintf(rows, "events")), d.Rows(t, fmt.Sprintf(rows, "singly")))
	},

	"a few large events are copied": func(t *testing.T, d Database) {
		d.Exec(t, watchedTable)
		Write(t, newSink(t, d.URL, sqltable.Config{}), Messages(0, `"`+strings.Repeat("x", 64<<10)+`"`), "ok")
		wantRows(t, d, 1, 0)
	},

	"a new table has the faster compression": func(t *testing.T, d Database) {
		Write(t, newSink(t, d.URL, sqltable.Config{}), Messages(0, `{}`), "ok")
		Equal(t, "columns with lz4", d.Rows(t, `SELECT count(*) FROM pg_attribute a WHERE attrelid = 'events'::regclass AND to_json(a) ->> 'attcompression' = 'l'`),
			d.Rows(t, `SELECT count(*) FROM pg_settings WHERE name = 'default_toast_compression' AND 'lz4' = ANY (enumvals)`))
	},

	"the ledger is read by id, whatever its statistics": func(t *testing.T, d Database) {
		d.Exec(t, `CREATE TABLE t (n int, read bigint DEFAULT pg_stat_get_xact_tuples_returned(to_regclass('weir_ledger_pkey')))`)
		Write(t, newSink(t, d.URL, sqltable.Config{Table: "t"}), numbered(0, 0), "ok")
		const fill = `INSERT INTO weir_ledger (scope, digest, received, expires, id, message)
			SELECT scope + %d, 0, 0, 1e10, g, '' FROM weir_tables, generate_series(1, 3000) g`
		d.Exec(t, `ALTER TABLE weir_ledger SET (autovacuum_enabled = off)`, `DELETE FROM weir_ledger`, fmt.Sprintf(fill, -1), `ANALYZE weir_ledger`, fmt.Sprintf(fill, 0))
		msgs := numbered(100, 100)
		for i := range msgs {
			msgs[i].ID = weir.NamedID(msgs[i].EventID)
		}
		Write(t, newSink(t, d.URL, sqltable.Config{Table: "t"}), msgs, "ok")
		Equal(t, "few entries were read", d.Rows(t, `SELECT max(read) < 1000 FROM t`), []string{"true"})
	},

	"a zone is never dropped": func(t *testing.T, d Database) {
		d.Exec(t, `CREATE TABLE events (naive timestamp, list timestamp[], zoned timestamptz)`)
		Write(t, newSink(t, d.URL, sqltable.Config{}), Messages(0,
			`{"naive":"2024-04-03 07:13:32 CEST"}`, `{"naive":"Wed Apr 03 2024 07:13:32 GMT+0200"}`, `{"list":["2024-04-03 07:13 Europe/Oslo"]}`,
			`{"zoned":"2024-04-03 07:13:32 CEST"}`, `{"naive":"Wed, 03 Apr 2024 05:13:32 GMT"}`, `{"naive":"2024-04-03 5:13:32.0 AM"}`,
			`{"naive":"Apr 3 2024 05:13:32+00"}`, `{"naive":"2024-04-03 05:13:32 Etc/UTC"}`, `{"naive":"Apr 3 2024 05:43:32+0030"}`,
		), "[rejected rejected rejected ok ok ok ok ok rejected]")
		Equal(t, "rows", d.Rows(t, `SELECT count(*) FROM events WHERE coalesce(naive, zoned AT TIME ZONE 'UTC') = '2024-04-03 05:13:32'`), []string{"5"})
	},

	"COPY passes over foreseen repeats": func(t *testing.T, d Database) {
		d.Exec(t, watchedTable)
		sink := newSink(t, d.URL, sqltable.Config{})
		Write(t, sink, numbered(0, 0), "ok")
		d.Exec(t, `DELETE FROM events WHERE id = '/63'`)
		msgs := numbered(100, 61)
		msgs[1].Body = []byte(`{}`)
		Write(t, sink, msgs, outcomes("duplicate", "rejected"))
		wantRows(t, d, 125, 0)
		Equal(t, "rows out of order", d.Rows(t, `SELECT id FROM (SELECT id, (body->>'n')::int + 1 AS n, rank() OVER (ORDER BY place) FROM events) e WHERE n <> rank`), nil)
	},

	"ids stay text in the search for repeats": func(t *testing.T, d Database) {
		d.Exec(t, watchedTable)
		sink, msgs := newSink(t, d.URL, sqltable.Config{}), numbered(0, 0)
		for i, id := range []string{`a"b`, `c\`, `{d,e}`, ` f`, `NULL`, `'`} {
			msgs[i].EventID = id
		}
		Write(t, sink, msgs, "ok")
		Write(t, sink, append(msgs, numbered(100, 100)...), "ok")
		wantRows(t, d, 128, 0)
	},

	"an unforeseen repeat suspends COPY": func(t *testing.T, d Database) {
		d.Exec(t, watchedTable)
		Write(t, newSink(t, d.URL, sqltable.Config{}), numbered(0, 0), "ok")
		restarted := newSink(t, d.URL, sqltable.Config{})
		Write(t, restarted, numbered(100, 63), outcomes("duplicate"))
		Write(t, restarted, numbered(200, 200), "ok")
		wantRows(t, d, 64, 63+64)
		for range waryWrites {
			Write(t, restarted, numbered(200, 200)[:1], "ok")
		}
		Write(t, restarted, numbered(300, 300), "ok")
		wantRows(t, d, 128, 63+64)
	},

	"COPY hides no refusal": func(t *testing.T, d Database) {
		d.Exec(t, `CREATE FUNCTION swallow() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END'`,
			`CREATE FUNCTION rename() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN new.id = random(); RETURN new; END'`,
			`CREATE USER guest PASSWORD '`+Password+`'`, `GRANT CREATE ON SCHEMA public TO guest`)
		ninth := outcomes(append(slices.Repeat([]string{"ok"}, 9), "rejected")...)
		const partition = `DROP TABLE events; ` + watchedTable + ` PARTITION BY HASH (id); CREATE TABLE part PARTITION OF events FOR VALUES WITH (MODULUS 1, REMAINDER 0); `
		nested := strings.TrimSuffix(partition, "; ") + ` PARTITION BY HASH (id); CREATE TABLE leaf PARTITION OF part FOR VALUES WITH (MODULUS 1, REMAINDER 0); `
		for _, c := range []struct{ change, want string }{
			{`ALTER TABLE events ADD CHECK (id <> '/9')`, ninth},
			{`ALTER TABLE events ADD UNIQUE (stream)`, outcomes(append([]string{"ok"}, slices.Repeat([]string{"rejected"}, copyFrom-1)...)...)},
			{`CREATE TRIGGER r BEFORE INSERT ON events FOR EACH ROW WHEN (new.id = '/9') EXECUTE FUNCTION swallow()`, ninth},
			{`CREATE TRIGGER r BEFORE INSERT ON events FOR EACH ROW WHEN (new.id = '/9') EXECUTE FUNCTION rename()`, ninth},
			{partition + `CREATE TRIGGER r BEFORE INSERT ON part FOR EACH ROW WHEN (new.id = '/9') EXECUTE FUNCTION swallow()`, ninth},
			{partition + `CREATE TRIGGER r BEFORE INSERT ON part FOR EACH ROW WHEN (new.id = '/9') EXECUTE FUNCTION rename()`, ninth},
			{nested + `CREATE TRIGGER r BEFORE INSERT ON leaf FOR EACH ROW WHEN (new.id = '/9') EXECUTE FUNCTION rename()`, ninth},
			{`CREATE RULE r AS ON INSERT TO events DO INSTEAD NOTHING`, "outage"},
			{`ALTER TABLE events ENABLE ROW LEVEL SECURITY; CREATE POLICY p ON events USING (true)`, "ok"},
		} {
			d.Exec(t, `DROP TABLE IF EXISTS events`, watchedTable, c.change, `GRANT ALL ON events, events_place_seq TO guest`)
			err := newSink(t, strings.Replace(d.URL, "weir:", "guest:", 1), sqltable.Config{}).Write(t.Context(), numbered(0, 0))
			Equal(t, fmt.Sprint(c.change, ": ", err), Results(err), c.want)
			Equal(t, c.change, d.Rows(t, `SELECT id FROM events WHERE copied`), nil)
		}
	},
}

func TestRowsAreSortedOnlyIfNothingCouldTell(t *testing.T) {
	for _, level := range []string{"replica", "logical"} {
		t.Run(level, func(t *testing.T) {
			t.Parallel()
			d := Postgres(t, "wal_level="+level).NewDatabase(t)
			d.Exec(t, `CREATE TABLE counted (id text PRIMARY KEY, stream text, received_at timestamptz, body json, n int GENERATED ALWAYS AS IDENTITY)`)
			for table, sorted := range map[string]bool{"events": level == "replica", "counted": false} {
				sink := newSink(t, d.URL, sqltable.Config{Table: table})
				Write(t, sink, numbered(0, 9)[:1], "ok")
				Write(t, sink, numbered(100, 8), outcomes("ok", "duplicate"))
				Equal(t, table, d.Rows(t, `SELECT id FROM `+table+` ORDER BY ctid LIMIT 2`), []string{"/9", map[bool]string{true: "/10", false: "/8"}[sorted]})
				Equal(t, "rows", d.Rows(t, `SELECT count(*) FROM `+table+` WHERE id = '/' || (body ->> 'n')`), []string{"64"})
			}
		})
	}
}

func TestADetachedSourceReadsNoMessage(t *testing.T) {
	source := &copySource{msgs: numbered(0, 0), order: []int{0}}
	source.detach()
	Equal(t, "bytes", len(Must(io.ReadAll(source))), 0)
}

func TestForecastRemembersAGenerationAndStaysSharp(t *testing.T) {
	var f forecast
	offer := func(table string, first, n int) int {
		msgs := make([]weir.Message, n)
		for i := range msgs {
			msgs[i].EventID = fmt.Sprint(first + i)
		}
		suspects, _ := f.offer(table, "s", msgs)
		return len(suspects)
	}
	const sample, total = 2000, 2*generationIDs + generationIDs/2
	offer("t", 0, total)
	Equal(t, "recent ids suspected", offer("t", total-generationIDs, sample), sample)
	Equal(t, "few old ids are suspected", offer("t", 0, sample) < sample/20, true)
	Equal(t, "few of another table's are", offer("u", total-sample, sample) < sample/20, true)
}
