package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/weirflow/weir/internal/send"
)

func (c *sendCommand) follow(ctx context.Context) error {
	if len(c.Files) == 0 || slices.Contains(c.Files, "-") {
		return usageError{errors.New("--follow needs the names of files; standard input is sent as it arrives without it")}
	}
	if c.State == "" {
		home, err := os.UserConfigDir()
		if err != nil {
			return fmt.Errorf("%w: say with --state where to keep the positions", err)
		}
		c.State = filepath.Join(home, "weir", "follow")
	}
	bar := newProgressBar(-1)
	sender, err := c.sender(bar)
	if err != nil {
		return err
	}
	totals, err := sender.Follow(ctx, send.Following{
		Paths: c.Files, Format: c.Format, StateDir: c.State,
		Progress: func(bytes int) { _ = bar.Add(bytes) },
	})
	printTotals(bar, totals)
	return err
}
