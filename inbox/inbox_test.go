package inbox_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/inbox"
	. "github.com/weirflow/weir/internal/testenv"
)

// TestInbox runs every scenario through every driver, each with its own server.
func TestInbox(t *testing.T) {
	scenarios := map[string]func(*fixture){
		"repeats":          repeats,
		"odd ids":          oddIDs,
		"failures":         failures,
		"key order":        keyOrder,
		"everything fails": everythingFails,
		"hidden error":     hiddenError,
		"early commit":     earlyCommit,
		"old replay":       oldReplay,
		"late first try":   lateFirstTry,
		"split pruning":    splitPruning,
		"after commit":     afterCommit,
		"window":           window,
		"tables":           tables,
		"format 1":         formatOne,
		"racing processes": racingProcesses,
		"lost commit":      lostCommit,
		"crash":            crash,
	}
	for name, start := range drivers {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			d := start(t)
			for name, scenario := range scenarios {
				t.Run(name, func(t *testing.T) { scenario(d.fixture(t)) })
			}
		})
	}
}

func repeats(f *fixture) {
	msgs := Messages(0, "a=1", "2", "a=1", "a=3", "2")
	in := f.inbox(config{})
	Write(f, in, msgs, "[ok ok duplicate rejected ok]")
	Write(f, f.inbox(config{}), msgs, "[ok ok duplicate rejected ok]")
	Write(f, in, msgs[:2], "ok")
	f.wantEffects(1, 2, 2)
	Equal(f, "stats", in.Stats(), inbox.Stats{Handled: 3, Redelivered: 2, Duplicates: 1})

	Write(f, f.inbox(config{Consumer: "C "}), msgs[:1], "ok")
	bare := []weir.Message{{EventID: "z", Body: []byte("4")}, {EventID: "z", Body: []byte("4")}, {EventID: "z", Body: []byte("5")}, {}}
	Write(f, in, bare, "[ok duplicate rejected rejected]")
	f.wantEffects(1, 1, 2, 2, 4)
}

func oddIDs(f *fixture) {
	long := strings.Repeat("x", 5000)
	var events []string
	for _, id := range []string{"a", "A", "a ", "a+", "á", "a\x00", "a\xff", "a,'\\\"?{}", long + "1", long + "2", Messages(0, "")[0].ID.String()} {
		events = append(events, id+"=1")
	}
	in := f.inbox(config{})
	Write(f, in, Messages(0, append([]string{"1"}, events...)...), "ok")
	Write(f, in, Messages(100, events...), fmt.Sprint(slices.Repeat([]string{"duplicate"}, len(events))))
	f.wantEffects(slices.Repeat([]int{1}, len(events)+1)...)
}

// The handler makes its effect before it fails, whatever way it fails.
func failures(f *fixture) {
	msgs := Messages(0, "1", "2 fail", "3", "4 reject", "5 panic", "6 sql", "7", "x=8 fail", "x=8")
	Write(f, f.inbox(config{Unordered: true}), msgs, "[ok outage ok rejected outage outage ok outage ok]")
	f.wantEffects(1, 3, 7, 8)
	Equal(f, "records", f.Rows(f, `SELECT count(*) FROM weir_inbox`), []string{"4"})

	Write(f, f.inbox(config{}), Messages(0, "1", "2", "3", "4", "5", "6", "7"), "ok")
	f.wantEffects(1, 2, 3, 4, 5, 6, 7, 8)
}

func keyOrder(f *fixture) {
	msgs := Messages(0, "1", "2 fail", "3 reject", "4", "5", "6 fail", "7", "8")
	for i, key := range []string{"a", "a", "b", "a", "b", "", "", "c"} {
		msgs[i].Key = []byte(key)
	}
	outcomes, _ := errors.AsType[weir.Outcomes](f.inbox(config{}).Write(f.Context(), msgs))
	Equal(f, "results", Results(outcomes), "[ok outage rejected outage ok outage outage ok]")
	Equal(f, "outcomes", []error{outcomes[3], outcomes[6]}, []error{weir.ErrNotTried, weir.ErrNotTried})
	f.wantEffects(1, 5, 8)
}

func everythingFails(f *fixture) {
	const n = 100
	err := f.inbox(config{}).Write(f.Context(), Messages(0, slices.Repeat([]string{"1 reject"}, n)...))
	Equal(f, "rejections", strings.Count(Results(err), "rejected"), n)
	Equal(f, "calls", f.calls.Load(), n)
	f.wantEffects()
}

// A handler that hides an error which ended the transaction must not pass for a
// success, or take its neighbours' effects with it.
func hiddenError(f *fixture) {
	Write(f, f.inbox(config{}), Messages(0, "1", "2", "3 hide"), "[ok ok outage]")
	Write(f, f.inbox(config{Unordered: true}), Messages(3, "4", "5 hide", "6"), "[ok outage ok]")
	f.wantEffects(1, 2, 4, 6)
}

func afterCommit(f *fixture) {
	var calls []string
	failure := errors.New("the cache is down")
	in := f.inbox(config{AfterCommit: func(_ context.Context, msgs []weir.Message) error {
		calls = append(calls, fmt.Sprint(len(msgs), " of ", f.Rows(f, `SELECT count(*) FROM effects`)))
		return failure
	}})
	msgs := Messages(0, "a=1", "2", "a=1")
	Contains(f, Write(f, in, msgs, "[outage outage duplicate]"), "the cache is down")
	failure = nil
	Write(f, in, msgs, "[ok ok duplicate]")
	Write(f, in, Messages(3, "3 fail"), "[outage]")
	Equal(f, "calls", calls, []string{"2 of [2]", "2 of [2]"})
	f.wantEffects(1, 2)
}

func window(f *fixture) {
	Write(f, f.inbox(config{Consumer: "gone"}), Messages(0, slices.Repeat([]string{"1"}, 800)...), "ok")
	Write(f, f.inbox(config{}), Messages(0, "a=2", "b=3"), "ok")
	f.Exec(f, `UPDATE weir_inbox SET expires = expires - 7*24*3600 - 2`)
	in := f.inbox(config{})
	Write(f, in, Messages(2, "a=2"), "[duplicate]") // Seeing it again renews it.
	Write(f, in, Messages(3, "c=4"), "ok")
	Equal(f, "records", f.Rows(f, `SELECT id FROM weir_inbox WHERE consumer = 'c' AND id LIKE 'e:%' ORDER BY id`), []string{"e:a", "e:c"})
	Equal(f, "expired", f.Rows(f, `SELECT id FROM weir_inbox WHERE id NOT LIKE '_:%'`), nil)
}

// oldReplay comes after another consumer has pruned its records, and again after
// their span and then their horizon have expired in turn.
func oldReplay(f *fixture) {
	msgs := Messages(0, "1", "a=2", "a=2", "3")
	Write(f, f.inbox(config{}), msgs[:3], "[ok ok duplicate]")
	for round := range 3 {
		f.Exec(f, `UPDATE weir_inbox SET expires = 0`)
		Write(f, f.inbox(config{Consumer: "other"}), Messages(round, "0"), "ok")
		Contains(f, Write(f, f.inbox(config{}), msgs[:3], "[rejected rejected rejected]"), "older than the window")
	}
	backlog := Messages(0, "4") // As old, but of another log.
	backlog[0].ID.Partition++
	Write(f, f.inbox(config{}), append(backlog, msgs[2:]...), "[ok rejected ok]")
	f.wantEffects(0, 0, 0, 1, 2, 3, 4)
}

// lateFirstTry has a dead letter and a parked message come after their neighbours were pruned.
func lateFirstTry(f *fixture) {
	msgs := Messages(0, "0", "1", "b=2", "3", "4", "5", "6")
	round := 0
	prune := func(which string) []string {
		f.Exec(f, `UPDATE weir_inbox SET expires = 0 WHERE consumer = 'c' AND `+which)
		Write(f, f.inbox(config{Consumer: "other"}), Messages(round, "9"), "ok")
		round++
		return f.Rows(f, `SELECT substr(id, 1, 1) FROM weir_inbox WHERE consumer = 'c'`)
	}
	const records = `id NOT LIKE 's:%'`
	Write(f, f.inbox(config{}), []weir.Message{msgs[0], msgs[3], msgs[4], msgs[6]}, "ok")
	Equal(f, "left", prune(records), []string{"s", "s", "s"})
	Write(f, f.inbox(config{}), msgs[3:4], "[rejected]")
	Write(f, f.inbox(config{}), msgs[:4], "[rejected ok ok rejected]")
	Equal(f, "left once a gap is filled", prune(records), []string{"s", "s"})
	Write(f, f.inbox(config{}), msgs[1:3], "[rejected rejected]")
	Equal(f, "left in the end", prune(`1 = 1`), []string{"p"})
	Write(f, f.inbox(config{}), msgs[4:], "[rejected rejected rejected]")
	f.wantEffects(0, 1, 2, 3, 4, 6, 9, 9, 9)
}

// splitPruning has a record go before its duplicate's note, as when two prune at once.
func splitPruning(f *fixture) {
	msgs := Messages(0, "a=1", "a=1")
	Write(f, f.inbox(config{}), msgs, "[ok duplicate]")
	for round, which := range []string{`id = 'e:a'`, `id LIKE 'r:%'`} {
		f.Exec(f, `UPDATE weir_inbox SET expires = 0 WHERE `+which)
		Write(f, f.inbox(config{Consumer: "other"}), Messages(round, "9"), "ok")
		Write(f, f.inbox(config{}), msgs[1:], "[rejected]")
	}
	f.wantEffects(1, 9, 9)
}

// earlyCommit has a handler commit the records of messages that have yet to be handled.
func earlyCommit(f *fixture) {
	in, msgs := f.inbox(config{Unordered: true}), Messages(0, "1 commit", "2 fail", "3")
	if f.sample == "postgres" { // It refuses the commit.
		Contains(f, Write(f, in, msgs, "[outage outage ok]"), "must not commit")
		f.wantEffects(3)
		return
	}
	Write(f, in, msgs, "[outage outage outage]")
	Contains(f, Write(f, in, msgs, "[outage outage outage]"), "not known whether")
	f.wantEffects(1)
	f.Exec(f, `UPDATE weir_inbox SET repeats = 0 WHERE id = '`+msgs[0].ID.String()+`'`, `DELETE FROM weir_inbox WHERE repeats < 0`)
	Write(f, in, msgs, "[ok outage ok]")
	f.wantEffects(1, 3)
}

func tables(f *fixture) {
	in := f.inbox(config{})
	Write(f, in, Messages(0, "1"), "ok")
	f.Exec(f, `DROP TABLE weir_inbox`)
	Write(f, in, Messages(1, "2"), "outage")
	Write(f, in, Messages(1, "2"), "ok")
	f.Exec(f, `UPDATE weir_inbox_format SET version = 2`)
	Contains(f, Write(f, f.inbox(config{}), Messages(2, "3"), "outage"), "format 2")
}

// racingProcesses start with no tables, and are given the same events in orders
// of their own.
func racingProcesses(f *fixture) {
	const processes, events = 4, 120
	var duplicates atomic.Uint64
	var running sync.WaitGroup
	for p := range processes {
		var msgs []weir.Message
		for _, n := range rand.New(rand.NewPCG(1, uint64(p))).Perm(events) {
			msgs = append(msgs, Messages(1000*p+n, fmt.Sprintf("%d=%[1]d", n))...)
		}
		in := f.inbox(config{})
		running.Go(func() {
			for chunk := range slices.Chunk(msgs, 30) {
				if err := in.Write(f.Context(), chunk); strings.Contains(Results(err), "outage") {
					f.Error(err)
				}
			}
			duplicates.Add(in.Stats().Duplicates)
		})
	}
	running.Wait()
	Equal(f, "duplicates", duplicates.Load(), (processes-1)*events)
	f.wantEachOnce(events)
}

func lostCommit(f *fixture) {
	if f.server == nil {
		return // SQLite's commit is a function call.
	}
	proxy := NewProxy(f, f.URL)
	f.URL = proxy.URL
	hooked := 0
	in := f.inbox(config{AfterCommit: func(_ context.Context, msgs []weir.Message) error {
		hooked += len(msgs)
		return nil
	}})
	Write(f, in, Messages(0, "1"), "ok")
	proxy.CutCommit(1)
	Write(f, in, Messages(1, "2", "a=3", "a=3"), "[ok ok duplicate]")
	proxy.CutCommit(1)
	Write(f, in, Messages(4, "4"), "[outage]")
	Write(f, in, Messages(4, "4"), "ok")
	Equal(f, "cuts, handled, hooked", []int{proxy.Cuts(), int(f.calls.Load()), hooked}, []int{2, 4, 4})
	f.wantEffects(1, 2, 3, 4)
}

func crash(f *fixture) {
	if f.server == nil {
		return
	}
	f.wantEachOnce(f.server.CrashUnder(f, f.inbox(config{}), func(n int) weir.Message { return Messages(n, fmt.Sprint(n))[0] }))
}

func TestBadConfig(t *testing.T) {
	db := inbox.SQL(drivers["sqlite"](t).fixture(t).DB, inbox.SQLite)
	handle := func(context.Context, sqlTx, weir.Message) error { return nil }
	for cause, cfg := range map[string]inbox.Config[sqlTx]{
		"Consumer": {Handle: handle},
		"Handle":   {Consumer: "c"},
		"Window":   {Consumer: "c", Handle: handle, Window: -1},
	} {
		_, err := inbox.New(db, cfg)
		Contains(t, fmt.Sprint(err), cause)
	}
	_, err := inbox.New(inbox.SQL(nil, inbox.MySQL), inbox.Config[sqlTx]{Consumer: "c", Handle: handle})
	Contains(t, fmt.Sprint(err), "database")
}

func TestNoDriverIsCompiled(t *testing.T) {
	for dependency := range strings.Lines(string(Must(exec.Command(Need(t, "go"), "list", "-deps").Output()))) {
		if strings.Contains(dependency, "pgx") || strings.Contains(dependency, "mysql") || strings.Contains(dependency, "sqlite") {
			t.Errorf("inbox imports %s", dependency)
		}
	}
}
