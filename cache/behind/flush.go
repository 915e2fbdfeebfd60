package behind

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/cache"
	"github.com/weirflow/weir/deliver"
)

// flush is deliver's sink.
func (s *Store[K, V]) flush(ctx context.Context, tickets []weir.Message) (err error) {
	writes, keys := make([]cache.Write[K, V], len(tickets)), make([]K, len(tickets))
	for i, r := range s.backlog.try(tickets) {
		if writes[i], err = s.coder.decode(r); err != nil {
			return weir.Reject(err)
		}
		keys[i] = r.key
	}
	if err := s.writeThrough(ctx, writes); err != nil {
		return s.judge(tickets, err)
	}
	// Until the hook has run, the writes must be replayed after a crash.
	s.cfg.Flushed(ctx, keys)
	s.backlog.flushed(tickets)
	return nil
}

// writeThrough catches a panic itself, so that a write that causes one can be given up on.
func (s *Store[K, V]) writeThrough(ctx context.Context, writes []cache.Write[K, V]) (err error) {
	defer func() {
		if value := recover(); value != nil {
			err = &deliver.PanicError{Value: fmt.Sprint(value), Stack: debug.Stack()}
		}
	}()
	return s.cfg.Write(ctx, writes)
}

// judge turns the database's error into the result of a flush.
func (s *Store[K, V]) judge(tickets []weir.Message, err error) error {
	// deliver would take these to mean that tickets are done with, or that it should stop.
	if _, each := errors.AsType[weir.Outcomes](err); each || errors.Is(err, weir.ErrDuplicate) || errors.Is(err, weir.ErrClosed) {
		rejected := weir.IsRejected(err)
		err = errors.New(err.Error())
		if rejected {
			err = weir.Reject(err)
		}
	}
	_, busy := weir.RetryAfter(err)
	if busy || len(tickets) > 1 || weir.IsRejected(err) || s.cfg.GiveUpAfter < 0 ||
		!s.backlog.failedAlone(tickets[0].Offset, s.cfg.GiveUpAfter) {
		return err
	}
	return weir.Reject(fmt.Errorf("its key failed for %v while other keys were flushed: %w", s.cfg.GiveUpAfter, err))
}
