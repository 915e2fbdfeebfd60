// Package send feeds files and pipes to a relay, in order and without duplicates.
package send

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/internal/api"
	"github.com/weirflow/weir/queue"
)

// One request is in flight at a time, which keeps the order; the next fills meanwhile.
var batchLimit = queue.BatchLimit{Count: 8192, Bytes: 900 << 10}

// A Sender sends to one stream.
type Sender struct {
	Client *api.Client
	Stream string
	// Wait is how long to keep trying a relay that has never answered. One that
	// has is tried for ever.
	Wait time.Duration
	// Notify is told of each bad event, and of the start of each wait. It is called
	// from more than one goroutine.
	Notify func(message string)

	reached atomic.Bool
}

// Totals counts what became of the events.
type Totals struct {
	Accepted, Dropped, Rejected int
}

func (t *Totals) add(more Totals) {
	*t = Totals{t.Accepted + more.Accepted, t.Dropped + more.Dropped, t.Rejected + more.Rejected}
}

// Send sends the inputs, one after another. What was read before an error is
// still sent. If ctx ends, an input may be left blocked in a read.
func (s *Sender) Send(ctx context.Context, inputs []Input) (totals Totals, err error) {
	lines, err := queue.New(queue.Config[[]byte]{
		Capacity: 2 * batchLimit.Count, MaxBytes: maxLetter, Size: func(line []byte) int { return len(line) },
	})
	if err != nil {
		return totals, err
	}
	defer lines.Close()
	reading := reader{lines: lines, liner: liner{notify: s.Notify}}
	readErr := make(chan error, 1)
	go func() {
		defer lines.Close()
		readErr <- reading.readAll(ctx, inputs)
	}()

	var batch [][]byte
	for {
		if batch, err = lines.TakeBatch(ctx, batch[:0], batchLimit); errors.Is(err, weir.ErrClosed) {
			err = <-readErr
			totals.Rejected += reading.unsent
			return totals, err
		}
		for pending := []request{requestOf(batch)}; len(pending) > 0 && err == nil; {
			pending, err = s.postFirst(ctx, pending, &totals)
		}
		if err != nil {
			return totals, err
		}
	}
}
