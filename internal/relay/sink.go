package relay

import (
	"context"
	"path/filepath"
	"time"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/connect/sqltable"
	"github.com/weirflow/weir/deliver"
	"github.com/weirflow/weir/internal/config"
	"github.com/weirflow/weir/wire"
)

// A sink is one destination of a stream. One that has left the config has no delivery.
type sink struct {
	name string
	dead deadStore

	reader      weir.Reader
	connector   weir.Sink
	destination weir.Sink // the connector, behind a dedup if it needs one
	settings    deliver.Config
	delivery    *deliver.Delivery
	table       sqltable.Sink  // the destination, if it is SQL
	dedup       *deliver.Dedup // the destination, if it needs one
	invalidator *invalidator   // if it is Redis
	leftParked  deliver.Stats  // by a former sink

	rate  meter
	state string // as last logged
}

func newSink(s *stream, name string) (*sink, error) {
	dead, err := s.buffer.deadLetters(name)
	return &sink{name: name, dead: dead, state: string(deliver.OK)}, err
}

func parkDir(streamDir, sink string) string { return filepath.Join(streamDir, "sinks", sink, "parked") }

// connect gives a sink its reader, its destination and the delivery between them.
func (r *Relay) connect(s *stream, k *sink, stream config.Stream, cfg config.Sink) (err error) {
	if cfg.Type == config.Redis {
		k.invalidator = &invalidator{stream: s, sink: k, keys: cfg.Redis.Keys, log: r.log}
		cfg.Redis.CaughtUp = k.invalidator.CaughtUp
	}
	if k.connector, err = r.sinks.open(s.name, stream, cfg); err != nil {
		return err
	}
	if k.reader, err = s.buffer.Reader(k.name); err != nil {
		return err
	}
	k.destination = k.connector
	if producer, ok := k.connector.(*wire.Producer); ok {
		f := newForwarder(k.reader, producer)
		k.reader, k.destination = f, f
	}
	// Redis has every event, since a repeat does no harm and a change that is left out does.
	if k.table, _ = k.destination.(sqltable.Sink); k.table == nil && k.invalidator == nil && stream.ID != "" {
		if k.dedup, err = deliver.OpenDedup(k.destination, deliver.DedupConfig{Dir: filepath.Join(s.dir, "sinks", k.name, "ids")}); err != nil {
			return err
		}
		k.destination = k.dedup
	}
	d := cfg.Delivery
	d.Name, d.DeadLetters, d.Grace = k.name, k.dead, 2*time.Second
	r.memory.allot(&d, stream)
	s.buffer.suit(&d)
	k.settings = d
	if k.delivery, err = deliver.Open(k.reader, k.destination, d); err != nil {
		return err
	}
	// The last run may have ended between dealing with a letter and releasing its key.
	if err := k.releaseKeys(r.delivering); err != nil {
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
		return k.dedup.Close()
	}
	return nil
}
