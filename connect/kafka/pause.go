package kafka

import (
	"context"
	"time"
)

// pause waits for so long or until woken, and reports whether ctx is still alive.
func pause(ctx context.Context, most time.Duration, woken <-chan struct{}) bool {
	select {
	case <-time.After(most):
	case <-woken:
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

// patience is how many requests in a row may fail unreported, as when a leader moves.
const patience = 8

// A streak counts failures in a row.
type streak struct{ failures, patience int }

// note takes the result of a try, and returns it if it has failed too often to be kept quiet.
func (s *streak) note(err error) (lasting error) {
	if err == nil {
		s.failures = 0
	} else if s.failures++; s.failures > s.patience {
		return err
	}
	return nil
}

func (s *streak) delay() time.Duration { return retryDelay.Delay(s.failures, nil) }
