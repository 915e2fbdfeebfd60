package wire

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/internal/await"
	"github.com/weirflow/weir/internal/record"
	"github.com/weirflow/weir/link"
)

// A feed is a channel that a client has subscribed on.
type feed struct {
	session *session
	channel uint32
	holder  holder
	at      position
	stop    context.CancelCauseFunc
	granted await.Nudge
	opened  time.Time
	// displace has it end as busy.
	displace context.CancelCauseFunc
	// wanted is the memory that the next message was refused, and held is what it has.
	wanted, held int
	// sending is clear while the feed waits for its stream rather than its client.
	sending atomic.Bool

	mu       sync.Mutex
	messages int64
	bytes    int64 // the last message may take it below zero
}

// openFeed needs mu.
func (s *session) openFeed(f *frame) (err error) {
	if len(f.tail) == 0 || len(f.tail) > maxName {
		return violation("SUBSCRIBE needs a name of 1 to %d bytes", maxName)
	}
	switch {
	case s.server.cfg.Subscribe == nil:
		return fmt.Errorf("%w: this server takes no subscribers", ErrDenied)
	case s.publishOnly:
		return fmt.Errorf("%w: this token may only publish", ErrDenied)
	}
	out := &feed{
		session: s, channel: f.channel, holder: s.server.holder(string(f.tail), true),
		at: position{offset: f.numbers[0]}, granted: await.NewNudge(), opened: time.Now(),
	}
	if out.stop, err = s.start(s.server.subscriptions, len(s.feeds), out.run); err == nil {
		s.feeds[f.channel] = out
	} else {
		s.displaceFeed()
	}
	return err
}

// displaceFeed frees a place for the next try of a subscription that found none. They
// never end by themselves, so they must take turns. A connection that has some of its
// own disturbs no other. It needs mu.
func (s *session) displaceFeed() {
	var oldest *feed
	for key := range s.server.feeds.Range {
		out := key.(*feed)
		if (out.session == s || len(s.feeds) == 0) && !out.sending.Load() && (oldest == nil || out.opened.Before(oldest.opened)) {
			oldest = out
		}
	}
	if oldest != nil && time.Since(oldest.opened) >= restAfter {
		s.server.feeds.Delete(oldest)
		oldest.displace(s.server.subscriptions.full)
	}
}

func (out *feed) grant(messages, bytes uint64) {
	const most = 1 << 61
	out.mu.Lock()
	defer out.mu.Unlock()
	out.messages = min(out.messages+int64(min(messages, most)), most)
	out.bytes = min(out.bytes+int64(min(bytes, most)), most)
	out.granted.Send()
}

// spend reports whether there is credit left.
func (out *feed) spend(messages, bytes int) bool {
	out.mu.Lock()
	defer out.mu.Unlock()
	out.messages -= int64(messages)
	out.bytes -= int64(bytes)
	return out.messages > 0 && out.bytes > 0
}

func (out *feed) awaitCredit(ctx context.Context) error {
	for !out.spend(0, 0) {
		if err := out.granted.Wait(ctx); err != nil {
			return err
		}
	}
	return nil
}

func (out *feed) awaitMemory(ctx context.Context) error {
	if out.wanted == 0 {
		return nil
	}
	if err := out.session.server.memory.await(ctx, out.holder, out.wanted); err != nil {
		return err
	}
	out.wanted, out.held = 0, out.wanted
	return nil
}

// reserve pays for a message of several pieces, which is held for as long as the
// link takes. If it cannot, the message must be let go while the feed waits.
func (out *feed) reserve(size int) bool {
	memory := out.session.server.memory
	if size = min(size, memory.largest()); size <= max(maxPayload, out.held) {
		return true
	}
	out.release()
	if !memory.take(out.holder, size) {
		out.wanted = size
		return false
	}
	out.held = size
	return true
}

func (out *feed) release() {
	if out.held > 0 {
		out.session.server.memory.give(out.holder, out.held)
		out.held = 0
	}
}

func (out *feed) run(ctx context.Context) {
	s := out.session
	defer s.forget(out.channel)
	ctx, out.displace = context.WithCancelCause(ctx)
	defer out.displace(nil)
	s.server.feeds.Store(out, nil)
	defer s.server.feeds.Delete(out)
	err := errRest
	for errors.Is(err, errRest) && out.awaitCredit(ctx) == nil && out.awaitMemory(ctx) == nil {
		err = out.read(ctx)
		out.release()
	}
	if ctx.Err() == nil {
		s.end(classOf(out.holder.priority), out.channel, err) // After the messages.
	} else if cause := context.Cause(ctx); errors.Is(cause, s.server.subscriptions.full) {
		s.end(link.Urgent, out.channel, cause)
	}
}

func (out *feed) read(ctx context.Context) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var head []byte
	out.sending.Store(false)
	for m, err := range out.session.server.cfg.Subscribe(ctx, out.holder.stream, out.at.resume()) {
		if err != nil {
			return notRead(err)
		}
		before := out.at
		if fresh, err := out.at.advance(&m); err != nil {
			return err
		} else if !fresh {
			continue
		}
		head = record.AppendPrefix(head[:0], &m)
		out.sending.Store(true)
		if err := out.send(ctx, &m, head); err != nil {
			out.at = before
			return err
		}
		if !out.spend(1, len(head)+len(m.Body)) && !out.regainsCredit(ctx) {
			return errRest
		}
		out.release() // Only now does the stream let go of the message.
		out.sending.Store(false)
	}
	return nil
}

func (out *feed) regainsCredit(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, restAfter)
	defer cancel()
	return out.awaitCredit(ctx) == nil
}

func (out *feed) send(ctx context.Context, m *weir.Message, head []byte) error {
	if err := checkLimits(m); err != nil {
		return marked(errUnreadable, fmt.Errorf("offset %d: %w", m.Offset, err))
	}
	if !out.reserve(len(head) + len(m.Body)) {
		return errRest
	}
	first := frame{kind: kindMessage, channel: out.channel, numbers: numbers{m.Offset}}
	return out.session.conn.sendWhole(ctx, classOf(out.holder.priority), first, head, m.Body)
}

// notRead sorts a stream's errors into those that pass and those that end a subscription.
func notRead(err error) error {
	_, busy := weir.RetryAfter(err)
	switch {
	case busy, errors.Is(err, ErrGap), errors.Is(err, ErrDenied):
		return err
	case errors.Is(err, weir.ErrClosed):
		return marked(errUnavailable, err)
	}
	return marked(errUnreadable, err)
}
