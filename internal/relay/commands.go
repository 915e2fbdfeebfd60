package relay

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"time"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/deliver"
	"github.com/weirflow/weir/internal/api"
	"github.com/weirflow/weir/internal/await"
)

func done(events uint64, format string, args ...any) api.Done {
	return api.Done{Events: events, Message: fmt.Sprintf(format, args...)}
}

func replay(ctx context.Context, op operation) (api.Done, error) {
	k, err := op.liveSink()
	if err != nil {
		return api.Done{}, err
	}
	if op.URL.Query().Get("from") == "" {
		return api.Done{}, refuse(http.StatusBadRequest, "from is required: an offset or a time")
	}
	from, err := op.from()
	if err != nil {
		return api.Done{}, err
	}
	return op.stream.buffer.replay(ctx, k, from)
}

// skip gets a sink past what blocks it: an event, or events that are gone.
func skip(ctx context.Context, op operation) (api.Done, error) {
	name := op.PathValue("sink")
	k, err := op.liveSink()
	if err != nil {
		if source := op.stream.sources[name]; source != nil {
			return source.passLoss(ctx, name, op.stream.sinks)
		}
		return api.Done{}, err
	}
	if passed, met, err := op.stream.buffer.passLoss(ctx, k, k.delivery.Stats().Cause); met {
		return passed, err
	}
	blocker, err := k.delivery.Skip()
	if err != nil {
		return api.Done{}, refuse(http.StatusConflict, "%v", err)
	}
	if weir.IsRejected(blocker.Cause) {
		return done(1, "%s will try the run of rejected events from offset %d once more, and make dead letters of those that fail", k.name, blocker.Offset), nil
	}
	return done(1, "the event at offset %d is now a dead letter of %s", blocker.Offset, k.name), nil
}

func forget(ctx context.Context, op operation) (api.Done, error) {
	name := op.PathValue("sink")
	status, known := op.stream.status().Sinks[name]
	switch k := op.stream.sinks[name]; {
	case !known:
		return api.Done{}, refuse(http.StatusNotFound, "the stream %s has no sink %.80q, or has forgotten it already", op.stream.name, name)
	case k != nil && k.delivery != nil:
		return api.Done{}, refuse(http.StatusConflict, "the sink %s is in use: take it out of the config first", name)
	}
	return done(status.Backlog, "forgot %s and its backlog of %s", name, counted(status.Backlog, "event")), op.stream.buffer.forget(ctx, name)
}

func purgeDead(ctx context.Context, op operation) (api.Done, error) {
	sinks, named, err := op.sinks()
	var total uint64
	purge := func(store deadStore) error {
		purged, err := store.Purge(ctx)
		total += purged
		return err
	}
	for _, k := range sinks {
		err = errors.Join(err, purge(k.dead), k.releaseKeys(ctx))
	}
	if !named && err == nil {
		err = purge(op.stream.rejected)
	}
	return done(total, "purged %s", counted(total, "dead letter")), err
}

// retryDead gives each sink its own dead letters again. Those rejected at intake
// are not events that any sink could take, and stay.
func retryDead(ctx context.Context, op operation) (api.Done, error) {
	sinks, named, err := op.sinks()
	if named && err == nil {
		_, err = op.liveSink()
	}
	var total deliver.Counts
	for _, k := range sinks {
		if err == nil && k.delivery != nil {
			err = k.dead.Take(ctx, func(letters weir.Source) error {
				counts, err := k.redeliver(ctx, unpacking{letters})
				total.Delivered, total.Dead = total.Delivered+counts.Delivered+counts.Duplicates, total.Dead+counts.Dead
				return err
			})
			err = errors.Join(err, k.releaseKeys(ctx))
		}
	}
	return done(total.Delivered, "%s delivered, %d rejected again", counted(total.Delivered, "dead letter"), total.Dead), err
}

// unpacking gives the messages of a source of letters.
type unpacking struct{ weir.Source }

func (s unpacking) Fetch(ctx context.Context, limit weir.Size) (weir.Run, error) {
	run, err := s.Source.Fetch(ctx, limit)
	for i, m := range run.Messages {
		run.Messages[i] = deliver.Unpack(m).Message
	}
	return run, err
}

// rejectedAgain keeps a retried letter's new letter from passing for the old one.
type rejectedAgain struct{ store deadStore }

func (r rejectedAgain) Append(ctx context.Context, batch weir.Batch) (weir.Receipt, error) {
	batch.Scope = "again " + batch.Scope
	return r.store.Append(ctx, batch)
}

// redeliver runs until the source ends, or the sink has taken nothing for a while.
func (k *sink) redeliver(ctx context.Context, source weir.Source) (deliver.Counts, error) {
	const patience = 10 * time.Second
	d, err := deliver.Open(source, k.destination, deliver.Config{
		Window: weir.Size{Count: 3000, Bytes: 1 << 20}, Batch: k.settings.Batch, Rate: k.settings.Rate, Timeout: k.settings.Timeout,
		Grace: k.settings.Grace, MaxAttempts: k.settings.MaxAttempts, AtMostOnce: k.settings.AtMostOnce,
		Name: k.name, DeadLetters: rejectedAgain{k.dead}, RejectRun: -1,
	})
	if err != nil {
		return deliver.Counts{}, err
	}
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	go func() {
		for last := uint64(0); await.Sleep(ctx, patience) == nil; {
			stats := d.Stats()
			settled := stats.Delivered + stats.Duplicates + stats.Dead
			if settled == last && stats.State != deliver.OK {
				stop(fmt.Errorf("the sink %s is not taking its dead letters, so the rest are kept: %w", k.name, stats.Cause))
			}
			last = settled
		}
	}()
	err = d.Run(ctx)
	return d.Stats().Counts, cmp.Or(err, context.Cause(ctx))
}

// releaseKeys lets keys go on whose dead letters have been dealt with.
func (k *sink) releaseKeys(ctx context.Context) error {
	if k.delivery == nil || !k.settings.HoldKeys {
		return nil
	}
	free := map[string]bool{}
	for _, key := range k.delivery.Held() {
		free[key] = true
	}
	for m, err := range k.dead.All(ctx) {
		if err != nil {
			return err
		}
		delete(free, string(m.Key))
	}
	k.delivery.Release(slices.Collect(maps.Keys(free))...)
	return nil
}
