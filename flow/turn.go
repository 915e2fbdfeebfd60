package flow

import "context"

// A turn is a lock that a context can give up on. Its capacity is how many may hold it.
type turn chan struct{}

func (t turn) take(ctx context.Context) error { return sendTo(t)(ctx, struct{}{}) }
func (t turn) release()                       { <-t }
