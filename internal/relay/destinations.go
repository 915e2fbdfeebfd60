package relay

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"path/filepath"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/connect/file"
	"github.com/weirflow/weir/connect/kafka"
	"github.com/weirflow/weir/connect/mysql"
	"github.com/weirflow/weir/connect/postgres"
	"github.com/weirflow/weir/connect/rabbitmq"
	"github.com/weirflow/weir/connect/redis"
	"github.com/weirflow/weir/connect/sqlite"
	"github.com/weirflow/weir/connect/sqltable"
	"github.com/weirflow/weir/connect/webhook"
	"github.com/weirflow/weir/internal/config"
	"github.com/weirflow/weir/limit"
	"github.com/weirflow/weir/link"
	"github.com/weirflow/weir/wire"
)

// A database is any of the three kinds, which share their type of sink.
type database interface {
	Sink(sqltable.Config) (sqltable.Sink, error)
	io.Closer
}

// destinations gives sinks that name the same place one connection to it.
type destinations struct {
	defaultDatabase string
	link            *link.Link
	stdout          *file.Writer
	files           map[string]*file.Sink
	databases       map[string]database
	relays          map[string]*wire.Client
	opened          []io.Closer
}

func newDestinations(dataDir string, stdout io.Writer, outbound *link.Link) *destinations {
	return &destinations{
		defaultDatabase: filepath.Join(dataDir, "events.db"), link: outbound, stdout: file.NewWriter(stdout),
		files: map[string]*file.Sink{}, databases: map[string]database{}, relays: map[string]*wire.Client{},
	}
}

func (d *destinations) open(name string, stream config.Stream, cfg config.Sink) (weir.Sink, error) {
	switch cfg.Type {
	case config.Stdout:
		return d.stdout, nil
	case config.File:
		return shared(d, d.files, cfg.Path, func() (*file.Sink, error) { return file.New(file.Config{Path: cfg.Path}) })
	case config.HTTP:
		cfg.HTTP.URL = cfg.URL
		return own(d, webhook.New, cfg.HTTP)
	case config.Kafka:
		return own(d, kafka.NewSink, cfg.Kafka)
	case config.RabbitMQ:
		return own(d, rabbitmq.NewSink, cfg.RabbitMQ)
	case config.Redis:
		return own(d, redis.NewSink, cfg.Redis)
	case config.Weir:
		return d.forward(cmp.Or(cfg.Stream, name), stream.Priority, cfg.Relay)
	}
	path, connections := cmp.Or(cfg.Path, d.defaultDatabase), cfg.Connections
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
	cfg.SQL.Stream, cfg.SQL.IDPath = name, stream.ID
	return db.Sink(cfg.SQL)
}

// forward puts the streams that go to one relay on one connection, where priority orders them.
func (d *destinations) forward(stream string, priority limit.Priority, cfg wire.ClientConfig) (weir.Sink, error) {
	cfg.Link = d.link
	client, err := shared(d, d.relays, fmt.Sprintf("%s %p %s", cfg.Address, cfg.TLS, cfg.Token), func() (*wire.Client, error) { return wire.NewClient(cfg) })
	if err != nil {
		return nil, err
	}
	return client.Producer(stream, priority)
}

// own opens a destination that is one sink's alone.
func own[Config any, T io.Closer](d *destinations, create func(Config) (T, error), cfg Config) (T, error) {
	return shared(d, map[string]T{}, "", func() (T, error) { return create(cfg) })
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
