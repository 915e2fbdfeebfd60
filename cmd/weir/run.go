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
	Config string `help:"A config file, which is read again on SIGHUP. Without one, every stream goes to the table events in DIR/events.db." placeholder:"FILE"`
	Listen string `help:"Where to listen (${address})." placeholder:"ADDR"`
	Data   string `help:"Where to keep the buffers (./weir-data)." placeholder:"DIR"`
	Log    string `help:"The format of the log: text or json." enum:"text,json" default:"text" placeholder:"FORMAT"`
}

func (c *runCommand) load() (config.Config, error) {
	cfg, err := config.Load(c.Config)
	cfg.Listen, cfg.Data = cmp.Or(c.Listen, cfg.Listen), cmp.Or(c.Data, cfg.Data)
	return cfg, err
}

func (c *runCommand) Run(ctx context.Context) error {
	hangups := make(chan os.Signal, 1)
	signal.Notify(hangups, syscall.SIGHUP)
	signal.Ignore(syscall.SIGPIPE) // A closed standard output is a sink that is down.
	cfg, err := c.load()
	if err != nil {
		return err
	}
	tuneRuntime(ctx, cfg.Memory)
	log := slog.New(slog.NewTextHandler(os.Stderr, nil))
	if c.Log == "json" {
		log = slog.New(slog.NewJSONHandler(os.Stderr, nil))
	}
	r, err := relay.Open(cfg, os.Stdout, log)
	if err != nil {
		return err
	}
	go func() {
		for range hangups {
			c.reload(r, log)
		}
	}()
	return r.Run(ctx)
}

func (c *runCommand) reload(r *relay.Relay, log *slog.Logger) {
	cfg, err := c.load()
	if err == nil {
		err = r.Reload(cfg)
	}
	if err != nil {
		log.Error("the config was not reloaded, and the old one stays", "error", err)
	} else {
		log.Info("reloaded the config")
	}
}
