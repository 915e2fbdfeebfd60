package main

import (
	"cmp"
	"context"
	"log/slog"
	"os"
	"os/signal"
	"runtime/debug"
	"runtime/metrics"
	"syscall"
	"time"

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
	if os.Getenv("GOMEMLIMIT") == "" {
		go limitGarbage(ctx, cfg.Memory)
	}
	r, err := relay.Open(cfg, os.Stdout, slog.New(slog.NewTextHandler(os.Stderr, nil)))
	if err != nil {
		return err
	}
	return r.Run(ctx)
}

// limitGarbage has the collector keep the process near its budget. The limit
// stays clear of what is really in use, or the collector would never rest.
func limitGarbage(ctx context.Context, budget int64) {
	const overhead = 16 << 20
	samples := []metrics.Sample{{Name: "/gc/heap/live:bytes"}, {Name: "/memory/classes/heap/stacks:bytes"}}
	for tick := time.Tick(250 * time.Millisecond); ctx.Err() == nil; <-tick {
		metrics.Read(samples)
		used := int64(samples[0].Value.Uint64() + samples[1].Value.Uint64())
		debug.SetMemoryLimit(max(budget, used+used/8) + overhead)
	}
}
