package relay

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"os"
	"slices"
	"time"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/deliver"
	"github.com/weirflow/weir/internal/api"
	"github.com/weirflow/weir/journal"
)

func done(events uint64, format string, args ...any) (api.Done, error) {
	return api.Done{Events: events, Message: fmt.Sprintf(format, args...)}, nil
}

// replay moves a sink back. It never moves one forward, which would lose events.
func replay(ctx context.Context, op operation) (api.Done, error) {
	k, err := op.liveSink()
	if err != nil {
		return api.Done{}, err
	}
	if op.URL.Query().Get("from") == "" {
		return api.Done{}, refuse(http.StatusBadRequest, "from is required: an offset or a time")
	}
	asked, err := op.from()
	if err != nil {
		return api.Done{}, err
	}
	stats := op.stream.journal.Stats()
	from, position := max(asked, stats.First), stats.Readers[k.name].Position
	var expired string
	if asked < stats.First {
		expired = fmt.Sprintf("; those before offset %d are no longer retained", stats.First)
	}
	if from >= position {
		return done(0, "nothing to replay to %s, which is at offset %d%s", k.name, position, expired)
	}
	if err := k.reader.SeekOffset(ctx, 0, from); err != nil {
		return api.Done{}, err
	}
	return done(position-from, "replaying %s to %s from offset %d%s", counted(position-from, "event"), k.name, from, expired)
}

// skip gets a sink past what blocks it: an event, or damage to the journal.
func skip(ctx context.Context, op operation) (api.Done, error) {
	k, err := op.liveSink()
	if err != nil {
		return api.Done{}, err
	}
	stats := k.delivery.Stats()
	if damage, ok := errors.AsType[*journal.DamageError](stats.Cause); ok && damage.From == op.stream.journal.Stats().Readers[k.name].Position && damage.To > damage.From {
		if err := k.reader.SeekOffset(ctx, 0, damage.To); err != nil {
			return api.Done{}, err
		}
		return done(damage.To-damage.From, "%s has passed over the damaged events at offsets %d to %d", k.name, damage.From, damage.To-1)
	}
	blocker, err := k.delivery.Skip()
	if err != nil {
		return api.Done{}, refuse(http.StatusConflict, "%v", err)
	}
	if weir.IsRejected(blocker.Cause) {
		return done(1, "%s will try the run of rejected events from offset %d once more, and make dead letters of those that fail", k.name, blocker.Offset)
	}
	return done(1, "the event at offset %d is now a dead letter of %s", blocker.Offset, k.name)
}

// forget releases the backlog of a sink that has left the config.
func forget(_ context.Context, op operation) (api.Done, error) {
	sinks, _, err := op.sinks()
	if err != nil {
		return api.Done{}, err
	}
	k := sinks[0]
	status, known := op.stream.status().Sinks[k.name]
	switch {
	case !known:
		return api.Done{}, refuse(http.StatusNotFound, "the sink %s has been forgotten already", k.name)
	case k.delivery != nil:
		return api.Done{}, refuse(http.StatusConflict, "the sink %s is in use: take it out of the config first", k.name)
	}
	if err := errors.Join(os.RemoveAll(k.parkDir()), op.stream.journal.Forget(k.name)); err != nil {
		return api.Done{}, err
	}
	return done(status.Backlog, "forgot %s and its backlog of %s", k.name, counted(status.Backlog, "event"))
}

func purgeDead(ctx context.Context, op operation) (api.Done, error) {
	sinks, named, err := op.sinks()
	var purged uint64
	purge := func(store *deadStore) error {
		return store.operate(func(reader weir.Reader, end uint64) error {
			purged += end - store.stats().position
			return reader.SeekOffset(ctx, 0, end)
		})
	}
	for _, k := range sinks {
		err = errors.Join(err, purge(k.dead), k.releaseKeys())
	}
	if s := op.stream; !named && err == nil {
		s.oversized.Lock()
		defer s.oversized.Unlock()
		if err = purge(s.rejected); err == nil {
			err = os.RemoveAll(s.oversizedDir())
		}
	}
	if err != nil {
		return api.Done{}, err
	}
	return done(purged, "purged %s", counted(purged, "dead letter"))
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
			err = k.dead.operate(func(reader weir.Reader, end uint64) error {
				// The source ends by counting, so the reader must not leave out what an
				// interrupted retry got done beyond its position.
				first := k.dead.stats().position
				if err := reader.SeekOffset(ctx, 0, first); err != nil {
					return err
				}
				counts, err := k.redeliver(ctx, &letterSource{Reader: reader, next: first, end: end})
				total.Delivered, total.Dead = total.Delivered+counts.Delivered+counts.Duplicates, total.Dead+counts.Dead
				return err
			})
			err = errors.Join(err, k.releaseKeys())
		}
	}
	if err != nil {
		return api.Done{}, err
	}
	return done(total.Delivered, "%s delivered, %d rejected again", counted(total.Delivered, "dead letter"), total.Dead)
}

// redeliver runs until the source ends, or the sink has taken nothing for a while.
func (k *sink) redeliver(ctx context.Context, source weir.Source) (deliver.Counts, error) {
	const patience = 10 * time.Second
	d, err := deliver.New(source, k.destination, deliver.Config{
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
		for last := uint64(0); ; {
			select {
			case <-ctx.Done():
				return
			case <-time.After(patience):
			}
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
func (k *sink) releaseKeys() error {
	if k.delivery == nil || !k.settings.HoldKeys {
		return nil
	}
	free := map[string]bool{}
	for _, key := range k.delivery.Held() {
		free[key] = true
	}
	for m, err := range k.dead.letters() {
		if err != nil {
			return err
		}
		delete(free, string(m.Key))
	}
	k.delivery.Release(slices.Collect(maps.Keys(free))...)
	return nil
}
