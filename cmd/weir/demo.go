package main

import (
	"context"
	"os"
	"time"

	"github.com/weirflow/weir/internal/demo"
)

// The demo stays off the relay's usual port, where it could take real events and then delete them.
type demoCommand struct {
	Listen   string        `help:"Where its relay listens (a free port on loopback)." default:"127.0.0.1:0" placeholder:"ADDR"`
	Duration time.Duration `help:"How long the flood lasts (${default})." default:"80s" placeholder:"TIME"`
}

func (c *demoCommand) Validate() error { return demo.Config(*c).Check() }

func (c *demoCommand) Run(ctx context.Context) error {
	return demo.Run(ctx, demo.Config(*c), os.Stdout)
}

func (*demoCommand) Help() string {
	return `It runs a relay of its own in a temporary directory, and prints the address of its dashboard.
At the end it counts the events at the sinks, and the exit code is 1 if any is missing.`
}
