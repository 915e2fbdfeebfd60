// Package offsets is a set of a log's offsets, which is small if they are near each other.
package offsets

import "math/bits"

// A Set has the offsets from i×64 on in its word i, the lowest in the lowest bit.
type Set map[uint64]uint64

// Add puts an offset in the set.
func (s Set) Add(offset uint64) { s[offset/64] |= 1 << (offset % 64) }

// Has reports whether an offset is in the set.
func (s Set) Has(offset uint64) bool { return s[offset/64]>>(offset%64)&1 == 1 }

// CountBefore returns how many lie before next.
func (s Set) CountBefore(next uint64) (n uint64) {
	for i, word := range s {
		n += uint64(bits.OnesCount64(word & before(next, i)))
	}
	return n
}

// ForgetBefore removes those before next.
func (s Set) ForgetBefore(next uint64) {
	for i := range s {
		if s[i] &^= before(next, i); s[i] == 0 {
			delete(s, i)
		}
	}
}

// before returns the bits of word i that stand for offsets before next.
func before(next, i uint64) uint64 { return 1<<(next-min(next, i*64)) - 1 }
