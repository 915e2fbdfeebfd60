package sqlsink_test

import (
	"path/filepath"
	"slices"
	"time"

	"github.com/weirflow/weir/connect/sqltable"
	. "github.com/weirflow/weir/internal/testenv"
)

// testdata/format-1 is never rewritten. Each database there was made thus:
//
//   - The table old (n int) took formatOneEvents[:1], which was pruned, trace and all. It
//     then took the first and last of formatOneLate, which were pruned to a trace.
//   - The default table events, and own (e varchar(9), n int), took formatOneEvents, and
//     own also formatOneRepeat.
//   - versions (e varchar(9), n int) took formatOneVersions, by upsert.
var (
	formatOneEvents   = append(Messages(4094, `a={"e":"a","n":1}`, `{"n":2}`, `b={"e":"b","n":3}`), unplaced(Messages(0, `c={"e":"c","n":4}`))...)
	formatOneRepeat   = Messages(4097, `b={"e":"b","n":3}`)
	formatOneLate     = Messages(5000, `5={"n":5}`, `6={"n":6}`, `7={"n":7}`)
	formatOneVersions = Messages(0, `a={"e":"a","n":1}`, `a={"e":"a","n":2}`)
)

func formatOneConfig(table string) sqltable.Config {
	return sqltable.Config{Table: table, Stream: "s", IDPath: "e", Upsert: table == "versions", Window: 200 * 365 * 24 * time.Hour}
}

func formatOne(f *fixture) {
	f.Restore(f, filepath.Join("testdata", "format-1", f.name))
	for _, table := range []string{"events", "own"} {
		cfg := formatOneConfig(table)
		Write(f, f.sink(cfg), formatOneEvents, "ok")
		Write(f, f.sink(cfg), Messages(5000, `a={"e":"a","n":1}`, `c={"e":"c","n":9}`), "[duplicate rejected]")

		cfg.IDPath = "n"
		renamed := slices.Clone(formatOneEvents)
		for i := range renamed {
			renamed[i].EventID = string(rune('1' + i))
		}
		Write(f, f.sink(cfg), renamed, "ok")
	}
	Write(f, f.sink(formatOneConfig("versions")), formatOneVersions[:1], "ok")
	old := formatOneConfig("old")
	Contains(f, Write(f, f.sink(old), formatOneEvents[:1], "[rejected]"), "older than the window")
	upsert := old
	upsert.Upsert, upsert.IDPath = true, "n"
	Write(f, f.sink(upsert), formatOneLate[1:2], "[rejected]")
	Write(f, f.sink(old), formatOneLate, "[rejected ok rejected]")
	f.exec(`DELETE FROM weir_ledger WHERE id = 's/b'`)
	Write(f, f.sink(formatOneConfig("own")), formatOneRepeat, "[rejected]")

	f.want(`SELECT id, stream, body FROM events ORDER BY id`, formatOneEvents[1].ID.String()+`|s|{"n":2}`,
		`s/a|s|{"e":"a","n":1}`, `s/b|s|{"e":"b","n":3}`, `s/c|s|{"e":"c","n":4}`)
	f.want(`SELECT e, n FROM own ORDER BY n`, "a|1", "NULL|2", "b|3", "c|4")
	f.want(`SELECT e, n FROM versions`, "a|2")
	f.want(`SELECT n FROM old ORDER BY n`, "1", "5", "6", "7")
}
