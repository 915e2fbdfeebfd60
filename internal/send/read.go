package send

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/weirflow/weir/internal/events"
	"github.com/weirflow/weir/queue"
)

// maxNamed is how many bad events are named before the rest are only counted.
const maxNamed = 100

// An Input is something to send.
type Input struct {
	Name string
	Open func() (io.ReadCloser, error)
	// Format is "json", "text", or anything else to go by how the input begins.
	Format string
}

// A reader turns inputs into lines for the relay.
type reader struct {
	lines  *queue.Queue[[]byte]
	notify func(string)
	bad    int
	unsent int // bad events too large to send
	slab   []byte
}

func (r *reader) readAll(ctx context.Context, inputs []Input) error {
	for _, input := range inputs {
		if err := r.read(ctx, input); err != nil {
			return fmt.Errorf("%s: %w", input.Name, err)
		}
	}
	return nil
}

func (r *reader) read(ctx context.Context, input Input) error {
	file, err := input.Open()
	if err != nil {
		return err
	}
	defer file.Close()
	in := bufio.NewReader(transform.NewReader(bufio.NewReaderSize(file, 256<<10), unicode.BOMOverride(transform.Nop)))

	for e, err := range events.Scan(in, formatOf(input, in)) {
		if err != nil {
			return err
		}
		line := r.clone(e.Data)
		if e.Fault != nil {
			if r.bad++; r.bad <= maxNamed {
				r.notify(fmt.Sprintf("%s:%d: %v", input.Name, e.Line, e.Fault))
			}
			if line = asBadLine(e); line == nil {
				r.unsent++
				continue
			}
		}
		if err := r.lines.Put(ctx, line); err != nil {
			return err
		}
	}
	return nil
}

func formatOf(input Input, in *bufio.Reader) events.Format {
	switch input.Format {
	case "json":
		return events.Stream
	case "text":
		return events.Text
	}
	// A pipe may be slow to say more, so this waits only for the start of a line.
	for {
		head, err := in.Peek(in.Buffered() + 1)
		if head, _ = in.Peek(max(len(head), in.Buffered())); err != nil || len(bytes.TrimLeft(head, " \t\r\n")) >= 2 {
			return events.Guess(head)
		}
	}
}

// asBadLine returns a line that the relay will reject too, and so keep as a dead letter.
func asBadLine(e events.Event) []byte {
	if len(e.Data) == 0 {
		return nil
	}
	line := bytes.ReplaceAll(e.Data, []byte("\n"), []byte(" "))
	if _, syntax := errors.AsType[*events.SyntaxError](e.Fault); !syntax && line[0] == '[' {
		return slices.Concat([]byte("["), line, []byte("]")) // On its own it would be a list of events.
	}
	return line
}

func (r *reader) clone(data []byte) []byte {
	if len(data) > cap(r.slab)-len(r.slab) {
		r.slab = make([]byte, 0, max(len(data), 64<<10))
	}
	start := len(r.slab)
	r.slab = append(r.slab, data...)
	return r.slab[start:]
}
