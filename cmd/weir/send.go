package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/schollz/progressbar/v3"
	"golang.org/x/term"

	"github.com/weirflow/weir/internal/api"
	"github.com/weirflow/weir/internal/send"
)

type sendCommand struct {
	Stream string `help:"The stream to send to." required:"" placeholder:"S"`
	relayFlags
	Format string        `help:"How to read the input: json, text (each line is a message), or auto." enum:"auto,json,text" default:"auto"`
	Wait   time.Duration `help:"How long to wait for a relay that has not answered yet. One that has is tried for ever." default:"30s"`
	Files  []string      `help:"Files to send; none, or -, is standard input." arg:"" optional:"" name:"file"`
}

func (c *sendCommand) Run(ctx context.Context) error {
	client, err := c.client()
	if err != nil {
		return err
	}
	if err := api.CheckName("stream", c.Stream); err != nil {
		return err
	}
	if len(c.Files) == 0 {
		c.Files = []string{"-"}
	}
	size, err := totalSize(c.Files)
	if err != nil {
		return err
	}
	bar := progressbar.NewOptions64(size,
		progressbar.OptionSetWriter(os.Stderr), progressbar.OptionSetVisibility(term.IsTerminal(int(os.Stderr.Fd()))),
		progressbar.OptionShowBytes(true), progressbar.OptionShowCount(), progressbar.OptionThrottle(100*time.Millisecond),
		progressbar.OptionSetSpinnerChangeInterval(0), progressbar.OptionClearOnFinish())

	inputs := make([]send.Input, len(c.Files))
	for i, name := range c.Files {
		inputs[i] = inputFor(name, c.Format, bar)
	}
	sender := send.Sender{Client: client, Stream: c.Stream, Wait: c.Wait, Notify: func(message string) {
		_ = bar.Clear()
		fmt.Fprintln(os.Stderr, "weir:", message)
	}}
	totals, err := sender.Send(ctx, inputs)
	_ = bar.Clear()

	fmt.Printf("%s accepted, %s dropped, %s rejected\n", comma(totals.Accepted), comma(totals.Dropped), comma(totals.Rejected))
	if err == nil && totals.Rejected > 0 {
		return errors.New("some events were rejected; the rest were sent")
	}
	return err
}

// totalSize finds a wrong name before anything is sent. It is -1 if there is a pipe.
func totalSize(names []string) (total int64, _ error) {
	known := true
	for _, name := range names {
		info, err := os.Stdin.Stat()
		if name != "-" {
			info, err = os.Stat(name)
		}
		if err != nil {
			return 0, err
		}
		if info.IsDir() {
			return 0, fmt.Errorf("%s is a directory", name)
		}
		total, known = total+info.Size(), known && info.Mode().IsRegular()
	}
	if !known || total == 0 {
		return -1, nil
	}
	return total, nil
}

func inputFor(name, format string, bar *progressbar.ProgressBar) send.Input {
	input := send.Input{Name: name, Format: format}
	if name == "-" {
		input.Name = "standard input"
	}
	input.Open = func() (_ io.ReadCloser, err error) {
		file := io.NopCloser(os.Stdin)
		if name != "-" {
			if file, err = os.Open(name); err != nil {
				return nil, err
			}
		}
		return watchedFile{file, bar}, nil
	}
	return input
}

type watchedFile struct {
	io.ReadCloser
	bar *progressbar.ProgressBar
}

func (f watchedFile) Read(p []byte) (int, error) {
	n, err := f.ReadCloser.Read(p)
	_ = f.bar.Add(n) // A file that has grown overruns the bar, which is no reason to stop.
	return n, err
}
