package main

import (
	"context"
	"net/url"
	"strconv"
)

type tailCommand struct {
	streamTarget
	From    string `help:"Where to start: an offset, a time, or a time ago such as 15m. The default is the oldest retained." placeholder:"OFFSET|TIME"`
	Follow  bool   `help:"Wait for more events." short:"f"`
	Offsets bool   `help:"Wrap each event with its offset, id and time."`
}

func (c *tailCommand) Run(ctx context.Context) error {
	return c.list(ctx, url.Values{"from": {c.From}, "follow": {strconv.FormatBool(c.Follow)}, "offsets": {strconv.FormatBool(c.Offsets)}}, "events")
}
