package feed

import (
	"context"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/weirflow/weir/limit"
)

const (
	// probeEvery is how often a feed asks where the log ends.
	probeEvery = 250 * time.Millisecond
	// Patience is how long a server may take over anything that should be immediate.
	Patience = 30 * time.Second
)

// Follow runs read, and beside it calls end several times a second to learn where
// the log ends, until either fails. That goes on while read waits for the consumer.
func (w *Writer) Follow(ctx context.Context, read func(context.Context) error, end func(context.Context) (Position, error)) error {
	w.feed.live.Store(true)
	jobs, ctx := errgroup.WithContext(ctx)
	jobs.Go(func() error { return read(ctx) })
	jobs.Go(func() error {
		for tick := time.Tick(probeEvery); ; {
			if err := w.ledger.save(); err != nil {
				return err
			}
			at := time.Now()
			position, err := end(ctx)
			if err != nil {
				return err
			}
			w.ledger.expect(probe{at, position})
			select {
			case <-tick:
			case <-ctx.Done():
				return context.Cause(ctx)
			}
		}
	})
	return jobs.Wait()
}

// Poll asks the server until the answer is yes. Most such waits are over within a
// millisecond, but a missing standby can make one last for hours.
func Poll(ctx context.Context, ask func() (bool, error)) error {
	pause := limit.Backoff{Initial: 200 * time.Microsecond, Max: 20 * time.Millisecond}
	for tries := 1; ; tries++ {
		if yes, err := ask(); yes || err != nil {
			return err
		}
		if err := pause.Wait(ctx, tries, nil); err != nil {
			return err
		}
	}
}
