package link

import (
	"context"
	"errors"
	"fmt"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/internal/await"
)

var (
	// ErrFull is returned by [Writer.TryWrite] while the class is not writable. It is
	// a [weir.BusyError].
	ErrFull   = weir.Busy(0, errors.New("link: the connection is above its watermark"))
	errBudget = weir.Busy(tick, errors.New("link: the byte budget is spent"))
)

// Write queues one message, made of parts, which the caller may then reuse. It waits
// while the class is not writable or the budget is spent. If it returns an error it
// has queued nothing. A message over a quarter of the budget is [weir.ErrTooLarge].
//
// Calls that wait are served in order of arrival. Between one and the next, less than
// [Writer.Chunk] bytes of later calls may pass.
func (w *Writer) Write(ctx context.Context, class Class, parts ...[]byte) (Ticket, error) {
	size, err := w.check(class, parts)
	if err != nil {
		return Ticket{}, err
	}
	if ctx.Err() != nil {
		return Ticket{}, context.Cause(ctx)
	}
	w.mu.Lock()
	if w.lines[class.index()].lets(size) {
		if ticket, err := w.put(class, parts, size, false); err == nil {
			w.mu.Unlock()
			return ticket, nil
		}
	}
	return w.putInTurn(ctx, class, parts, size)
}

// putInTurn waits in line, and then for room. It needs mu, and returns without it.
func (w *Writer) putInTurn(ctx context.Context, class Class, parts [][]byte, size int) (Ticket, error) {
	defer w.mu.Unlock()
	line, budget := &w.lines[class.index()], &w.conn.link.budget
	place := line.join()
	defer line.leave(place, w.Chunk())
	if len(line.waiters) > 1 {
		await.Unlocked(ctx, &w.mu, place)
	}
	for paid := false; paid || ctx.Err() == nil; {
		ticket, err := w.put(class, parts, size, paid)
		paid = false
		switch {
		case errors.Is(err, ErrFull):
			await.Unlocked(ctx, &w.mu, w.lanes[class.index()].changed.Next())
		case errors.Is(err, errBudget):
			w.mu.Unlock()
			paid = budget.wait(ctx, w.done, size, tierOf(class))
			w.mu.Lock()
		default:
			return ticket, err
		}
	}
	return Ticket{}, context.Cause(ctx)
}

// TryWrite is [Writer.Write], except that it returns a [weir.BusyError] rather than
// wait: [ErrFull], or one with a time to wait if other connections hold the whole
// budget. It takes any room that there is, even while others wait.
func (w *Writer) TryWrite(class Class, parts ...[]byte) (Ticket, error) {
	size, err := w.check(class, parts)
	if err != nil {
		return Ticket{}, err
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.put(class, parts, size, false)
}

func (w *Writer) check(class Class, parts [][]byte) (size int, err error) {
	if !class.valid() {
		return 0, fmt.Errorf("link: there is no %v", class)
	}
	for _, p := range parts {
		size += len(p)
	}
	if most := w.conn.link.budget.largest(); size > most {
		return 0, fmt.Errorf("link: a message of %d bytes is %w: the most is %d, a quarter of MaxBytes", size, weir.ErrTooLarge, most)
	}
	return size, nil
}

func tierOf(class Class) tier {
	if class == Urgent {
		return urgentTier
	}
	return firstTier
}

// put needs mu. If the message is paid for and is not queued, it is refunded.
func (w *Writer) put(class Class, parts [][]byte, size int, paid bool) (Ticket, error) {
	l, budget := &w.lanes[class.index()], &w.conn.link.budget
	if w.err != nil || !l.writable() {
		if paid {
			budget.release(size)
		}
		if w.err != nil {
			return Ticket{}, w.err
		}
		return Ticket{}, ErrFull
	}
	switch {
	case size == 0:
		return Ticket{}, nil
	case paid:
	case l.queued() == 0 || class == Urgent:
		if !budget.take(size, tierOf(class)) {
			return Ticket{}, errBudget
		}
	case !w.payFromCredit(size) && !budget.take(size, backlogTier):
		l.starved = true
		l.changed.Raise()
		w.conn.link.pressure.turn(true)
		return Ticket{}, ErrFull
	}
	if !l.ready() {
		w.wake(class)
	}
	l.push(parts, size)
	if l.queued() >= w.high {
		l.gauge(w.high, &w.conn.link.pressure)
	}
	return Ticket{w: w, end: l.put, size: size, class: class}, nil
}

// payFromCredit spares a run of small messages a visit each to the shared budget.
func (w *Writer) payFromCredit(size int) bool {
	const advance, small = 4 << 10, 256
	if size > w.credit {
		if size > small || !w.conn.link.budget.take(advance, backlogTier) {
			return false
		}
		w.credit += advance
	}
	w.credit -= size
	return true
}

// Writable reports whether a class is below its watermarks, with a channel that is
// closed when that next changes. A class stops being writable at the high mark, and
// starts again at the low one. A failed writer is writable, so that a paused producer
// goes on to find the error.
func (w *Writer) Writable(class Class) (writable bool, changed <-chan struct{}) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if !class.valid() {
		return true, nil
	}
	l := &w.lanes[class.index()]
	return w.err != nil || l.writable(), l.changed.Next()
}
