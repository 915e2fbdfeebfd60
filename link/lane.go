package link

import (
	"sync"

	"github.com/weirflow/weir/internal/await"
)

const (
	blockSize = 4<<10 - 8 // With its pointer, a block fills a size class.
	// grain is the size up to which neighbouring messages count as one piece.
	grain = segment
)

type block struct {
	next *block
	data [blockSize]byte
}

var blocks = sync.Pool{New: func() any { return new(block) }}

// A lane is the queued messages of one class, as a run of bytes in pooled blocks.
// Its positions count bytes since the connection began: written <= taken <= put.
type lane struct {
	put, taken, written int64
	first, last         *block

	// ends[next:] are the positions after taken at which another class may cut in.
	ends []int64
	next int
	// growing is where the last piece begins. More messages may join it.
	growing int64
	sealed  bool // It has been measured, so they may not.

	full    bool // It passed the high watermark, and is not yet back at the low one.
	starved bool // The budget refused it more, so it has to empty first.
	changed await.Signal
}

func (l *lane) ready() bool    { return l.taken < l.put }
func (l *lane) queued() int    { return int(l.put - l.written) }
func (l *lane) writable() bool { return !l.full && !l.starved }

// push appends one message of n bytes.
func (l *lane) push(parts [][]byte, n int) {
	if end := l.put + int64(n); l.ready() && !l.sealed && end-l.growing <= grain {
		l.ends[len(l.ends)-1] = end
	} else {
		if l.next > len(l.ends)/2 {
			l.ends, l.next = l.ends[:copy(l.ends, l.ends[l.next:])], 0
		}
		l.ends, l.growing, l.sealed = append(l.ends, end), l.put, false
	}
	for _, p := range parts {
		for len(p) > 0 {
			at := uint64(l.put) % blockSize
			if l.last == nil || at == 0 {
				l.grow(n)
			}
			copied := copy(l.last.data[at:], p)
			p = p[copied:]
			l.put += int64(copied)
		}
	}
}

// grow adds a block, for a message of n bytes.
func (l *lane) grow(n int) {
	b := blocks.Get().(*block)
	if n < grain {
		// The sender's core read it last. One sweep takes it back faster than a miss for each message.
		clear(b.data[:])
	}
	if l.last == nil {
		l.first = b
	} else {
		l.last.next = b
	}
	l.last = b
}

// piece returns the bytes of a ready lane up to the next place to cut in.
func (l *lane) piece() int { return int(l.ends[l.next] - l.taken) }

// measure returns how much of a ready lane to take, given room for so many bytes.
// That is whole messages, and at least one, unless the first is too long to go at once.
func (l *lane) measure(room int) int {
	i := l.next
	if l.piece() > max(room, maxChunk) {
		return room
	}
	for i+1 < len(l.ends) && int(l.ends[i+1]-l.taken) <= room {
		i++
	}
	l.sealed = l.sealed || i == len(l.ends)-1
	return int(l.ends[i] - l.taken)
}

// take moves n bytes to dst, and reports whether they end with a whole message.
func (l *lane) take(dst []byte, n int) (_ []byte, whole bool) {
	for n > 0 {
		at := int(l.taken % blockSize)
		size := min(n, blockSize-at)
		dst = append(dst, l.first.data[at:at+size]...)
		n -= size
		l.taken += int64(size)
		if at+size == blockSize || !l.ready() {
			spent := l.first
			l.first, spent.next = spent.next, nil
			if l.first == nil {
				l.last = nil
			}
			blocks.Put(spent)
		}
	}
	for l.next < len(l.ends) && l.ends[l.next] <= l.taken {
		whole = l.ends[l.next] == l.taken
		l.next++
	}
	return dst, whole
}

// gauge applies the watermarks to what is queued.
func (l *lane) gauge(high int, pressure *pressure) {
	was, queued := l.writable(), l.queued()
	l.full = queued >= high || l.full && queued > high/2
	l.starved = l.starved && queued > 0
	if l.writable() != was {
		l.changed.Raise()
		pressure.turn(was)
	}
}

// shrink gives up what a backlog left behind.
func (l *lane) shrink() {
	if cap(l.ends) > 8 {
		l.ends, l.next = nil, 0
	}
}
