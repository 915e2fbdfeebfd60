package deliver

import (
	"context"
	"errors"
	"fmt"

	"github.com/weirflow/weir"
)

// writeLeased settles a batch, and gives up if its lease is revoked.
func (d *Delivery) writeLeased(running, finishing context.Context, batch weir.Run) error {
	if !batch.Lease.Held() {
		return nil
	}
	if batch.Lease.Revoked != nil {
		var stop, abandon context.CancelFunc
		running, stop = context.WithCancel(running)
		finishing, abandon = context.WithCancel(finishing)
		defer stop()
		defer abandon()
		go func() {
			select {
			case <-batch.Lease.Revoked:
				stop()
				abandon()
			case <-finishing.Done():
			}
		}()
	}
	return d.settle(running, finishing, batch.Messages, 0)
}

// settle returns nil once each of msgs is at the sink or is a dead letter.
func (d *Delivery) settle(running, finishing context.Context, msgs []weir.Message, attempts int) error {
	var (
		rejection error // of the batch as a whole
		letters   []weir.Message
	)
	err := d.persist(running, writing, func() error {
		attempts++
		d.health.beginWrite()
		err := d.sink.Write(finishing, msgs)
		d.health.endWrite()

		outcomes, each := errors.AsType[weir.Outcomes](err)
		switch {
		case err == nil:
			d.health.delivered.Add(uint64(len(msgs)))
			return nil
		case each && len(outcomes) != len(msgs):
			return fmt.Errorf("the sink gave %d outcomes for %d messages", len(outcomes), len(msgs))
		case each:
		case !weir.IsRejected(err):
			return err
		case len(msgs) > 1:
			rejection = err
			return nil
		default:
			outcomes = weir.Outcomes{err}
		}
		var rejected []weir.Message
		msgs, rejected, err = d.sortOut(msgs, outcomes, attempts)
		letters = append(letters, rejected...)
		return err
	})
	if err == nil {
		err = d.bury(finishing, letters)
	}
	if err != nil || rejection == nil {
		return err
	}
	// Halving finds k culprits among n in about k·log(n) writes, and keeps the order.
	half := len(msgs) / 2
	if err := d.settle(running, finishing, msgs[:half], attempts); err != nil {
		return err
	}
	return d.settle(running, finishing, msgs[half:], attempts)
}

// sortOut returns the messages to try again, the dead letters, and of the reasons
// to try again the one that asks for the longest wait.
func (d *Delivery) sortOut(msgs []weir.Message, outcomes weir.Outcomes, attempts int) (again, letters []weir.Message, cause error) {
	for i, outcome := range outcomes {
		switch {
		case outcome == nil:
			d.health.delivered.Add(1)
		case weir.IsRejected(outcome):
			letters = append(letters, DeadLetter{Message: msgs[i], Sink: d.cfg.Name, Error: outcome.Error(), Attempts: attempts}.Pack())
		default:
			again = append(again, msgs[i])
			wait, _ := weir.RetryAfter(outcome)
			if longest, _ := weir.RetryAfter(cause); cause == nil || wait > longest {
				cause = outcome
			}
		}
	}
	return again, letters, cause
}
