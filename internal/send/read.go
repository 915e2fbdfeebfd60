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
	// Format is "json", "text", or anything else to go by the name, and then
	// by how the input begins.
	Format string
}

// A reader turns inputs into lines for the relay.
type reader struct {
	lines  *queue.Queue[[]byte]
	notify func(string)
	bad    int
	unsent int // bad events that cannot be sent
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

	format, guessed, err := formatOf(input, in)
	if err != nil {
		return err
	}
	doubtful := guessed && format == events.Text
	for e, err := range events.Scan(in, format) {
		if err != nil {
			return err
		}
		if doubtful && e.Fault == nil && wrapsJSON(e.Data) {
			doubtful = false
			r.notify(fmt.Sprintf("%s:%d: this looks like JSON, but the input began as text, so each line is sent as a message: --format json or text decides", input.Name, e.Line))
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

// asBadLine returns a line that the relay will reject too, and so keep as a dead letter.
func asBadLine(e events.Event) []byte {
	if len(bytes.TrimSpace(e.Data)) == 0 {
		return nil // It is too large, or the relay would take it for a blank line.
	}
	line := bytes.ReplaceAll(e.Data, []byte("\n"), []byte(" "))
	if errors.Is(e.Fault, events.ErrNotObject) && line[0] == '[' {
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
