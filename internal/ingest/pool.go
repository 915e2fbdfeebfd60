package ingest

import (
	"math/bits"
	"sync"
	"weak"
)

// A weakPool lends things that are too large to keep. A [sync.Pool] holds its own through a
// collection, and hides one from other processors, which would each make another.
type weakPool[T any] struct {
	mu     sync.Mutex
	spares []weak.Pointer[T]
}

// get returns nil if it has none.
func (p *weakPool[T]) get() (spare *T) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for last := len(p.spares) - 1; last >= 0 && spare == nil; last-- {
		spare, p.spares = p.spares[last].Value(), p.spares[:last]
	}
	return spare
}

func (p *weakPool[T]) put(spare *T) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.spares = append(p.spares, weak.Make(spare))
}

// There is a pool for each power of two.
var (
	buffers      [bits.UintSize]sync.Pool
	largeBuffers [bits.UintSize]weakPool[[]byte]
)

const largeBuffer = 512 << 10

func roundUp(n int) int { return 1 << bits.Len(uint(max(n, minBuffer)-1)) }

// getBuffer returns an empty buffer whose capacity is size, a power of two.
func getBuffer(size int) (b *[]byte) {
	if class := bits.Len(uint(size)); size < largeBuffer {
		b, _ = buffers[class].Get().(*[]byte)
	} else {
		b = largeBuffers[class].get()
	}
	if b == nil {
		return new(make([]byte, 0, size))
	}
	return b
}

func putBuffer(b *[]byte) {
	if class := bits.Len(uint(cap(*b))); cap(*b) < largeBuffer {
		buffers[class].Put(b)
	} else {
		largeBuffers[class].put(b)
	}
}
