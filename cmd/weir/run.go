package main

import (
	"cmp"
	"context"
	stdlog "log"
	"log/slog"
	"os"
	"os/signal"
	"syscall"

	"github.com/weirflow/weir/internal/calm"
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
	log, flush := c.logger()
	defer flush()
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

// logger returns one that does not flood, and sends what libraries log through it.
func (c *runCommand) logger() (_ *slog.Logger, flush func()) {
	var lines slog.Handler = slog.NewTextHandler(os.Stderr, nil)
	if c.Log == "json" {
		lines = slog.NewJSONHandler(os.Stderr, nil)
	}
	calmed := calm.New(lines)
	log := slog.New(calmed)
	stdlog.SetFlags(0)
	stdlog.SetOutput(calm.Writer(log, "a library reported a problem"))
	return log, calmed.Flush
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
