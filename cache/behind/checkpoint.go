package behind

import "context"

// checkpoint moves the start of a replay past what is done with. A step that fails
// only makes a replay longer, and is tried again next time.
func (l *log[K]) checkpoint() {
	var err error
	if settled := l.backlog.settled(); settled != l.settled {
		l.settled = settled
		l.advance()
	}
	if l.wasteful() {
		err = l.carry()
	}
	if l.saved != l.position {
		if err = l.start.SeekOffset(context.Background(), 0, l.position); err == nil {
			l.saved = l.position
		}
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.failure = err
}

// wasteful reports whether a replay would bring back too many writes for nothing.
func (l *log[K]) wasteful() bool { return l.backlog.settled()-l.skipped > int64(l.backlog.maxBytes) }

// advance moves the position up to the oldest write in the backlog. Only this
// goroutine changes backlog.logged, so it may read it freely.
func (l *log[K]) advance() {
	oldest, skipped := l.end, l.backlog.logged
	for w := range l.backlog.all {
		if w.offset < oldest {
			oldest, skipped = w.offset, w.after
		}
	}
	if oldest > l.position { // One that was carried is older than the position.
		l.position, l.skipped = oldest, skipped
	}
}

// carry copies the backlog to the end of the journal, and starts a replay there.
// Otherwise one key that is stuck would keep every write since, on disk and in
// the memory of the next start.
func (l *log[K]) carry() error {
	var (
		copies []record[K]
		cost   int64
	)
	for w := range l.backlog.all {
		copies, cost = append(copies, w.about(kindCarried, w.offset, w.body)), cost+int64(w.cost())
	}
	position := l.end
	if len(copies) > 0 {
		var err error
		if position, err = l.append(copies); err != nil {
			return err
		}
	}
	l.position, l.skipped = position, l.backlog.logged-cost
	return nil
}
