package relay

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"path/filepath"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/connect/file"
	"github.com/weirflow/weir/connect/mysql"
	"github.com/weirflow/weir/connect/postgres"
	"github.com/weirflow/weir/connect/sqlite"
	"github.com/weirflow/weir/connect/webhook"
	"github.com/weirflow/weir/internal/config"
)

// A database is any of the three kinds, which share their type of sink.
type database interface {
	Sink(sqlite.SinkConfig) (*sqlite.Sink, error)
	io.Closer
}

// destinations gives sinks that name the same place one connection to it.
type destinations struct {
	defaultDatabase string
	stdout          *file.Writer
	files           map[string]*file.Sink
	databases       map[string]database
	opened          []io.Closer
}

func newDestinations(dataDir string, stdout io.Writer) *destinations {
	return &destinations{
		defaultDatabase: filepath.Join(dataDir, "events.db"), stdout: file.NewWriter(stdout),
		files: map[string]*file.Sink{}, databases: map[string]database{},
	}
}

func (d *destinations) open(stream, idPath string, cfg config.Sink) (weir.Sink, error) {
	switch cfg.Type {
	case config.Stdout:
		return d.stdout, nil
	case config.File:
		return shared(d, d.files, cfg.Path, func() (*file.Sink, error) { return file.New(file.Config{Path: cfg.Path}) })
	case config.HTTP:
		cfg.HTTP.URL = cfg.URL
		return shared(d, map[string]*webhook.Sink{}, "", func() (*webhook.Sink, error) { return webhook.New(cfg.HTTP) })
	}
	path, connections := cmp.Or(cfg.Path, d.defaultDatabase), cfg.Delivery.Concurrency
	db, err := shared(d, d.databases, fmt.Sprint(cfg.Type, " ", connections, " ", cmp.Or(cfg.URL, path)), func() (database, error) {
		switch cfg.Type {
		case config.Postgres:
			return postgres.New(postgres.Config{URL: cfg.URL, Connections: connections})
		case config.MySQL:
			return mysql.New(mysql.Config{URL: cfg.URL, Connections: connections})
		default:
			return sqlite.New(sqlite.Config{Path: path})
		}
	})
	if err != nil {
		return nil, err
	}
	cfg.SQL.Stream, cfg.SQL.IDPath = stream, idPath
	return db.Sink(cfg.SQL)
}

func shared[T io.Closer](d *destinations, known map[string]T, key string, create func() (T, error)) (value T, err error) {
	if value, ok := known[key]; ok {
		return value, nil
	}
	if value, err = create(); err == nil {
		known[key], d.opened = value, append(d.opened, value)
	}
	return value, err
}

func (d *destinations) close() (err error) {
	for _, opened := range d.opened {
		err = errors.Join(err, opened.Close())
	}
	return err
}
