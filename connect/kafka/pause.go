package kafka

import (
	"context"
	"time"
)

// pause waits for so long or until woken, and reports whether ctx is still alive.
func pause(ctx context.Context, most time.Duration, woken <-chan struct{}) bool {
	timer := time.NewTimer(most)
	defer timer.Stop()
	select {
	case <-timer.C:
	case <-woken:
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

// within returns a context that ends with either ctx or life.
func within(ctx, life context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	unhook := context.AfterFunc(life, cancel)
	return ctx, func() { unhook(); cancel() }
}
