package main

import (
	"fmt"

	"github.com/weirflow/weir/internal/config"
	"github.com/weirflow/weir/internal/relay"
)

type checkCommand struct {
	File string `arg:"" help:"The config file."`
}

func (c *checkCommand) Run() error {
	cfg, err := config.Load(c.File)
	if err != nil {
		return err
	}
	if err := relay.Check(cfg); err != nil {
		return fmt.Errorf("%s: %w", c.File, err)
	}
	fmt.Println(c.File, "is valid")
	return nil
}
