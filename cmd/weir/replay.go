package main

import (
	"context"
	"net/http"
	"net/url"
)

type replayCommand struct {
	streamTarget
	Sink name   `help:"The sink to deliver to." required:"" placeholder:"NAME"`
	From string `help:"Where to start: an offset, a time, or a time ago such as 15m." required:"" placeholder:"OFFSET|TIME"`
}

func (c *replayCommand) Run(ctx context.Context) error {
	return c.command(ctx, http.MethodPost, url.Values{"from": {c.From}}, "sinks", string(c.Sink), "replay")
}
