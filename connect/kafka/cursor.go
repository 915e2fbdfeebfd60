package kafka

import (
	"encoding/binary"
	"errors"
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirflow/weir"
)

// slabBytes is how much of its neighbours a message may keep in memory.
const slabBytes = 16 << 10

var errDamaged = errors.New("it is damaged")

// A cursor reads the records of one partition, chunk by chunk.
type cursor struct {
	origin    weir.Origin
	partition int32
	// next is the lowest offset that may yet be read, and skip is later ones not to read.
	next int64
	skip spans

	chunk    chunk
	begun    bool   // the chunk's first batch
	unread   []byte // records of that batch; if it is compressed, the end of buffer
	buffer   []byte
	inflated int64 // bytes of that batch so far
	more     bool  // it has more to inflate

	ready  bool // record is the one at next
	record kgo.Record
}

// A decoding is what cursors share. With a piece of zero, nothing is decompressed.
type decoding struct {
	*inflater
	piece int
}

func (c *cursor) empty() bool { return len(c.chunk.batches) == 0 }

// peek reports whether a record is ready to take.
func (c *cursor) peek(d decoding) (bool, error) {
	for !c.ready && !c.empty() {
		batch := &c.chunk.batches[0]
		if !c.begun {
			c.begin(batch)
		}
		length, n := binary.Varint(c.unread)
		switch size := int64(n) + length; {
		case n < 0 || length < 0:
			return false, errDamaged
		case n > 0 && length <= int64(len(c.unread)-n):
			if !parseRecord(&c.record, batch, c.unread[n:size]) {
				return false, errDamaged
			}
			c.unread = c.unread[size:]
			if offset := c.record.Offset; offset >= c.next {
				c.next, c.skip = c.skip.skip(offset)
				c.ready = c.next == offset
			}
		case !c.more && len(c.unread) > 0:
			return false, errDamaged
		case !c.more:
			c.chunk.batches, c.begun = c.chunk.batches[1:], false
		case length > int64(d.most):
			return false, tooSwollen(d.most)
		case d.piece == 0:
			return false, nil
		default:
			if err := c.inflate(d, int(size)); err != nil {
				return false, err
			}
		}
	}
	if c.empty() {
		c.next = max(c.next, c.chunk.next)
		if cap(c.buffer) > cap(d.spare) && cap(c.buffer) <= d.piece {
			d.spare = c.buffer
		}
		c.drop()
	}
	return c.ready, nil
}

func (c *cursor) begin(batch *kmsg.RecordBatch) {
	c.begun, c.unread, c.inflated, c.more = true, nil, 0, false
	switch {
	case batch.FirstOffset+int64(batch.LastOffsetDelta) < c.next:
	case batch.Attributes&codecMask == 0:
		c.unread = batch.Records
	default:
		c.more = true
	}
}

// inflate refills the buffer, which then begins with what was unread. It takes a piece,
// or if the next record needs more, just that.
func (c *cursor) inflate(d decoding, need int) (err error) {
	kept, size := len(c.unread), max(d.piece, need)
	if c.buffer == nil {
		c.buffer, d.spare = d.spare, nil
	}
	if need > max(d.piece, cap(c.buffer)) {
		c.buffer = make([]byte, 0, need)
	}
	if c.buffer, err = d.appendTo(append(c.buffer[:0], c.unread...), &c.chunk.batches[0], c.inflated, size-kept); err != nil {
		return err
	}
	c.unread, c.inflated, c.more = c.buffer, c.inflated+int64(len(c.buffer)-kept), len(c.buffer) == size
	return nil
}

// drop lets go of all that has been fetched.
func (c *cursor) drop() {
	*c = cursor{origin: c.origin, partition: c.partition, next: c.next, skip: c.skip}
}

// A haul is messages on their way out, which own their bytes.
type haul struct {
	msgs        []weir.Message
	size, limit weir.Size
	slab        slab
}

// take adds records to h until it is full, or none is ready.
func (c *cursor) take(h *haul, d decoding) (full bool, err error) {
	if h.msgs == nil {
		records := 0
		for i := 0; i < len(c.chunk.batches) && records < h.limit.Count; i++ {
			records += int(c.chunk.batches[i].NumRecords)
		}
		h.msgs = make([]weir.Message, 0, max(1, min(records, h.limit.Count)))
	}
	c.record.Partition = c.partition
	for {
		if ready, err := c.peek(d); !ready {
			return false, err
		}
		if h.size.Count >= max(h.limit.Count, 1) {
			return true, nil
		}
		h.msgs = slices.Grow(h.msgs, 1)
		m := &h.msgs[:len(h.msgs)+1][len(h.msgs)]
		*m = messageOf(c.origin, &c.record)
		size := h.size.Add(weir.Size{Count: 1, Bytes: m.Bytes()})
		if h.size.Count > 0 && size.Bytes > h.limit.Bytes {
			*m = weir.Message{}
			return true, nil
		}
		c.own(m, h)
		h.msgs, h.size = h.msgs[:len(h.msgs)+1], size
		c.ready = false
		c.next++
	}
}

// own makes sure that a message keeps little in memory but itself. A large one that is
// most of what it was read into is given that, and any other is copied.
func (c *cursor) own(m *weir.Message, h *haul) {
	need, compressed := len(m.Key)+len(m.Body), c.inflated > 0
	switch large := need > slabBytes; {
	case large && compressed && c.buffer != nil && need > cap(c.buffer)/2:
		c.buffer = nil
	case large && !compressed && need > c.chunk.bytes/2:
	default:
		if !h.slab.fits(need) {
			h.slab = make(slab, 0, max(need, min(slabBytes, need*(cap(h.msgs)-len(h.msgs)))))
		}
		m.Key, m.Body = h.slab.keep(m.Key), h.slab.keep(m.Body)
	}
}

// A slab is copies of keys and bodies, end to end.
type slab []byte

func (s *slab) fits(bytes int) bool { return *s != nil && bytes <= cap(*s)-len(*s) }

func (s *slab) keep(b []byte) []byte {
	if b == nil {
		return nil // A null is not an empty value: it deletes a key from a compacted topic.
	}
	from := len(*s)
	*s = append(*s, b...)
	return (*s)[from:len(*s):len(*s)]
}
