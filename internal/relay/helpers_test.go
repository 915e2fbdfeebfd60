package relay

import (
	"context"
	"flag"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/weirflow/weir/internal/config"
	. "github.com/weirflow/weir/internal/testenv"
)

func TestMain(m *testing.M) {
	_ = flag.Set("test.parallel", "4") // They wait for half of their time. The command line, parsed later, overrides this.
	m.Run()
}

// A fixture is a relay running in the test's own process.
type fixture struct {
	Endpoint
	relay *Relay
	dir   string
	log   *strings.Builder // to be read after stop
	stop  func()
}

// configIn returns the config of a relay in dir. DIR in the text stands for that.
func configIn(t *testing.T, dir, yaml string) config.Config {
	cfg := Must(config.Load(WriteFile(t, dir, "weir.yaml", strings.ReplaceAll(yaml, "DIR", dir))))
	cfg.Listen, cfg.Data = "127.0.0.1:0", filepath.Join(dir, "data")
	return cfg
}

func start(t *testing.T, dir, yaml string) *fixture {
	t.Helper()
	log := new(strings.Builder)
	r := Must(Open(configIn(t, dir, yaml), io.Discard, slog.New(slog.NewTextHandler(io.MultiWriter(t.Output(), log), nil))))
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan error)
	go func() { done <- r.Run(ctx) }()
	f := &fixture{Endpoint{T: t, Address: r.Addr().String()}, r, dir, log, sync.OnceFunc(func() {
		cancel()
		Equal(t, "Run's error", <-done, nil)
	})}
	t.Cleanup(f.stop)
	return f
}

func (f *fixture) database() SQLite {
	return OpenSQLite(f.T, filepath.Join(f.dir, "data", "events.db"))
}

// delivered returns a stream's rows in the default database, once all are there.
func (f *fixture) delivered(stream string) []string {
	f.T.Helper()
	f.AwaitSink(stream, defaultSink, Drained)
	return f.database().Column("SELECT body FROM events WHERE stream = '" + stream + "' ORDER BY rowid")
}

func (f *fixture) lines(name string) []string {
	return strings.Fields(string(Must(os.ReadFile(filepath.Join(f.dir, name)))))
}

// numbered returns count events of about that size, numbered on from first.
func numbered(first, count, size int) []string {
	events := make([]string, count)
	for i := range events {
		events[i] = fmt.Sprintf(`{"n":%d,"pad":"%s"}`, first+i, strings.Repeat("x", max(size-20, 0)))
	}
	return events
}

func ndjson(events []string) string { return strings.Join(events, "\n") }
