package cache

import (
	"hash/maphash"
	"math"
	"math/bits"
	"sync/atomic"
)

// A bloom is a Bloom filter of any comparable key, which needs no lock.
type bloom[K comparable] struct {
	seed   maphash.Seed
	words  []atomic.Uint64
	probes int
}

func newBloom[K comparable](capacity int, falsePositives float64) *bloom[K] {
	return &bloom[K]{
		seed:   maphash.MakeSeed(),
		words:  make([]atomic.Uint64, int(bloomBytes(capacity, falsePositives)/8)+1),
		probes: max(1, int(math.Round(-math.Log2(falsePositives)))),
	}
}

func bloomBytes(capacity int, falsePositives float64) float64 {
	return float64(capacity) * -math.Log2(falsePositives) / math.Ln2 / 8
}

func (b *bloom[K]) add(key K) {
	hash := maphash.Comparable(b.seed, key)
	for i := range b.probes {
		word, bit := b.probe(hash, i)
		word.Or(bit)
	}
}

func (b *bloom[K]) mayHave(key K) bool {
	hash := maphash.Comparable(b.seed, key)
	for i := range b.probes {
		if word, bit := b.probe(hash, i); word.Load()&bit == 0 {
			return false
		}
	}
	return true
}

// probe makes many hashes of one, by stepping with its halves swapped.
func (b *bloom[K]) probe(hash uint64, i int) (word *atomic.Uint64, bit uint64) {
	at, _ := bits.Mul64(hash+uint64(i)*bits.RotateLeft64(hash, 32), uint64(len(b.words))*64)
	return &b.words[at/64], 1 << (at % 64)
}
