package sqlsink_test

import (
	"fmt"
	"time"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/connect/sqltable"
	"github.com/weirflow/weir/internal/jsonpath"
	. "github.com/weirflow/weir/internal/testenv"
)

// changedIDs replays a log after each change in where its ids come from.
func changedIDs(f *fixture, s shape) {
	var bodies []string
	for n, path := range []string{"", "a", "b", "", "a", "b", ""} {
		bodies = append(bodies, fmt.Sprintf(`{"a":"a%d","b":"b%[1]d"}`, n))
		msgs := Messages(4094, bodies...) // It spans two blocks of receipts.
		for i := 0; i < len(msgs) && path != ""; i++ {
			msgs[i].EventID, _ = Must(jsonpath.Parse(path)).Text(msgs[i].Body)
		}
		s.IDPath, s.Upsert = path, n > 3
		sink := f.sink(s.Config)
		Write(f, sink, msgs, "ok")
		Write(f, sink, msgs, "ok")
		f.wantBodies(bodies...)
	}
	f.exec(`DELETE FROM t`)
	Write(f, f.sink(s.Config), Messages(4094, bodies...), "ok")
	f.wantBodies(bodies...)
}

// lateVersions come as the retry of a dead letter does.
func lateVersions(f *fixture, s shape) {
	s.Upsert = true
	sink, msgs := f.sink(s.Config), Messages(0, `a={"v":1}`, `a={"v":2}`, `a={"v":1}`, `b={"w":1}`, `a={"v":3}`)
	Write(f, sink, []weir.Message{msgs[0], msgs[2]}, "[ok duplicate]")
	Write(f, sink, msgs[1:2], "ok")
	f.wantBodies(`{"v":1}`)

	f.exec(`UPDATE weir_ledger SET expires = 0`)
	sink = f.sink(s.Config)
	Write(f, sink, msgs[3:4], "ok") // This prunes.
	Contains(f, Write(f, sink, msgs[1:2], "[rejected]"), "older than the window")
	f.wantBodies(`{"v":1}`, `{"w":1}`)
	Write(f, sink, []weir.Message{msgs[1], msgs[4]}, "[rejected ok]")
	Write(f, sink, msgs[2:3], "ok")
	f.wantBodies(`{"v":3}`, `{"w":1}`)
}

// unseenVersion first comes when the entry of a later one has been pruned.
func unseenVersion(f *fixture, s shape) {
	s.Upsert = true
	msgs := Messages(0, `a={"v":1}`, `a={"v":2}`, `b={"w":1}`)
	Write(f, f.sink(s.Config), msgs[1:2], "ok")
	f.exec(`UPDATE weir_ledger SET expires = 0`)
	Write(f, f.sink(s.Config), msgs[2:], "ok") // This prunes.
	Write(f, f.sink(s.Config), msgs[:1], "[rejected]")
	f.wantBodies(`{"v":2}`, `{"w":1}`)
}

// unplaced gives each message an origin of its own, as a broker's message ids do.
func unplaced(msgs []weir.Message) []weir.Message {
	for i := range msgs {
		msgs[i].ID = weir.NamedID(msgs[i].ID.String())
	}
	return msgs
}

func unplacedMessages(f *fixture, s shape) {
	msgs := unplaced(Messages(0, `{"n":1}`, `a={"n":2}`, `a={"n":2}`, `b={"n":3}`))
	sink := f.sink(s.Config)
	Write(f, sink, []weir.Message{msgs[0], msgs[0]}, "ok")
	Write(f, sink, []weir.Message{msgs[1], msgs[0], msgs[1], msgs[2]}, "[ok ok ok duplicate]")
	f.wantBodies(`{"n":1}`, `{"n":2}`)

	msgs[0].EventID, msgs[1].EventID, s.IDPath = "c", "d", "other"
	Write(f, f.sink(s.Config), msgs[:2], "ok")
	f.wantBodies(`{"n":1}`, `{"n":2}`)

	f.exec(`UPDATE weir_ledger SET expires = 0`)
	Write(f, f.sink(s.Config), msgs[3:], "ok") // This prunes.
	f.want(`SELECT count(*) FROM weir_ledger WHERE expires = 0`, "0")
	f.want(`SELECT count(*) FROM weir_pruned`, "0")
}

// retriedVersions has a slow relay store a request after its retry and the next one.
func retriedVersions(f *fixture, s shape) {
	s.Upsert = true
	sink, msgs := f.sink(s.Config), unplaced(Messages(0, `a={"v":1}`, `a={"v":2}`, `a={"v":1}`))
	Write(f, sink, msgs[:2], "ok")
	msgs[0].Time, msgs[2].Time = msgs[0].Time.Add(time.Second), msgs[2].Time.Add(time.Minute)
	Write(f, sink, msgs[:1], "ok")
	f.wantBodies(`{"v":2}`)
	Write(f, sink, msgs[2:], "ok")
	f.wantBodies(`{"v":1}`)
}

// retryInOneBatch meets a request, the next one and the retry of the first in a backlog.
func retryInOneBatch(f *fixture, s shape) {
	s.Upsert = true
	sink, msgs := f.sink(s.Config), unplaced(Messages(0, `a={"v":1}`, `a={"v":2}`))
	retry := msgs[0]
	retry.Time = retry.Time.Add(time.Minute)
	Write(f, sink, append(msgs, retry), "ok")
	f.wantBodies(`{"v":2}`)
}

// overtakenVersion is passed over for a later one, and then sent again.
func overtakenVersion(f *fixture, s shape) {
	s.Upsert = true
	sink, msgs := f.sink(s.Config), unplaced(Messages(0, `a={"v":1}`, `a={"v":2}`))
	msgs[1].Time = msgs[0].Time.Add(time.Second)
	Write(f, sink, []weir.Message{msgs[1], msgs[0]}, "ok")
	msgs[0].Time = msgs[0].Time.Add(time.Minute)
	Write(f, sink, msgs[:1], "ok")
	f.wantBodies(`{"v":2}`)
}

// redeliveredDuplicate has a broker send again, later, a version that changed nothing.
func redeliveredDuplicate(f *fixture, s shape) {
	s.Upsert = true
	sink, msgs := f.sink(s.Config), unplaced(Messages(0, `a={"v":1}`, `a={"v":1}`, `a={"v":2}`))
	Write(f, sink, msgs, "[ok duplicate ok]")
	for i := range msgs {
		msgs[i].Time = msgs[i].Time.Add(time.Minute)
	}
	Write(f, sink, msgs[1:], "ok")
	f.wantBodies(`{"v":2}`)
}

func idsThatDifferInCase(f *fixture) {
	f.exec(`CREATE TABLE t (id varchar(9), n int)`, `CREATE TABLE wide (id decimal(30), n int)`)
	sink := f.sink(sqltable.Config{Upsert: true, IDPath: "id"})
	for n, id := range []string{"aB", "Ab", "áb", "aB ", "aB"} {
		Write(f, sink, Messages(n, fmt.Sprintf(`%s={"id":"%[1]s","n":%d}`, id, n)), "ok")
	}
	f.want(`SELECT id, n FROM t ORDER BY n`, "Ab|1", "áb|2", "aB |3", "aB|4")

	sink = f.sink(sqltable.Config{Table: "wide", Upsert: true, IDPath: "id"})
	for n, id := range []string{"9007199254740992", "9007199254740993"} {
		Write(f, sink, Messages(n, id+`={"id":`+id+`}`), "ok")
	}
	f.want(`SELECT count(*) FROM wide`, "2")
}

// lateFirstAttempts come after later messages have been pruned, as a dead letter's retry may.
func lateFirstAttempts(f *fixture) {
	ownShape.create(f)
	msgs := Messages(4092, `a={"n":1}`, `{"n":2}`, `a={"n":1}`, `a={"n":3}`, `b={"n":4}`, `a={"n":1}`, `{"n":5}`, `{"n":6}`, `c={"n":7}`)
	late, never := []weir.Message{msgs[1], msgs[4]}, msgs[6:7]
	taken := []weir.Message{msgs[0], msgs[2], msgs[3], msgs[5], msgs[7], msgs[8]}
	sink, next := f.sink(ownShape.Config), 9000
	Write(f, sink, taken, "[ok duplicate rejected duplicate ok ok]")
	prune := func(where string) {
		f.exec(`UPDATE weir_ledger SET expires = 0 WHERE ` + where)
		next++
		Write(f, f.sink(ownShape.Config), Messages(next, `{}`), "ok")
	}
	replay := func(want ...string) {
		for i := range taken { // One at a time, or the first would speak for its repeats.
			Write(f, sink, taken[i:i+1], want[i])
		}
	}
	const no = "[rejected]"

	// Pruners that run at once may take a repeat's entry before its receipt.
	prune(`id = '/a'`)
	Write(f, sink, msgs[2:3], no)
	prune(`1 = 1`)
	replay(no, no, no, no, no, no)
	Write(f, sink, late, "ok")
	Write(f, sink, late, "ok")

	prune(`1 = 1`) // Now the traces go too.
	replay(no, no, no, no, no, no)
	Write(f, sink, late, "[rejected rejected]")
	Contains(f, Write(f, sink, never, no), "older than the window")
	f.want(`SELECT body FROM t WHERE body <> '{}' ORDER BY body`, `{"n":1}`, `{"n":2}`, `{"n":4}`, `{"n":6}`, `{"n":7}`)
}

// upsertTurnedOff replays versions that changed nothing, once their entry is pruned.
func upsertTurnedOff(f *fixture) {
	ownShape.create(f)
	cfg, msgs := ownShape.Config, Messages(0, `a={"v":1}`, `a={"v":2}`, `a={"v":2}`, `b={"w":1}`)
	cfg.Upsert = true
	Write(f, f.sink(cfg), []weir.Message{msgs[1], msgs[2], msgs[0]}, "[ok duplicate ok]")
	f.exec(`UPDATE weir_ledger SET expires = 0`)
	sink := f.sink(ownShape.Config)
	Write(f, sink, msgs[3:], "ok") // This prunes.
	for i := range 3 {
		Write(f, sink, msgs[i:i+1], "[rejected]")
	}
}
