package send

import (
	"bufio"
	"context"
	"fmt"
	"io"

	"golang.org/x/text/transform"

	"github.com/weirflow/weir/internal/events"
	"github.com/weirflow/weir/queue"
)

// An Input is something to send.
type Input struct {
	Name string
	Open func() (io.ReadCloser, error)
	// Format is "json", "text", or anything else to go by the name, and then
	// by how the input begins.
	Format string
}

// A reader queues the lines of inputs that are read once, to their end.
type reader struct {
	liner
	lines *queue.Queue[[]byte]
	slab  []byte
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
	in := bufio.NewReaderSize(&lineEnder{source: transform.NewReader(bufio.NewReaderSize(file, 256<<10), newDecoder())}, headSize)

	format, told := formatOf(input.Name, input.Format)
	if !told {
		if format, err = guess(headOf(in)); err != nil {
			return err
		}
	}
	r.name, r.format, r.doubtful = input.Name, format, !told && format == events.Text
	tape := &tape{source: in}
	for e, err := range events.Scan(tape, format) {
		if err != nil {
			return err
		}
		if line := r.line(e, tape.take(e.Start, e.End)); line != nil {
			if err := r.lines.Put(ctx, r.clone(line)); err != nil {
				return err
			}
		}
	}
	return nil
}

func (r *reader) clone(data []byte) []byte {
	if len(data) > cap(r.slab)-len(r.slab) {
		r.slab = make([]byte, 0, max(len(data), 64<<10))
	}
	start := len(r.slab)
	r.slab = append(r.slab, data...)
	return r.slab[start:]
}
