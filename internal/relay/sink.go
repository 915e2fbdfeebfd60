package relay

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"math"
	"path/filepath"
	"time"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/connect/sqlite"
	"github.com/weirflow/weir/deliver"
	"github.com/weirflow/weir/internal/config"
	"github.com/weirflow/weir/internal/jsonpath"
)

// A sink is one destination of a stream. One that has left the config has no delivery.
type sink struct {
	name string
	dir  string
	dead *deadStore

	reader      weir.Reader
	destination weir.Sink
	settings    deliver.Config
	delivery    *deliver.Delivery
	table       *sqlite.Sink   // the destination, if it is SQL
	dedup       *deliver.Dedup // the destination, if it needs one
	leftParked  int            // by a former sink

	rate  meter
	state string // as last logged
}

func newSink(s *stream, name string) *sink {
	dir := filepath.Join(s.dir, "sinks", name)
	return &sink{name: name, dir: dir, dead: &deadStore{dir: filepath.Join(dir, "dead"), ofSink: true}, state: string(deliver.OK)}
}

func (k *sink) parkDir() string { return filepath.Join(k.dir, "parked") }

// connect gives a sink its reader, its destination and the delivery between them.
func (r *Relay) connect(s *stream, k *sink, stream config.Stream, cfg config.Sink) (err error) {
	if k.destination, err = r.sinks.open(s.name, stream.ID, cfg); err != nil {
		return err
	}
	if k.table, _ = k.destination.(*sqlite.Sink); k.table == nil && stream.ID != "" {
		if k.dedup, err = deliver.NewDedup(k.destination, filepath.Join(k.dir, "ids")); err != nil {
			return err
		}
		k.destination = k.dedup
	}
	if k.reader, err = s.journal.Reader(k.name); err != nil {
		return err
	}
	if stream.Key != "" || stream.ID != "" {
		// The config has checked the paths, and an empty one finds nothing.
		key, _ := jsonpath.Parse(stream.Key)
		id, _ := jsonpath.Parse(stream.ID)
		k.reader = &namingReader{k.reader, key, id}
	}

	d := cfg.Delivery
	k.reader, d.Window = r.memory.allot(k.reader, len(stream.Sinks) == 0)
	d.Name, d.DeadLetters, d.Grace = k.name, k.dead, 2*time.Second
	d.ParkDir, d.ParkBytes = k.parkDir(), min(s.journal.Stats().MaxSize, 1<<30)
	switch cfg.Type {
	case config.Stdout, config.File:
		d.Timeout = math.MaxInt64 / 2 // A local write that is given up on may yet land, and be repeated.
		fallthrough
	case config.SQLite:
		d.Backoff.Max = time.Second // Trying again costs nobody anything.
	}
	k.settings = d
	if k.delivery, err = deliver.New(k.reader, k.destination, d); err != nil {
		return err
	}
	// The last run may have ended between dealing with a letter and releasing its key.
	if err := k.releaseKeys(); err != nil {
		r.log.Warn("keys stay held, since their dead letters cannot be read", "stream", s.name, "sink", k.name, "error", err)
	}
	return nil
}

func (k *sink) run(ctx context.Context) error {
	if k.delivery == nil {
		return nil
	}
	return k.delivery.Run(ctx)
}

func (k *sink) close() error {
	if k.dedup != nil {
		return errors.Join(k.dead.close(), k.dedup.Close())
	}
	return k.dead.close()
}

// A namingReader takes each event's key and id from its body. Doing this on the
// way out costs intake nothing, and lets a corrected path apply to the backlog.
type namingReader struct {
	weir.Reader
	key, id jsonpath.Path
}

// maxKey bounds the memory that a parked key takes.
const maxKey = 256

func (r *namingReader) Fetch(ctx context.Context, limit weir.Size) (weir.Run, error) {
	run, err := r.Reader.Fetch(ctx, limit)
	for i := range run.Messages {
		m := &run.Messages[i]
		m.EventID, _ = r.id.Text(m.Body)
		if key, ok := r.key.Text(m.Body); len(key) > maxKey {
			m.Key = fmt.Appendf(nil, "%.40s...%x", key, sha256.Sum256([]byte(key)))
		} else if ok {
			m.Key = []byte(key)
		}
	}
	return run, err
}
