package deliver

import (
	"context"
	"sync"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/queue"
)

// A window measures what has been fetched and not yet committed.
type window struct {
	limit weir.Size
	freed chan struct{}

	mu   sync.Mutex
	used weir.Size
}

func newWindow(limit weir.Size) window { return window{limit: limit, freed: make(chan struct{}, 1)} }

func (w *window) size() weir.Size {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.used
}

// awaitRoom waits until want would fit. One goroutine may call it at a time.
func (w *window) awaitRoom(ctx context.Context, want weir.Size) error {
	for !w.size().Add(want).Within(w.limit) {
		select {
		case <-w.freed:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	return context.Cause(ctx)
}

func (w *window) add(size weir.Size) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.used = w.used.Add(size)
}

func (w *window) remove(size weir.Size) {
	w.add(weir.Size{Count: -size.Count, Bytes: -size.Bytes})
	select {
	case w.freed <- struct{}{}:
	default:
	}
}

// A batcher joins the runs that have piled up during a write.
type batcher struct {
	runs  *queue.Queue[weir.Run]
	limit weir.Size
	held  weir.Run // taken, but did not fit the last batch
}

func (b *batcher) next(ctx context.Context) (batch weir.Run, size weir.Size, err error) {
	if batch, b.held = b.held, (weir.Run{}); batch.Messages == nil {
		if batch, err = b.runs.Take(ctx); err != nil {
			return batch, size, err
		}
	}
	for size = weir.SizeOf(batch.Messages); ; {
		run, err := b.runs.TryTake()
		if err != nil {
			break
		}
		joined := size.Add(weir.SizeOf(run.Messages))
		if run.Lease != batch.Lease || !joined.Within(b.limit) {
			b.held = run
			break
		}
		batch.Messages, size = append(batch.Messages, run.Messages...), joined
	}
	return batch, size, context.Cause(ctx)
}
