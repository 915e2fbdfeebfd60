// Weir is a relay that takes events faster than their destination can, and loses none.
package main

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/alecthomas/kong"

	"github.com/weirflow/weir/internal/api"
)

type commands struct {
	Run     runCommand     `cmd:"" help:"Run the relay."`
	Send    sendCommand    `cmd:"" help:"Send files, or standard input, to a stream."`
	Status  statusCommand  `cmd:"" help:"Show rates, backlogs and the bottleneck."`
	Tail    tailCommand    `cmd:"" help:"Print the events that a stream retains."`
	Replay  replayCommand  `cmd:"" help:"Deliver retained events to a sink again."`
	Dead    deadCommand    `cmd:"" help:"List, retry or purge a stream's dead letters."`
	Sink    sinkCommand    `cmd:"" help:"Manage a stream's sinks."`
	Check   checkCommand   `cmd:"" help:"Check a config file."`
	Verify  verifyCommand  `cmd:"" help:"Check the journals of a stopped relay for damage, and repair them."`
	Version versionCommand `cmd:"" help:"Print the version."`
}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // A second signal ends the process at once.

	if len(os.Args) == 1 {
		os.Args = append(os.Args, "--help")
	}
	command := kong.Parse(new(commands),
		kong.Name("weir"),
		kong.Description("Flow control from socket to database."),
		kong.Vars{"address": api.DefaultAddress},
		kong.BindTo(ctx, (*context.Context)(nil)),
		kong.ShortUsageOnError())
	if err := command.Run(); err != nil {
		fmt.Fprintln(os.Stderr, "weir:", err)
		os.Exit(1)
	}
}
