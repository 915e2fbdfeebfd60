package main

import (
	"context"
	"net/http"
)

type sinkCommand struct {
	Skip   skipCommand   `cmd:"" help:"Make a dead letter of the event that blocks a sink."`
	Forget forgetCommand `cmd:"" help:"Release the backlog of a sink that is no longer in the config."`
}

type sinkTarget struct {
	streamTarget
	Sink name `arg:"" help:"The sink."`
}

type skipCommand struct{ sinkTarget }

func (c *skipCommand) Run(ctx context.Context) error {
	return c.command(ctx, http.MethodPost, nil, "sinks", string(c.Sink), "skip")
}

type forgetCommand struct{ sinkTarget }

func (c *forgetCommand) Run(ctx context.Context) error {
	return c.command(ctx, http.MethodDelete, nil, "sinks", string(c.Sink))
}
