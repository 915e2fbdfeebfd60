package deliver

import (
	"context"
	"errors"

	"github.com/weirflow/weir"
)

// A Handler is a sink that takes one message at a time. Its result means what a
// sink's does. Unless the order is [InOrder], it is called concurrently.
type Handler func(ctx context.Context, m weir.Message) error

// Write calls h for each message, and stops at the first that is not done.
func (h Handler) Write(ctx context.Context, msgs []weir.Message) error {
	var outcomes weir.Outcomes
	for i := range msgs {
		err := weir.ErrNotTried // A revoked lease must not see another message begun.
		if i == 0 || ctx.Err() == nil {
			err = h.call(ctx, msgs[i])
		}
		if err == nil {
			continue
		}
		if outcomes == nil {
			outcomes = make(weir.Outcomes, len(msgs))
		}
		outcomes[i] = err
		if !errors.Is(err, weir.ErrDuplicate) {
			for i++; i < len(msgs); i++ {
				outcomes[i] = weir.ErrNotTried
			}
			break
		}
	}
	if outcomes == nil {
		return nil
	}
	return outcomes
}

func (h Handler) call(ctx context.Context, m weir.Message) (err error) {
	defer catch(&err)
	return h(ctx, m)
}
