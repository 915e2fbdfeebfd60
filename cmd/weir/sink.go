package main

import (
	"context"
	"errors"
	"fmt"
	"net/http"

	"github.com/weirflow/weir/internal/api"
)

type sinkCommand struct {
	Forget forgetCommand `cmd:"" help:"Release the backlog of a sink that is no longer in the config."`
}

type forgetCommand struct {
	Stream string `arg:""`
	Sink   string `arg:""`
	relayFlags
}

func (c *forgetCommand) Run(ctx context.Context) error {
	client, err := c.client()
	if err := errors.Join(err, api.CheckName("stream", c.Stream), api.CheckName("sink", c.Sink)); err != nil {
		return err
	}
	released, err := api.Call[api.Affected](ctx, client, api.Request{Method: http.MethodDelete, Path: []string{"v1", "streams", c.Stream, "sinks", c.Sink}})
	if err == nil {
		fmt.Printf("forgot %s and its backlog of %s events\n", c.Sink, comma(released.Events))
	}
	return err
}
