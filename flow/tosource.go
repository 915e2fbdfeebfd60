package flow

import (
	"context"
	"fmt"
	"io"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/queue"
)

// A Source is a stream of messages seen as a [weir.Source] with one partition.
// A stream cannot be replayed, so what is fetched and not handled is lost when
// the process ends. To keep it, append the stream to a [weir.Buffer] instead.
type Source struct {
	crew    *crew
	backlog *backlog[weir.Message]
	origin  weir.Origin
	next    uint64
}

// ToSource subscribes to p, and queues its messages as cfg says until they are
// fetched. The queue measures them by [weir.Message.Bytes].
func ToSource(p Publisher[weir.Message], cfg queue.Config[weir.Message]) (*Source, error) {
	cfg.Size = func(m weir.Message) int { return m.Bytes() }
	c := newCrew(context.Background())
	b, err := newBacklog(c, p, cfg)
	if err != nil {
		return nil, err
	}
	return &Source{crew: c, backlog: b, origin: weir.NewOrigin()}, nil
}

// Fetch numbers the messages from zero, and gives an ID to those that have none.
// After the last, it returns [io.EOF] if the stream completed. If it failed, the
// error wraps the stream's, and [weir.ErrClosed] since trying again cannot help.
func (s *Source) Fetch(ctx context.Context, limit weir.Size) (weir.Run, error) {
	msgs, err := s.backlog.TakeBatch(ctx, nil, queue.BatchLimit{Count: max(limit.Count, 1), Bytes: max(limit.Bytes, 1)})
	switch {
	case s.crew.ctx.Err() != nil:
		return weir.Run{}, weir.ErrClosed
	case err == nil:
	case ctx.Err() != nil:
		return weir.Run{}, context.Cause(ctx)
	case s.backlog.err != nil:
		return weir.Run{}, fmt.Errorf("flow: the source is %w, as its stream failed: %w", weir.ErrClosed, s.backlog.err)
	default:
		return weir.Run{}, io.EOF
	}
	for i := range msgs {
		if msgs[i].ID == (weir.ID{}) {
			msgs[i].ID = weir.ID{Origin: s.origin, Offset: s.next}
		}
		msgs[i].Offset = s.next
		s.next++
	}
	return weir.Run{Messages: msgs}, nil
}

// Commit has nothing to record, since there is nowhere to resume from.
func (s *Source) Commit(context.Context, weir.Progress) error { return nil }

// Close cancels the stream and waits for it to stop.
func (s *Source) Close() error {
	s.crew.stop()
	return nil
}
