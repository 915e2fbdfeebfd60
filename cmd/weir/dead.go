package main

import (
	"context"
	"net/http"
	"net/url"
)

type deadCommand struct {
	List  listCommand  `cmd:"" help:"Print dead letters, one JSON object a line."`
	Retry retryCommand `cmd:"" help:"Give dead letters again to the sinks that rejected them."`
	Purge purgeCommand `cmd:"" help:"Delete dead letters."`
}

type deadTarget struct {
	streamTarget
	Sink string `help:"Only those of this sink." placeholder:"NAME"`
}

func (t deadTarget) query() url.Values { return url.Values{"sink": {t.Sink}} }

type listCommand struct{ deadTarget }

func (c *listCommand) Run(ctx context.Context) error { return c.list(ctx, c.query(), "dead") }

type retryCommand struct{ deadTarget }

func (c *retryCommand) Run(ctx context.Context) error {
	return c.command(ctx, http.MethodPost, c.query(), "dead", "retry")
}

type purgeCommand struct{ deadTarget }

func (c *purgeCommand) Run(ctx context.Context) error {
	return c.command(ctx, http.MethodDelete, c.query(), "dead")
}
