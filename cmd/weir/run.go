package main

import (
	"cmp"
	"context"
	"log/slog"
	"os"
	"os/signal"
	"syscall"

	"github.com/weirflow/weir/internal/config"
	"github.com/weirflow/weir/internal/relay"
)

type runCommand struct {
	Config string `help:"A config file. Without one, every stream goes to the table events in DIR/events.db." placeholder:"FILE"`
	Listen string `help:"Where to listen (${address})." placeholder:"ADDR"`
	Data   string `help:"Where to keep the buffers (./weir-data)." placeholder:"DIR"`
}

func (c *runCommand) Run(ctx context.Context) error {
	cfg, err := config.Load(c.Config)
	if err != nil {
		return err
	}
	cfg.Listen, cfg.Data = cmp.Or(c.Listen, cfg.Listen), cmp.Or(c.Data, cfg.Data)
	signal.Ignore(syscall.SIGPIPE) // A closed standard output is a sink that is down.
	tuneRuntime(ctx, cfg.Memory)
	r, err := relay.Open(cfg, os.Stdout, slog.New(slog.NewTextHandler(os.Stderr, nil)))
	if err != nil {
		return err
	}
	return r.Run(ctx)
}
