package main

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	. "github.com/weirflow/weir/internal/testenv"
)

// spoil changes a byte of the first file that matches pattern and has text in it.
func (p *process) spoil(pattern, text string) {
	p.T.Helper()
	for _, path := range Must(filepath.Glob(filepath.Join(p.data, pattern))) {
		if content := Must(os.ReadFile(path)); bytes.Contains(content, []byte(text)) {
			content[bytes.Index(content, []byte(text))] ^= 1
			WriteFile(p.T, filepath.Dir(path), filepath.Base(path), string(content))
			return
		}
	}
	p.T.Fatalf("no %s has %s", pattern, text)
}

// repair checks that verify finds damage, and none once it is repaired.
func (p *process) repair() (said string) {
	p.T.Helper()
	found := p.weir(nil, "verify")
	Contains(p.T, found.stdout, "DAMAGED")
	repaired := p.weir(nil, "verify", "--data", p.data, "--repair")
	Equal(p.T, "exit codes", [...]int{found.code, repaired.code, p.weir(nil, "verify").code}, [...]int{1, 0, 0})
	return repaired.stdout
}

func nth(n int) string { return fmt.Sprintf(`{"n":%d}`, n) }

func TestVerifyAndRepair(t *testing.T) {
	t.Parallel()
	p := newProcess(t, "streams: {s: {sinks: {late: {type: file, path: out/events}, db: {type: sqlite, path: all.db}}}}").start()
	var events []string
	for n := range 6 {
		events = append(events, nth(n))
		p.Post("s", nth(n))
	}
	p.AwaitSink("s", "db", Drained)
	inUse := p.weir(nil, "verify", "--repair")
	Contains(t, inUse.stderr, "in use by another process: stop the relay first")
	p.kill()
	Contains(t, p.weir(nil, "verify").stdout, "damaged: 0; events intact: 6, lost: 0")

	p.spoil("streams/s/journal/*.log", nth(2))
	p.spoil("streams/s/journal/*.log", nth(5))
	WriteFile(t, filepath.Join(p.data, "streams/s/journal"), "db.reader", "")
	Contains(t, p.repair(), "1 lost, at offsets 2 to 2, accepted from 2", "at offsets 5 to 5", "late had not yet had 1 of them",
		"db.reader: the position in it is lost", "the damaged bytes are in", "intact: 4, lost: 2")

	Equal(t, "error", os.Mkdir(filepath.Join(p.dir, "out"), 0o700), nil)
	p.start()
	p.AwaitSink("s", "late", Drained)
	p.Post("s", nth(6))
	for _, sink := range []string{"late", "db"} {
		status := p.AwaitSink("s", sink, Drained)
		Equal(t, sink, [...]uint64{status.Delivered, status.Skipped, p.Status().Streams["s"].Accepted}, [...]uint64{5, 2, 7})
	}
	survivors := []string{nth(0), nth(1), nth(3), nth(4), nth(6)}
	Equal(t, "file", strings.Fields(string(Must(os.ReadFile(filepath.Join(p.dir, "out", "events"))))), survivors)
	Equal(t, "tail", strings.Fields(p.weir(nil, "tail", "s", "--from", "0").stdout), survivors)
	Equal(t, "rows", OpenSQLite(t, filepath.Join(p.dir, "all.db")).Column("SELECT body FROM events ORDER BY rowid"), append(events, nth(6)))
}

// A table that has the old events would take new ones with the same ids for repeats.
func TestRepairNeverReusesAnID(t *testing.T) {
	t.Parallel()
	p := newProcess(t, "").start()
	p.Post("s", a)
	p.delivered("s")
	p.kill()
	p.start().Post("s", b)
	p.delivered("s")
	p.kill()

	dir := filepath.Join(p.data, "streams", "s", "journal")
	for _, path := range []string{slices.Max(Must(filepath.Glob(filepath.Join(dir, "*.log")))), filepath.Join(dir, "head"), filepath.Join(dir, "default.reader")} {
		Equal(t, "error", os.Remove(path), nil)
	}
	Contains(t, p.repair(), "head: it is missing")
	p.start().Post("s", nth(3))
	Equal(t, "rows", p.delivered("s"), []string{a, b, nth(3)})
}

func TestVerifyRefusesWhatIsNoDataDirectory(t *testing.T) {
	t.Parallel()
	p := newProcess(t, "")
	Contains(t, p.weir(nil, "verify").stderr, "no such file")
	Contains(t, p.weir(nil, "verify", "--data", ".").stderr, "not a relay's data directory")
	Equal(t, "files", len(Must(os.ReadDir(p.dir))), 1)
	p.start().kill()
	Equal(t, "an unused one", p.weir(nil, "verify").code, 0)
}
