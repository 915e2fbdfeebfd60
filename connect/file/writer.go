package file

import (
	"bytes"
	"context"
	"io"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/internal/await"
)

// A Writer is a [weir.Sink] that writes lines to a stream. A line counts once the
// stream has taken it; nothing is synced. It is safe for concurrent use, and the
// lines of one write stay together.
//
// A stream cannot be interrupted, so when a context ends, one call to it may stay
// blocked in the background. The next write waits for that call first.
type Writer struct {
	w    io.Writer
	turn await.Turn // Held for a whole Write.

	stream     await.Turn // Held for one call to w, which may outlast its Write.
	unfinished []byte     // The rest of a line that w took part of. Guarded by stream.
}

// NewWriter returns a sink that writes to w.
func NewWriter(w io.Writer) *Writer {
	return &Writer{w: w, turn: make(await.Turn, 1), stream: make(await.Turn, 1)}
}

// Write writes a line for each message. If it stops part of the way, it returns
// [weir.Outcomes], so that a slow reader is not sent the same lines for ever.
func (w *Writer) Write(ctx context.Context, msgs []weir.Message) error {
	if err := w.turn.Take(ctx); err != nil {
		return err
	}
	defer w.turn.Release()
	batch := lines{msgs: msgs}
	for batch.more() {
		done := batch.next
		if err := w.writeChunk(ctx, &batch); err != nil {
			if done == 0 {
				return err
			}
			for i := done; i < len(msgs); i++ {
				batch.fail(i, err)
			}
			break
		}
	}
	return batch.result()
}

func (w *Writer) writeChunk(ctx context.Context, batch *lines) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	if err := w.stream.Take(ctx); err != nil {
		return err
	}
	buf := buffers.Get().(*[]byte)
	*buf = batch.appendChunk(append((*buf)[:0], w.unfinished...))
	result := make(chan error, 1)
	go func() {
		defer w.stream.Release()
		defer buffers.Put(buf)
		result <- w.send(*buf)
	}()
	select {
	case err := <-result:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (w *Writer) send(chunk []byte) error {
	n, err := w.w.Write(chunk)
	if n > 0 {
		fromLast := chunk[n-1:]
		w.unfinished = append([]byte(nil), fromLast[1:bytes.IndexByte(fromLast, '\n')+1]...)
	}
	if err == nil && n < len(chunk) {
		return io.ErrShortWrite
	}
	return err
}
