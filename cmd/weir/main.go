// Weir is a relay that takes events faster than their destination can, and loses none.
package main

import (
	"cmp"
	"context"
	"errors"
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
	Demo    demoCommand    `cmd:"" help:"Watch a flood meet a sink that slows, fails and recovers."`
	Version versionCommand `cmd:"" help:"Print the version."`
}

const (
	exitFailure = 1
	exitUsage   = 2
)

// A usageError is a fault in the command line, found before anything was done.
type usageError struct{ error }

func newParser() *kong.Kong {
	return kong.Must(new(commands),
		kong.Name("weir"),
		kong.Description("Flow control from socket to database."),
		kong.Vars{"address": api.DefaultAddress},
		kong.HelpOptions{Compact: true, WrapUpperBound: 100})
}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // A second signal ends the process at once.

	if len(os.Args) == 1 {
		os.Args = append(os.Args, "--help")
	}
	parser := newParser()
	command, err := parser.Parse(os.Args[1:])
	if wrong, ok := errors.AsType[*kong.ParseError](err); ok {
		command, err = wrong.Context, usageError{err}
	} else if err == nil {
		command.BindTo(ctx, (*context.Context)(nil))
		err = command.Run()
	}
	if err == nil {
		return
	}
	fmt.Fprintln(os.Stderr, "weir:", err)
	if !errors.As(err, new(usageError)) {
		os.Exit(exitFailure)
	}
	fmt.Fprintf(os.Stderr, "See %s --help.\n", cmp.Or(command.Selected(), parser.Model.Node).FullPath())
	os.Exit(exitUsage)
}
