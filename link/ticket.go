package link

import "context"

// A Ticket follows one message out. It costs nothing to ignore.
//
// Written means given to the connection. Only the peer can say that a message arrived.
type Ticket struct {
	w     *Writer // Nil for an empty message.
	end   int64
	size  int
	class Class
}

// Progress returns how many of the message's bytes have been written, with a channel
// that is closed when that may have changed. The channel is nil once it cannot:
// the message is written, or the writer has failed.
func (t Ticket) Progress() (written int, changed <-chan struct{}) {
	if t.w == nil {
		return 0, nil
	}
	t.w.mu.Lock()
	defer t.w.mu.Unlock()
	left := min(max(0, t.end-t.w.lanes[t.class.index()].written), int64(t.size))
	if left > 0 && t.w.err == nil {
		changed = t.w.progress.Next()
	}
	return t.size - int(left), changed
}

// Wait returns nil once the whole message is written, or the error that prevents it.
func (t Ticket) Wait(ctx context.Context) error {
	for {
		written, changed := t.Progress()
		switch {
		case written == t.size:
			return nil
		case changed == nil:
			return t.w.Err()
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// Flush waits until all that was queued before the call is written. A writer sends
// without being asked, so this is needed only to know.
func (w *Writer) Flush(ctx context.Context) error {
	var backlogs [classes]Ticket
	w.mu.Lock()
	for class := Urgent; class <= Low; class++ {
		l := &w.lanes[class.index()]
		backlogs[class.index()] = Ticket{w: w, end: l.put, size: l.queued(), class: class}
	}
	err := w.err
	w.mu.Unlock()
	for i := 0; err == nil && i < classes; i++ {
		err = backlogs[i].Wait(ctx)
	}
	return err
}
