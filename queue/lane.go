package queue

// A lane is a bounded run of items and the producers waiting to join it. A
// [Queue] has one lane, and a [Fair] queue has one for each class.
type lane[T any] struct {
	items ring[T]
	// sizes runs beside items if they are sized. Remembering them keeps the
	// books right when an item changes while it is queued.
	sizes ring[int]
	sized bool
	bytes int
	bounds
	producers waitList[T]

	put, dropped uint64
	heldBack     uint64 // Puts that found no room.
	overflows    int    // Since Sample last kept an item.

	class int // In a Fair queue.
}

func (l *lane[T]) fits(size int) bool {
	return l.items.n < l.capacity && size <= l.maxBytes-l.bytes
}

// open reports whether a new item may go in now, passing nobody who waits.
func (l *lane[T]) open(size int) bool { return l.producers.first == nil && l.fits(size) }

// ready reports whether there is an item to take. In a hand-off lane it is
// still with its producer.
func (l *lane[T]) ready() bool { return l.items.n > 0 || l.producers.first != nil }

// nextSize returns the size of the next item of a ready lane.
func (l *lane[T]) nextSize() int {
	switch {
	case !l.sized:
		return 0
	case l.items.n == 0:
		return l.producers.first.size
	}
	return l.sizes.front()
}

func (l *lane[T]) push(item *T, size int) {
	l.items.push(item)
	l.put++
	if l.sized {
		l.sizes.push(&size)
		l.bytes += size
	}
}

// pushAll is for lanes whose items have no sizes.
func (l *lane[T]) pushAll(items []T) {
	l.items.pushAll(items)
	l.put += uint64(len(items))
}

func (l *lane[T]) pop(dst *T) {
	if l.sized {
		var size int
		l.sizes.pop(&size)
		l.bytes -= size
	}
	l.items.pop(dst)
}

// shed applies a dropping policy to an item that does not fit. It appends the
// losers to dropped.
func (l *lane[T]) shed(item *T, size int, dropped []T) []T {
	if !l.keepsOverflow() {
		l.put++
		l.dropped++
		return append(dropped, *item)
	}
	for !l.fits(size) {
		var oldest T
		l.pop(&oldest)
		l.dropped++
		dropped = append(dropped, oldest)
	}
	l.push(item, size)
	return dropped
}

func (l *lane[T]) keepsOverflow() bool {
	if l.overflow == Sample {
		l.overflows = (l.overflows + 1) % l.sampleEvery
		return l.overflows == 0
	}
	return l.overflow == DropOldest
}
