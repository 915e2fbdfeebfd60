package inbox

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"time"

	"github.com/weirflow/weir"
)

// unreachable says that a transaction failed through no message's fault.
const unreachable = -1

var (
	errTooSlow   = errors.New("the handlers would not finish in time")
	errForgotten = errors.New("the message is older than the window in which ids are remembered, so it may have had its effect already")
)

func errUnconfirmed(r record) error {
	return fmt.Errorf("inbox: a handler committed its transaction, so it is not known whether the message had its effect: "+
		"in weir_inbox, set repeats to 0 for the id %s if it did, and else delete that row", r.id)
}

// transact tries a group of messages in one transaction, and settles them if it
// commits. If not, sound is how many of the first are worth trying together: with
// 0, the error is the first message's own.
func (in *Inbox[T]) transact(ctx context.Context, b *batch, group []int) (sound int, err error) {
	records := make([]record, len(group))
	for n, i := range group {
		records[n] = newRecord(&b.msgs[i])
	}
	tx, err := in.store.claim(ctx, records)
	if err != nil {
		return unreachable, err
	}
	defer tx.Rollback(ctx) //nolint:errcheck // If it fails, the connection is closed, to the same effect.

	outcomes, seen := make([]error, len(group)), Stats{}
	var repeats []record
	checkpoint, limited := eighthOfTimeLeft(ctx)
	for n, r := range records {
		// A transaction that outlasts ctx achieves nothing, and neither would its retries.
		if limited && 0 < n && 4*n < len(group) && time.Now().After(checkpoint) {
			in.rollbacks.Add(1)
			return n, errTooSlow
		}
		m := b.msgs[group[n]]
		switch prior, repeat := tx.known[r.id]; {
		case prior.repeats < 0:
			return n, errUnconfirmed(r)
		case !repeat && tx.forgotten[r.message]:
			return n, weir.Reject(errForgotten)
		case !repeat:
			if err := in.handle(ctx, tx, m); err != nil {
				in.rollbacks.Add(1)
				return n, err
			}
			r.repeats = 0
			tx.known[r.id] = r
			seen.Handled++
		case prior.message == r.message && (m.ID != weir.ID{}):
			seen.Redelivered++
		case prior.digest == r.digest:
			outcomes[n] = weir.ErrDuplicate
			seen.Duplicates++
		default:
			outcomes[n] = weir.Reject(fmt.Errorf("the id %.100q was handled before with another body", m.EventID))
		}
		if outcomes[n] != nil {
			repeats = append(repeats, r)
		}
	}
	if err := in.store.commit(ctx, tx, repeats); err != nil {
		// It may have gone through, or a deferred constraint may object to any one.
		in.rollbacks.Add(1)
		return len(group) / 2, fmt.Errorf("inbox: commit: %w", err)
	}
	in.handled.Add(seen.Handled)
	in.redelivered.Add(seen.Redelivered)
	in.duplicates.Add(seen.Duplicates)

	in.afterCommit(ctx, b, group, outcomes)
	for n, i := range group {
		b.settle(i, outcomes[n])
	}
	return len(group), nil
}

func eighthOfTimeLeft(ctx context.Context) (_ time.Time, limited bool) {
	deadline, limited := ctx.Deadline()
	return time.Now().Add(time.Until(deadline) / 8), limited
}

func (in *Inbox[T]) handle(ctx context.Context, tx Tx[T], m weir.Message) error {
	if err := guarded(func() error { return in.cfg.Handle(ctx, tx.Handle(), m) }); err != nil {
		return err
	}
	return in.store.check(ctx, tx, in.store.sql.afterHandler)
}

// afterCommit runs the hook, and gives its error to the messages that it was for.
func (in *Inbox[T]) afterCommit(ctx context.Context, b *batch, group []int, outcomes []error) {
	if in.cfg.AfterCommit == nil {
		return
	}
	// With no ID, a message's own retry looks like a duplicate.
	wanted := func(n int) bool {
		return outcomes[n] == nil || b.msgs[group[n]].ID == weir.ID{} && !weir.IsRejected(outcomes[n])
	}
	var msgs []weir.Message
	for n, i := range group {
		if wanted(n) {
			msgs = append(msgs, b.msgs[i])
		}
	}
	if len(msgs) == 0 {
		return
	}
	err := guarded(func() error { return in.cfg.AfterCommit(ctx, msgs) })
	if weir.IsRejected(err) { // They have had their effect, so they are no dead letters.
		err = errors.New(err.Error())
	}
	for n := range group {
		if err != nil && wanted(n) {
			outcomes[n] = fmt.Errorf("inbox: after commit: %w", err)
		}
	}
}

// guarded turns a panic into an error.
func guarded(f func() error) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("panic: %v\n%s", cause, debug.Stack())
		}
	}()
	return f()
}
