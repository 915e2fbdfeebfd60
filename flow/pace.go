package flow

import (
	"cmp"
	"context"
	"errors"

	"github.com/weirflow/weir/limit"
)

// Throttle delays items to keep within rate, which may be shared, and changed
// while the stream runs. Each item costs weight(item), or 1 if weight is nil.
func Throttle[T any](p Publisher[T], rate *limit.Rate, weight func(T) int) Publisher[T] {
	if rate == nil {
		return invalid[T]("Throttle: the rate is nil")
	}
	if weight == nil {
		weight = func(T) int { return 1 }
	}
	return Map(p, func(ctx context.Context, item T) (T, error) { return item, rate.Wait(ctx, weight(item)) })
}

// Retry subscribes to p again when it fails, as often and as soon as policy
// allows over the life of the subscription. If p starts over, items repeat.
// Neither a panic nor a failure downstream of Retry is retried. Nor is a failure
// that lost a [Delivery] on its way here, since [FromSource] would go on without it.
func Retry[T any](p Publisher[T], policy limit.Retry) Publisher[T] {
	return crewed(func(_ context.Context, c *crew) feed[T] {
		ctx, deliveries := withCustody(c.ctx)
		first := open(ctx, p)
		return func(emit func(T) error) error {
			var final error // Hidden from policy, which would retry it.
			err := policy.Do(ctx, func(ctx context.Context) error {
				upstream := first
				first = nil
				if upstream == nil {
					upstream = open(ctx, p)
				}
				err := upstream(func(item T) error {
					if d, ok := asDelivery(item); ok {
						deliveries.release(d)
					}
					final = emit(item)
					return final
				})
				if _, panicked := errors.AsType[*PanicError](err); panicked || final != nil || deliveries.held.Load() > 0 {
					final = err
					return nil
				}
				return err
			})
			if first != nil {
				// The policy made no attempt, and a feed that is never run never lets go.
				c.cancel(err)
				_ = first(func(T) error { return err })
			}
			return cmp.Or(final, err)
		}
	})
}
