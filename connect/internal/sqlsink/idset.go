package sqlsink

import (
	"encoding/binary"
	"iter"
	"math/bits"

	"github.com/weirflow/weir"
)

// An idSet is the IDs of some messages, arranged as receipts are.
type idSet struct {
	blocks   map[weir.ID]*block // By their starts.
	unplaced []string
}

// A block is the part of a set that is in one stretch of blockSize offsets of a log.
type block struct {
	first, last weir.ID
	members     [blockSize / 64]uint64
}

func blockOf(id weir.ID) weir.ID {
	id.Offset -= id.Offset % blockSize
	return id
}

func idsOf(msgs []weir.Message) iter.Seq[weir.ID] {
	return func(yield func(weir.ID) bool) {
		for i := range msgs {
			if !yield(msgs[i].ID) {
				return
			}
		}
	}
}

func newIDSet() *idSet { return &idSet{blocks: map[weir.ID]*block{}} }

func setOf(ids iter.Seq[weir.ID]) *idSet {
	set := newIDSet()
	set.add(ids)
	return set
}

func (s *idSet) add(ids iter.Seq[weir.ID]) {
	var b *block
	for id := range ids {
		if id.Partition == weir.Unplaced {
			s.unplaced = append(s.unplaced, id.String())
			continue
		}
		if b == nil || blockOf(b.first) != blockOf(id) {
			if b = s.blocks[blockOf(id)]; b == nil {
				b = &block{first: id, last: id}
				s.blocks[blockOf(id)] = b
			}
		}
		b.first.Offset, b.last.Offset = min(b.first.Offset, id.Offset), max(b.last.Offset, id.Offset)
		b.members[id.Offset%blockSize/64] |= 1 << (id.Offset % 64)
	}
}

// ranges yields the first and last ID of each run of neighbouring blocks.
func (s *idSet) ranges() iter.Seq2[weir.ID, weir.ID] {
	beside := func(b *block, step int64) *block {
		id := blockOf(b.first)
		id.Offset += uint64(step * blockSize)
		if wrapped := step > 0 != (id.Offset > b.first.Offset); wrapped {
			return nil
		}
		return s.blocks[id]
	}
	return func(yield func(first, last weir.ID) bool) {
		for _, start := range s.blocks {
			if beside(start, -1) != nil {
				continue
			}
			end := start
			for next := beside(end, 1); next != nil; next = beside(end, 1) {
				end = next
			}
			if !yield(start.first, end.last) {
				return
			}
		}
	}
}

// offsets returns each member's place in the block, in two bytes.
func (b *block) offsets() (offsets []byte) {
	for i, word := range b.members {
		for ; word != 0; word &= word - 1 {
			offsets = binary.BigEndian.AppendUint16(offsets, uint16(64*i+bits.TrailingZeros64(word)))
		}
	}
	return offsets
}

// has takes an ID of the block's stretch.
func (b *block) has(id weir.ID) bool { return b.members[id.Offset%blockSize/64]>>(id.Offset%64)&1 == 1 }

// idsIn yields the IDs at offsets in the block of another.
func idsIn(other weir.ID, offsets []byte) iter.Seq[weir.ID] {
	return func(yield func(weir.ID) bool) {
		for ; len(offsets) >= 2; offsets = offsets[2:] {
			id := blockOf(other)
			id.Offset += uint64(binary.BigEndian.Uint16(offsets) % blockSize)
			if !yield(id) {
				return
			}
		}
	}
}
