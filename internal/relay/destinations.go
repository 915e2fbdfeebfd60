package relay

import (
	"cmp"
	"errors"
	"io"
	"path/filepath"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/connect/file"
	"github.com/weirflow/weir/connect/sqlite"
	"github.com/weirflow/weir/internal/config"
)

// destinations gives sinks that name the same place one connection to it.
type destinations struct {
	defaultDatabase string
	stdout          *file.Writer
	files           map[string]*file.Sink
	databases       map[string]*sqlite.DB
}

func newDestinations(dataDir string, stdout io.Writer) *destinations {
	return &destinations{
		defaultDatabase: filepath.Join(dataDir, "events.db"), stdout: file.NewWriter(stdout),
		files: map[string]*file.Sink{}, databases: map[string]*sqlite.DB{},
	}
}

func (d *destinations) open(stream string, cfg config.Sink) (_ weir.Sink, err error) {
	switch cfg.Type {
	case config.Stdout:
		return d.stdout, nil
	case config.File:
		return shared(d.files, cfg.Path, func() (*file.Sink, error) { return file.New(file.Config{Path: cfg.Path}) })
	default:
		path := cmp.Or(cfg.Path, d.defaultDatabase)
		db, err := shared(d.databases, path, func() (*sqlite.DB, error) { return sqlite.New(sqlite.Config{Path: path}) })
		if err != nil {
			return nil, err
		}
		return db.Sink(sqlite.SinkConfig{Table: cfg.Table, Stream: stream})
	}
}

func shared[T any](known map[string]*T, key string, create func() (*T, error)) (*T, error) {
	if known[key] == nil {
		value, err := create()
		if err != nil {
			return nil, err
		}
		known[key] = value
	}
	return known[key], nil
}

func (d *destinations) close() (err error) {
	for _, f := range d.files {
		err = errors.Join(err, f.Close())
	}
	for _, db := range d.databases {
		err = errors.Join(err, db.Close())
	}
	return err
}
