package relay

import (
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"net/http"
	"os"
	"path/filepath"
	"testing"

	. "github.com/weirflow/weir/internal/testenv"
)

func TestSinksAdvanceIndependently(t *testing.T) {
	t.Parallel()
	f := start(t, t.TempDir(), `
memory: 1MiB
streams:
  s:
    sinks:
      down: {type: sqlite, path: DIR/out/s.db, table: "odd \"name\""}
      up: {type: file, path: DIR/events}
      screen: {type: stdout}`)
	events := numbered(0, 3000, 500)
	f.Post("s", ndjson(events))
	f.AwaitSink("s", "up", Drained)
	f.AwaitSink("s", "screen", Drained)
	SameList(t, "file", f.lines("events"), events)
	down := f.AwaitSink("s", "down", InState("down"))
	Equal(t, "backlog", down.Backlog, 3000)
	Contains(t, down.LastError, "directory does not exist")

	f.release()
	Equal(t, "delivered", f.AwaitSink("s", "down", Drained).Delivered, 3000)
	SameList(t, "table", OpenSQLite(t, filepath.Join(f.dir, "out", "s.db")).Column(`SELECT body FROM "odd ""name""" ORDER BY rowid`), events)
}

func TestARejectedRowIsADeadLetter(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	f := start(t, dir, "")
	f.database().Exec(`CREATE TABLE events (id TEXT PRIMARY KEY, stream TEXT, received_at TEXT, body TEXT CHECK (body ->> 'b' IS NULL))`)
	f.Post("s", a+b+a)
	Equal(t, "rows", f.delivered("s"), []string{a, a})
	f.stop()

	f = start(t, dir, "")
	sink, letter := f.Status().Streams["s"].Sinks[defaultSink], f.Dead("s")[0]
	Equal(t, "delivered and dead", [...]uint64{sink.Delivered, sink.Dead}, [...]uint64{2, 1})
	Equal(t, "letter", [...]string{letter.Sink, string(letter.Event)}, [...]string{defaultSink, b})
	Contains(t, letter.Error, "CHECK constraint")
}

func TestChangingSinksDiscardsNoBacklog(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	with := func(sinks string) *fixture { return start(t, dir, "streams: {s: {sinks: {"+sinks+"}}}") }
	const down = "type: file, path: DIR/out/events"
	f := with("old: {" + down + "}, spare: {" + down + "}, done: {type: stdout}")
	f.Post("s", a+b)
	f.AwaitSink("s", "done", Drained)
	f.stop()

	f = with("renamed: {type: file, path: DIR/events}")
	f.AwaitSink("s", "renamed", Drained)
	Equal(t, "the new sink's events", f.lines("events"), []string{a, b})
	status := f.Status()
	Equal(t, "sinks, without the one that had finished", len(status.Streams["s"].Sinks), 3)
	Contains(t, status.Bottleneck, "2 events waiting", "weir sink forget s old")
	f.Do(409, http.MethodDelete, "/v1/streams/s/sinks/renamed", "")
	Contains(t, f.Do(200, http.MethodDelete, "/v1/streams/s/sinks/spare", "").Body, `"events":2`)
	f.Do(404, http.MethodDelete, "/v1/streams/s/sinks/spare", "")
	f.release()
	f.stop()

	f = with("old: {" + down + "}")
	f.AwaitSink("s", "old", Drained)
	Equal(t, "the returned sink's events", f.lines("out/events"), []string{a, b})
}

func TestAFreshDataDirectoryMakesNewEvents(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	for _, event := range []string{a, b} {
		f := start(t, dir, "streams: {s: {sinks: {db: {type: sqlite, path: DIR/s.db}}}}")
		f.Post("s", event)
		f.AwaitSink("s", "db", Drained)
		f.stop()
		Equal(t, "error", os.RemoveAll(filepath.Join(dir, "data")), nil)
	}
	Equal(t, "rows", OpenSQLite(t, filepath.Join(dir, "s.db")).Column("SELECT body FROM events ORDER BY rowid"), []string{a, b})
}

func TestADamagedStreamIsNamedAndStopsNoOther(t *testing.T) {
	t.Parallel()
	dir, yaml := t.TempDir(), fmt.Sprintf(stalled, "block")
	f := start(t, dir, yaml)
	f.Post("s", a)
	f.Post("headless", a)
	f.stop()
	head := filepath.Join(dir, "data", "streams", "headless", "journal", "head")
	Equal(t, "error", os.Rename(head, head+".aside"), nil)
	Equal(t, "error", os.Truncate(filepath.Join(dir, "data", "streams", "s", "journal", "00000000000000000000.log"), 60), nil)

	f = start(t, dir, yaml)
	Contains(t, f.AwaitSink("s", "k", InState("down")).LastError, ".log is damaged at byte 44", "offsets 0 to 0")
	Contains(t, f.Do(503, http.MethodPost, "/v1/streams/headless", a).Body, "head is damaged or missing")
	Contains(t, f.Status().Bottleneck, "Stream headless is refusing events")
	f.Post("s", b)
	f.release()
	Contains(t, f.Do(200, http.MethodPost, "/v1/streams/s/sinks/k/skip", "").Body, "damaged events at offsets 0 to 0")
	Equal(t, "skipped", f.AwaitSink("s", "k", Drained).Skipped, 1)
	Equal(t, "events after the damage", f.lines("out/events"), []string{b})

	Equal(t, "error", os.Rename(head+".aside", head), nil)
	Equal(t, "events once mended", f.delivered("headless"), []string{a})
}

func TestTheDataDirectoryIsPrivateAndLocked(t *testing.T) {
	t.Parallel()
	f := start(t, t.TempDir(), "")
	f.Post("s", a+"\n"+numbered(0, 1, 2<<20)[0])
	f.delivered("s")
	Equal(t, "error", filepath.WalkDir(f.relay.cfg.Data, func(path string, entry fs.DirEntry, err error) error {
		if mode := Must(entry.Info()).Mode(); mode&0o077 != 0 {
			t.Errorf("%s has mode %v", path, mode)
		}
		return err
	}), nil)

	_, err := Open(f.relay.cfg, io.Discard, slog.New(slog.DiscardHandler))
	Contains(t, fmt.Sprint(err), "in use by another process")
}
